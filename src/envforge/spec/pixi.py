"""The default environment of a pixi manifest, in pixi.toml or in pyproject.toml."""

from envforge.spec import selectors
from envforge.spec.toml_file import Table, TomlFile


def read_pixi(file: TomlFile, manifest: Table, section: str) -> None:
    draft = file.draft
    workspace = file.table(manifest, "workspace") or file.table(manifest, "project")
    draft.name = draft.name or file.string(workspace, "name") or None
    for entry in file.items(workspace, "channels", object):
        channel = file.string(entry, "channel") if isinstance(entry, dict) else str(entry)
        draft.add_channel(channel, file.at("channels", channel))

    tables = [manifest]
    targets = file.table(manifest, "target")
    for target in targets:
        if target == draft.platform or selectors.evaluate(target, draft.platform):
            tables.append(file.table(targets, target))
        else:
            draft.skip(file.at("target", target), f"target.{target}", f"not for {draft.platform}")
    trail = section.split(".") if section else []
    _read_conda(file, _merged(file, tables, "dependencies"), trail)
    _read_pip(file, _merged(file, tables, "pypi-dependencies"))
    for table in tables:
        for name, value in file.table(table, "activation", "env").items():
            draft.set_variable(name, str(value), file.at("activation", name))
        file.report_unread(table, section, "host-dependencies", "build-dependencies", "constraints")
    for parent in (workspace, manifest):
        _read_options(file, file.table(parent, "pypi-options"), section)
    file.report_unread(manifest, section, "feature", "system-requirements")


def _merged(file: TomlFile, tables: list[Table], key: str) -> dict[str, Table]:
    """Each package's fields. A target's entry replaces the general one."""
    return {
        name: value if isinstance(value, dict) else {"version": value}
        for table in tables
        for name, value in file.table(table, key).items()
    }


def _version(file: TomlFile, name: str, fields: Table) -> str:
    return file.string({name: fields.get("version", "*")}, name) or "*"


def _read_conda(file: TomlFile, packages: dict[str, Table], trail: list[str]) -> None:
    for name, fields in packages.items():
        origin = file.at(*trail, "dependencies", name)
        if others := sorted(fields.keys() - {"version", "build", "channel"}):
            file.draft.error(
                origin,
                f"{name} is given by {', '.join(others)}, which cannot be read",
                "Give it by version, build and channel.",
            )
            continue
        spec = f"{name} {_version(file, name, fields)} {file.string(fields, 'build')}"
        channel = file.string(fields, "channel")
        file.draft.add_conda(f"{channel}::{spec}" if channel else spec, origin)


def _read_pip(file: TomlFile, packages: dict[str, Table]) -> None:
    for name, fields in packages.items():
        origin = file.at("pypi-dependencies", name)
        versions, marker = _version(file, name, fields), file.string(fields, "env-markers")
        file.add_pip(file.requirement_line(name, fields, versions, marker), origin)
        if index := file.string(fields, "index"):
            file.draft.warn(origin, f"the index of {name} is searched for every package")
            file.add_sources(origin, extras=[index])


def _read_options(file: TomlFile, options: Table, section: str) -> None:
    file.add_sources(
        file.at("pypi-options"),
        file.string(options, "index-url"),
        file.strings(options, "extra-index-urls"),
        (
            file.string(link, "url") or file.string(link, "path")
            for link in file.items(options, "find-links", dict)
        ),
    )
    others = sorted(options.keys() - {"index-url", "extra-index-urls", "find-links"})
    file.report_unread(options, f"{section}.pypi-options", *others)
