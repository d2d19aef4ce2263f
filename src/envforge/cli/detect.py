"""`envforge detect`: show a machine as a target, and save it."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envforge.cli import console
from envforge.cli.slurm_options import SurveyFlags, with_slurm_flags
from envforge.cli.target_options import (
    CpuOption,
    CudaOption,
    DriverOption,
    GlibcOption,
    GpuOption,
    PlatformOption,
    TargetOption,
    TargetsFileOption,
)
from envforge.errors import InputError

if TYPE_CHECKING:
    from envforge.hardware.description import Description
    from envforge.hardware.machine import Machine
    from envforge.model.target import Target


@with_slurm_flags
def detect(
    slurm: SurveyFlags,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE|-",
            help="Read pasted nvidia-smi, collect_env, sinfo or scontrol output.",
        ),
    ] = None,
    save: Annotated[
        str | None,
        typer.Option("--save", metavar="NAME", help="Save to targets.yml, for --target NAME."),
    ] = None,
    gpu: GpuOption = None,
    driver: DriverOption = None,
    cuda: CudaOption = None,
    glibc: GlibcOption = None,
    platform: PlatformOption = None,
    cpu: CpuOption = False,
    target: TargetOption = None,
    targets_file: TargetsFileOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the GPUs, driver, glibc and platform of this machine, pasted output or a cluster.

    \b
    Examples:
      envforge detect --save workstation
      ssh node01 nvidia-smi | envforge detect --from - --save cluster
      envforge detect --gpu h100 --driver 535 --save cluster
      envforge detect --slurm --probe
    """
    from envforge.cli.machine_output import print_machine
    from envforge.hardware.description import complete_target
    from envforge.hardware.detection import detect_machine
    from envforge.hardware.selection import TargetFlags, describe_target, select_targets
    from envforge.hardware.targets_file import check_target_name

    flags = TargetFlags(
        tuple(gpu or ()), driver, cuda, glibc, platform, cpu, target, targets_file=targets_file
    )
    if slurm.slurm:
        from envforge.cli.slurm_detect import detect_cluster

        others = {"--from": source, "--save": save}
        if stray := [*flags.given(), *(f for f, value in others.items() if value is not None)]:
            raise InputError(
                f"--slurm finds and names its own targets, and cannot be used with {stray[0]}.",
                "Drop one of the two. --partition narrows --slurm, and targets.yml can be edited.",
            )
        detect_cluster(slurm, targets_file, as_json)
        return
    if target is not None:
        if source is not None or save is not None:
            raise InputError(
                "--target shows a saved target, and cannot be used with --from or --save.",
                "Drop one of them.",
            )
        print_machine(_as_machine(select_targets(flags)[0]), as_json)
        return
    if save is not None:
        check_target_name(save)

    seen = None
    if source is not None:
        seen = _read_source(source)
    elif not (gpu or cpu):
        seen = detect_machine()
    if seen and not flags.given() and save is None:
        print_machine(seen, as_json)
        return

    description = describe_target(flags, seen)
    shown = _as_machine(complete_target(description))
    if save is not None:
        _save(targets_file, save, description)
    print_machine(replace(shown, notes=(seen.notes if seen else ()) + shown.notes), as_json)


def _read_source(source: str) -> "Machine":
    from envforge.hardware.pasted import read_pasted
    from envforge.system.files import MAX_TEXT_BYTES, decode_text, read_text

    if source != "-":
        return read_pasted(read_text(Path(source)), source)
    if sys.stdin is None:
        raise InputError("Standard input is closed.", "Give --from a file.")
    if sys.stdin.isatty():
        console.progress("Paste the output, then press Ctrl-D.")
    return read_pasted(decode_text(sys.stdin.buffer.read(MAX_TEXT_BYTES)), "Standard input")


def _save(path: Path | None, name: str, description: "Description") -> None:
    from envforge.hardware.targets_file import DEFAULT_PATH, save_target

    path = path or DEFAULT_PATH
    verb = "Updated" if save_target(path, name, description) else "Saved"
    console.progress(f"{verb} target {name} in {path}; use it with --target {name}.")


def _as_machine(target: "Target") -> "Machine":
    from envforge.hardware.machine import Device, Machine

    return Machine(
        devices=tuple(Device(gpu.name, gpu) for gpu in target.gpus),
        driver=target.driver,
        cuda=target.cuda,
        glibc=target.glibc,
        platform=target.platform,
        notes=target.assumed,
    )
