"""`envforge check`."""

from pathlib import Path
from typing import Annotated

import typer

from envforge.cli import console, tables
from envforge.cli import source_options as source
from envforge.cli import target_options as on


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The lock, or its folder.")],
    gpu: on.GpuOption = None,
    driver: on.DriverOption = None,
    cuda: on.CudaOption = None,
    glibc: on.GlibcOption = None,
    platform: on.PlatformOption = None,
    cpu: on.CpuOption = False,
    target: on.TargetOption = None,
    all_targets: on.AllTargetsOption = False,
    targets_file: on.TargetsFileOption = None,
    environment: Annotated[
        list[str] | None,
        typer.Option("-e", "--environment", metavar="NAME", help="An environment of a pixi.lock."),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option("--python", metavar="X.Y", help="The Python, where the lock allows several."),
    ] = None,
    extra: Annotated[
        list[str] | None,
        typer.Option("--extra", metavar="NAME", help="An extra or a group. Default: all of them."),
    ] = None,
    channel: source.ChannelOption = None,
    override_channels: source.OverrideChannelsOption = False,
    index_url: source.IndexUrlOption = None,
    extra_index_url: source.ExtraIndexUrlOption = None,
    find_links: source.FindLinksOption = None,
    no_index: source.NoIndexOption = False,
    torch_index: source.TorchIndexOption = False,
    override_indexes: source.OverrideIndexesOption = False,
    exclude_newer: source.ExcludeNewerOption = None,
    offline: source.OfflineOption = False,
    allow_jit: source.AllowJitOption = False,
    strict_driver: source.StrictDriverOption = False,
    allow_unknown: Annotated[
        bool, typer.Option("--allow-unknown", help="Pass packages that could not be judged.")
    ] = False,
    output_format: source.FormatOption = source.Format.TEXT,
    as_json: source.JsonOption = False,
) -> None:
    """Say whether a lock, envforge's or another tool's, runs on the target.

    Reads conda-lock.yml, pixi.lock, explicit conda lists, `conda env export`, pylock.toml,
    uv.lock and pinned requirements.txt. With no target flags, envforge's own lock is checked
    against the target stored in it, and any other against this machine.

    \b
    Examples:
      envforge check locks/conda-lock.yml
      envforge check uv.lock --gpu v100 --gpu h100 --driver 535 --python 3.12
      envforge check pixi.lock -e gpu --all-targets --format markdown
    """
    from envforge.commands.check.run import check_file
    from envforge.hardware.selection import TargetFlags
    from envforge.model.sources import Sources
    from envforge.report import check as check_report
    from envforge.sources.selection import parse_cutoff
    from envforge.system.settings import Settings

    outcome = check_file(
        file,
        TargetFlags(
            tuple(gpu or ()), driver, cuda, glibc, platform, cpu, target, all_targets, targets_file
        ),
        settings=Settings.load(),
        sources=Sources(
            channels=tuple(channel or ()),
            override_channels=override_channels,
            index_url=index_url,
            extra_index_urls=tuple(extra_index_url or ()),
            find_links=tuple(find_links or ()),
            no_index=no_index,
            override_indexes=override_indexes,
            torch_index=torch_index,
            exclude_newer=parse_cutoff(exclude_newer),
            offline=offline,
        ),
        allow_jit=allow_jit,
        strict_driver=strict_driver,
        allow_unknown=allow_unknown,
        python=python,
        environments=environment or (),
        extras=extra or (),
        progress=console.progress,
    )
    for warning in check_report.warnings(outcome):
        console.warn(warning)
    if as_json or output_format is source.Format.JSON:
        console.print_json(check_report.outcome_json(outcome))
    elif output_format is source.Format.MARKDOWN:
        print("\n".join(check_report.markdown_lines(outcome)))
    else:
        tables.show(check_report.text_lines(outcome))
    raise typer.Exit(0 if outcome.ok else 1)
