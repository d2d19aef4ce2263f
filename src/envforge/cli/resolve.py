"""`envforge resolve`."""

import textwrap
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envforge.cli import console
from envforge.cli import source_options as source
from envforge.cli import target_options as on
from envforge.cli.source_options import Format, FormatOption
from envforge.errors import InputError, Refusal
from envforge.system.credentials import redact

if TYPE_CHECKING:
    from envforge.commands.resolve_job import Job


class Toolchain(StrEnum):
    CONDA = "conda"
    SYSTEM = "system"


class Mpi(StrEnum):
    OPENMPI = "openmpi"
    MPICH = "mpich"
    EXTERNAL = "external"


def resolve(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="[SPEC]...", help="conda packages.")
    ] = None,
    files: Annotated[
        list[Path] | None,
        typer.Option("-f", "--file", metavar="FILE", help="A spec file. Several are merged."),
    ] = None,
    pip: Annotated[
        list[str] | None, typer.Option("--pip", metavar="SPEC", help="A pip package.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="Default: locks/, or locks/TARGET/."),
    ] = None,
    gpu: on.GpuOption = None,
    driver: on.DriverOption = None,
    cuda: on.CudaOption = None,
    glibc: on.GlibcOption = None,
    platform: on.PlatformOption = None,
    cpu: on.CpuOption = False,
    target: on.TargetOption = None,
    all_targets: on.AllTargetsOption = False,
    one_lock: Annotated[
        bool, typer.Option("--one-lock", help="With --all-targets: one lock that runs on them all.")
    ] = False,
    targets_file: on.TargetsFileOption = None,
    channel: source.ChannelOption = None,
    override_channels: source.OverrideChannelsOption = False,
    channel_priority: source.ChannelPriorityOption = source.ChannelPriority.STRICT,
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
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse a build that could not be measured.")
    ] = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Change the spec as little as can be until it runs.")
    ] = False,
    update: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME]", help="Move one package, or all, off the existing lock."),
    ] = None,
    locked: Annotated[
        bool, typer.Option("--locked", help="Write nothing; exit 1 if the lock is stale.")
    ] = False,
    build: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Build this package from source.")
    ] = None,
    no_build: Annotated[
        bool, typer.Option("--no-build", help="Never fall back on a source build.")
    ] = False,
    recipes: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="A folder of your own recipes.")
    ] = None,
    toolchain: Annotated[
        Toolchain, typer.Option(help="Where source builds get nvcc and gcc.")
    ] = Toolchain.CONDA,
    mpi: Annotated[Mpi | None, typer.Option(help="One MPI for the whole environment.")] = None,
    output_format: FormatOption = Format.TEXT,
    as_json: source.JsonOption = False,
) -> None:
    """Write a lock that runs on the GPUs you name, or say why none can.

    \b
    Examples:
      envforge resolve -f environment.yml --gpu h100 --driver 535.104.05
      envforge resolve python=3.12 --pip torch --gpu v100 --gpu a100 --cuda 12.2
      envforge resolve -f old-paper.yml --gpu "RTX 5090" --fix
    """
    from envforge.commands.resolve_job import Job
    from envforge.hardware.selection import TargetFlags
    from envforge.model.policy import Policy
    from envforge.model.sources import Sources
    from envforge.solve.building import Building
    from envforge.sources.selection import parse_cutoff
    from envforge.system.settings import Settings

    if locked and update:
        raise InputError("--locked and --update contradict each other.", "Drop one of them.")
    job = Job(
        settings=Settings.load(),
        files=tuple(files or ()),
        conda=tuple(specs or ()),
        pip=tuple(pip or ()),
        output=output,
        targets=TargetFlags(
            tuple(gpu or ()), driver, cuda, glibc, platform, cpu, target, all_targets, targets_file
        ),
        one_lock=one_lock,
        sources=Sources(
            channels=tuple(channel or ()),
            override_channels=override_channels,
            channel_priority=channel_priority.value,
            index_url=index_url,
            extra_index_urls=tuple(extra_index_url or ()),
            find_links=tuple(find_links or ()),
            no_index=no_index,
            override_indexes=override_indexes,
            torch_index=torch_index,
            exclude_newer=parse_cutoff(exclude_newer),
            offline=offline,
        ),
        policy=Policy(allow_jit=allow_jit, strict=strict, strict_driver=strict_driver),
        building=Building(
            recipe_dirs=tuple(recipes or ()),
            forced=frozenset(build or ()),
            forbidden=no_build,
            toolchain=toolchain.value,
        ),
        mpi=mpi.value if mpi else None,
        fix=fix,
        update=tuple(update or ()),
    )
    shown_as = Format.JSON if as_json else output_format
    try:
        _report_freshness(job, shown_as) if locked else _write_locks(job, shown_as)
    except Refusal as refusal:
        if shown_as is Format.MARKDOWN:
            print(refusal_markdown(refusal, "the lock is out of date" if locked else "no lock"))
        raise


def _report_freshness(job: "Job", shown_as: Format) -> None:
    from envforge.commands.resolve_job import require_fresh

    paths = [str(path) for path in require_fresh(job)]
    if shown_as is Format.JSON:
        console.print_json({"ok": True, "changes": [], "warnings": [], "fresh": paths})
    else:
        print("\n".join(f"{path} is up to date." for path in paths))


def _write_locks(job: "Job", shown_as: Format) -> None:
    from envforge.commands.resolve import Resolved, run_job

    _share_malloc_arenas()
    resolved = run_job(job, console.progress)
    from envforge.report import refusal
    from envforge.report import resolve as report

    if not isinstance(resolved, Resolved):
        raise refusal.as_refusal(resolved)
    for warning in report.warnings(resolved):
        console.warn(warning)
    if shown_as is Format.JSON:
        console.print_json(report.as_json(resolved))
    else:
        print((report.as_markdown if shown_as is Format.MARKDOWN else report.as_text)(resolved))


def _share_malloc_arenas() -> None:
    """Each solve runs on a new thread, and glibc would keep what each freed: twice the memory."""
    import ctypes

    m_arena_max = -8
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(m_arena_max, 2)


def refusal_markdown(refusal: Refusal, title: str) -> str:
    text = "\n".join([refusal.message, *(f"-> {hint}" for hint in refusal.hints)])
    return f"### envforge: {title}\n\n" + textwrap.indent(redact(text), "    ")
