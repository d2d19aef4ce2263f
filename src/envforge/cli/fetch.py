"""`envforge fetch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envforge.cli import console
from envforge.cli import source_options as source

if TYPE_CHECKING:
    from envforge.model.sources import Sources
    from envforge.system.settings import Settings

LockArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[DIR]", help="The lock's folder, or the lock. Default: locks/."),
]


def fetch(
    location: LockArgument = None,
    to: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Fill a folder that can be moved, not the cache."),
    ] = None,
    index_url: source.IndexUrlOption = None,
    extra_index_url: source.ExtraIndexUrlOption = None,
    find_links: source.FindLinksOption = None,
    no_index: source.NoIndexOption = False,
    as_json: source.JsonOption = False,
) -> None:
    """Download all that install and build need, so that they can run with --offline.

    The index flags say only where the tools that build sdists come from.

    \b
    Examples:
      envforge fetch
      envforge fetch locks/h100 --to ./packages
    """
    from envforge.install.fetch import fetch_lock
    from envforge.install.location import open_lock
    from envforge.install.store import Store
    from envforge.report.install import fetch_lines
    from envforge.system.settings import Settings

    settings, warnings = Settings.load(), console.Warnings()
    file = open_lock(location, warnings.add)
    sources = tool_sources(settings, index_url, extra_index_url, find_links, no_index)
    store = Store(settings, console.progress, to=to.expanduser().absolute() if to else None)
    sizes = fetch_lock(file.lock, store, sources, warnings.add)
    if as_json:
        console.print_json(
            {
                "ok": True,
                "folder": str(store.root),
                "files": len(sizes),
                "bytes": sum(sizes),
                "downloaded_bytes": store.downloaded_bytes,  # source builds are not counted
                "warnings": warnings,
            }
        )
    else:
        print("\n".join(fetch_lines(file.path, store.root, sizes, to)))


def tool_sources(
    settings: "Settings",
    index_url: str | None,
    extra_index_urls: list[str] | None,
    find_links: list[str] | None,
    no_index: bool,
    offline: bool = False,
) -> "Sources":
    from envforge.model.request import Request
    from envforge.model.sources import Sources
    from envforge.sources.selection import combine

    flags = Sources(
        index_url=index_url,
        extra_index_urls=tuple(extra_index_urls or ()),
        find_links=tuple(find_links or ()),
        no_index=no_index,
        offline=offline,
    )
    return combine(flags, Request(), settings)[0]
