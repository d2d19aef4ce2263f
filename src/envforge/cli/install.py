"""`envforge install`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envforge.cli import console
from envforge.cli import source_options as source
from envforge.cli.fetch import LockArgument, build_tool_sources

if TYPE_CHECKING:
    from envforge.install.install import Installation
    from envforge.install.location import LockFile

_INTERRUPTED = 130


def install(
    prefix: Annotated[
        Path,
        typer.Option(
            "--prefix", "-p", metavar="PREFIX", help="A new folder, or one that install made."
        ),
    ],
    location: LockArgument = None,
    no_build: Annotated[bool, typer.Option("--no-build", help="Skip the source builds.")] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Use only the cache and --from.")
    ] = False,
    fetched: Annotated[
        Path | None,
        typer.Option("--from", metavar="FOLDER", help="A folder that `fetch --to` filled."),
    ] = None,
    index_url: source.IndexUrlOption = None,
    extra_index_url: source.ExtraIndexUrlOption = None,
    find_links: source.FindLinksOption = None,
    no_index: source.NoIndexOption = False,
    as_json: source.JsonOption = False,
) -> None:
    """Create the environment of a lock, source builds included. Needs no conda and no GPU.

    Run it again to finish an interrupted install, or to follow a lock that has changed. The index
    flags say only where the tools that build sdists come from.

    \b
    Examples:
      envforge install -p ./env
      envforge install locks/h100 -p ./env --offline --from ./packages
    """
    from envforge.hardware.detection import detect_host
    from envforge.install import install as installer
    from envforge.install.location import open_lock
    from envforge.system.settings import Settings

    settings = Settings.load()
    warnings: list[str] = []

    def warn(message: str) -> None:
        warnings.append(message)
        console.warn(message)

    file = open_lock(location, detect_host().platform)
    for warning in file.warnings:
        warn(warning)
    options = installer.Options(
        build=not no_build,
        fetched=fetched.expanduser().absolute() if fetched else None,
        sources=build_tool_sources(
            settings, index_url, extra_index_url, find_links, no_index, offline
        ),
    )
    try:
        done = installer.install(settings, file, prefix, options, console.progress, warn)
    except KeyboardInterrupt:
        console.progress("Interrupted. Run the same command again to finish.")
        raise typer.Exit(_INTERRUPTED) from None
    if as_json:
        console.print_json(_to_json(done, warnings))
    else:
        print("\n".join(_summary(done, file)))


def _to_json(done: "Installation", warnings: list[str]) -> dict[str, object]:
    return {
        "ok": True,
        "prefix": str(done.prefix),
        "installed": [package.name for package in done.installed],
        "removed": done.removed,
        "builds": [outcome.to_json() for outcome in done.builds],
        "not_built": [package.name for package in done.not_built],
        "downloaded_bytes": done.downloaded_bytes,
        "activate": str(done.script),
        "modulefile": str(done.modulefile),
        "variables": {switch.name: switch.value for switch in done.switches},
        "warnings": warnings,
    }


def _summary(done: "Installation", file: "LockFile") -> list[str]:
    counts = {"installed": len(done.installed), "removed": len(done.removed)}
    changes = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
    lines = [f"{done.prefix} has the packages of {file.path}: {changes or 'none changed'}."]
    lines += [f"  {outcome}" for outcome in done.builds]
    lines += [f"  sets {s.name}={s.value}: {s.reason}" for s in done.switches if s.is_default]
    prefix = shlex.quote(str(done.prefix))
    if done.not_built:
        names = ", ".join(package.name for package in done.not_built)
        lines.append(f"Source builds skipped: {names}. To run them:")
        lines.append(f"  envforge build {shlex.quote(str(file.path.parent))} -p {prefix}")
    modules = shlex.quote(str(done.modulefile.parent))
    return [
        *lines,
        "Activate it with one of:",
        f"  source {shlex.quote(str(done.script))}",
        f"  module use {modules} && module load {done.modulefile.stem}",
        f"  conda activate {prefix}",
    ]
