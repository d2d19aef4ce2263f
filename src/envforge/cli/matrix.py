"""`envforge matrix show`, `measure` and `update`."""

from typing import TYPE_CHECKING, Annotated

import typer

from envforge.cli import console, options
from envforge.cli.groups import Group, with_groups
from envforge.errors import InputError, OutsideError

if TYPE_CHECKING:
    from envforge.hardware.selection import TargetFlags
    from envforge.model.sources import Sources

_UNUSED_SOURCES = ("channel_priority", "torch_index", "override_indexes")

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def _matrix() -> None:
    """Show, measure and update which GPU code is in which build.

    \b
    Example:
      envforge matrix show torch --gpu v100 --gpu "RTX 5090"
    """


@app.command()
@with_groups
def show(
    *,
    settings: options.SettingsGroup,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="conda's or PyPI's. Default: torch.")
    ] = None,
    flags: Annotated["TargetFlags", Group(options.target_flags, without=("cpu", "all_targets"))],
    strict_driver: options.StrictDriverOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Show the known builds of a package against GPUs. Uses no network, and detects nothing.

    \b
    Examples:
      envforge matrix show cudnn
      envforge matrix show pytorch --gpu v100 --gpu h100 --driver 535
    """
    from envforge.commands import matrix_show as overview
    from envforge.compat.cuda import ANY_DRIVER
    from envforge.matrix.store import Matrix
    from envforge.model.framework import TORCH
    from envforge.model.roles import family_of
    from envforge.report import grid
    from envforge.report import matrix as matrix_report

    view = overview.View.of(flags, strict_driver=strict_driver)
    gpus, only = view.target.gpus, view.platform
    matrix = Matrix(settings)
    names = [] if name else overview.gpu_package_names(matrix)
    has_torch = TORCH in map(family_of, names)
    wanted = [name] if name else [TORCH] if has_torch else names
    builds = {build: None for one in wanted for build in overview.builds_named(matrix, one)}
    runs = list(overview.runs_of(build for build in builds if only in (None, build.platform)))
    if as_json:
        document = {
            "gpus": [{"name": gpu.name, "arch": gpu.capability.arch} for gpu in gpus],
            "builds": matrix_report.runs_json(runs, view),
        }
        console.print_json(document if name else {**document, "packages": names})
        return
    lines = list(matrix_report.runs_lines(runs, view)) if runs else []
    if not runs:
        lines += grid.wrapped(
            f"The matrix has no such build{f' for {only}' if only else ''}; "
            "`envforge matrix update` measures more."
        )
    elif view.target.cuda == ANY_DRIVER:
        lines.append("With a driver new enough for each build; --driver or --cuda judges that too.")
    else:
        lines.append(f"With a driver for CUDA {view.target.cuda}.")
    if others := [other for other in names if has_torch and family_of(other) != TORCH]:
        lines += ["", *grid.wrapped(f"For another, give its name: {', '.join(others)}")]
    console.show(lines)


@app.command()
@with_groups
def measure(
    *,
    settings: options.SettingsGroup,
    location: Annotated[
        str,
        typer.Argument(
            metavar="PATH|URL", help="A conda package, wheel, library, folder or environment."
        ),
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Sample large libraries, as resolve does.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Read the GPU code in a file or folder. A package that is measured enters the matrix.

    \b
    Examples:
      envforge matrix measure build/libkernels.so
      envforge matrix measure https://example.org/linux-64/tool-1.0-cuda_0.conda --quick
      envforge matrix measure "$CONDA_PREFIX" --json
    """
    from envforge.commands.matrix_show import View
    from envforge.hardware.selection import TargetFlags
    from envforge.matrix.location import is_prefix, measure_location, measure_prefix
    from envforge.matrix.store import Matrix
    from envforge.report import matrix as matrix_report

    if is_prefix(location):
        builds = measure_prefix(location, full=not quick)
        document, lines = matrix_report.prefix_json(builds), matrix_report.prefix_lines(builds)
    else:
        sizes: list[int] = []
        build = measure_location(location, Matrix(settings), sizes.append, full=not quick)
        document = {**build.to_json(), "measuring_bytes": sum(sizes)}
        lines = matrix_report.measurement_lines(build, View.of(TargetFlags()))
    if as_json:
        console.print_json(document)
    else:
        console.show(lines)


@app.command()
@with_groups
def update(
    *,
    settings: options.SettingsGroup,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Default: the packages that envforge tracks."),
    ] = None,
    platform: options.PlatformOption = None,
    sources: Annotated["Sources", Group(options.source_flags, without=_UNUSED_SOURCES)],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the builds, and measure none.")
    ] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Measure the builds that the matrix lacks. A run that is stopped resumes.

    \b
    Examples:
      envforge matrix update --dry-run
      envforge matrix update my-kernels -c https://example.org/channel --no-index
    """
    from envforge.commands.matrix_update import update_matrix, with_aliases
    from envforge.hardware.description import parse_description
    from envforge.model.platform import Platform
    from envforge.model.request import Request
    from envforge.model.roles import family_of
    from envforge.sources.catalogue import tracked_builds
    from envforge.sources.selection import combine

    only = parse_description(platform=platform).platform
    platforms = [Platform(only)] if only else list(Platform)
    sources = combine(sources, Request(), settings)[0]
    builds = tracked_builds(sources, settings, platforms, with_aliases(names or ()))
    found = {family_of(build.name) for build in builds}
    if absent := [name for name in names or () if family_of(name) not in found]:
        raise InputError(
            f"No channel or index in use has a CUDA build or a Linux wheel of {', '.join(absent)}.",
            "Check the name, or name its source with -c, --index-url or --find-links.",
        )
    done = update_matrix(
        builds, settings, offline=sources.offline, dry_run=dry_run, progress=console.progress
    )
    for filename, reason in done.failures.items():
        console.warn(f"{filename} was not measured: {reason}.")
    if as_json:
        console.print_json(
            {
                "ok": not done.failures,
                "listed": done.listed,
                "missing": [build.filename for build in done.missing],
                "measured": done.measured,
                "failures": done.failures,
                "measuring_bytes": done.downloaded_bytes,
            }
        )
    elif dry_run:
        print("".join(f"{build.filename}\n" for build in done.missing), end="")
    else:
        again = " Run this again to retry the rest." if done.failures else ""
        print(
            f"Measured {done.measured} of {len(done.missing)} builds, and downloaded "
            f"{done.downloaded_bytes / 1e6:.0f} MB.{again}"
        )
    raise typer.Exit(OutsideError.exit_code if done.failures else 0)
