"""`envforge install`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envforge.cli import console, options
from envforge.cli.groups import Group

if TYPE_CHECKING:
    from envforge.model.sources import Sources

_INTERRUPTED = 130


def install(
    *,
    settings: options.SettingsGroup,
    prefix: Annotated[
        Path,
        typer.Option(
            "--prefix", "-p", metavar="PREFIX", help="A new folder, or one that install made."
        ),
    ],
    location: options.LockArgument = None,
    no_build: Annotated[bool, typer.Option("--no-build", help="Skip the source builds.")] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Use only the cache and --from.")
    ] = False,
    fetched: Annotated[
        Path | None,
        typer.Option("--from", metavar="FOLDER", help="A folder that `fetch --to` filled."),
    ] = None,
    indexes: Annotated["Sources", Group(options.source_flags, only=options.INDEX_FLAGS)],
    as_json: options.JsonOption = False,
) -> None:
    """Create the environment of a lock, source builds included. Needs no conda and no GPU.

    Run it again to finish an interrupted install, or to follow a lock that has changed. The index
    flags say only where the tools that build sdists come from.

    \b
    Examples:
      envforge install -p ./env
      envforge install locks/h100 -p ./env --offline --from ./packages
    """
    from envforge.install.install import Installer
    from envforge.install.location import open_lock
    from envforge.install.store import Store
    from envforge.model.request import Request
    from envforge.report.install import install_document, install_lines
    from envforge.sources.selection import combine

    warnings = console.Warnings()
    file = open_lock(location, warnings.add)
    sources = combine(replace(indexes, offline=offline), Request(), settings)[0]
    folder = fetched.expanduser().absolute() if fetched else None
    store = Store(settings, console.progress, fetched=folder, offline=offline)
    try:
        done = Installer(file, prefix, store, sources, warnings.add).run(build=not no_build)
    except KeyboardInterrupt:
        console.progress("Interrupted. Run the same command again to finish.")
        raise typer.Exit(_INTERRUPTED) from None
    if as_json:
        console.print_json(install_document(done, store.downloaded_bytes, warnings))
    else:
        print("\n".join(install_lines(file.path, done)))
