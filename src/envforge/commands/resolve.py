"""One run of `resolve`: solve for each target, then write all the files or none."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envforge.commands.resolve_job import Job, Task, digest_with_files, tasks_of
from envforge.errors import InputError, Refusal
from envforge.hardware.selection import NoGpuFound
from envforge.lock.earlier import package_changes, packages_to_keep, read_earlier, require_known
from envforge.lock.output import lock_files, refuse_to_overwrite
from envforge.matrix.measurer import Progress, quiet
from envforge.model.lock import ENVIRONMENT_FILENAME, LOCK_FILENAME, SCRIPTS_FOLDER, Lock
from envforge.model.request import Request
from envforge.model.sources import Sources
from envforge.solve import pins
from envforge.solve.workspace import Workspace
from envforge.spec.write import CONSTRAINTS_FILENAME, render_constraints, render_request
from envforge.system.files import remove_abandoned, replace_files

if TYPE_CHECKING:
    from envforge.solve.resolve import Resolution

REPAIRED_FILENAME = "environment.fixed.yml"


@dataclass(frozen=True)
class Written:
    resolution: "Resolution"
    files: list[Path]


@dataclass
class Outcome:
    locks: list[Written] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    measuring_bytes: int = 0


def run_job(job: Job, progress: Progress = quiet) -> Outcome:
    tasks = tasks_of(job)
    for task in tasks:
        outputs = (task.folder / LOCK_FILENAME, task.folder / ENVIRONMENT_FILENAME)
        refuse_to_overwrite(outputs, task.request.files)
        if task.no_gpu and (users := pins.named_gpu_users(task.request)):
            raise _needs_target(task.no_gpu, users)

    outcome = Outcome()
    locks = [read_earlier(task.folder, task.target.platform, outcome.warnings) for task in tasks]
    require_known(job.update, locks)
    first = Workspace(tasks[0].sources, job.building, job.settings, progress)
    request = tasks[0].request
    names = [spec.name for spec in request.conda] + ["python", "pip"] * bool(request.pip)
    first.channels(tasks[0].target.platform).start_loading(names)
    workspaces: dict[Sources, Workspace] = {first.sources: first}
    contents: dict[Path, str] = {}
    outdated: list[Path] = []
    for task, earlier in zip(tasks, locks, strict=True):
        workspace = workspaces.setdefault(task.sources, first.with_sources(task.sources))
        workspace.preferred = packages_to_keep(earlier, job.update)
        progress(f"Solving{f' for {task.target.name}' if task.target.name else ''}")
        resolution = _resolve(workspace, task, job)
        if earlier:
            moved = package_changes(earlier, resolution.lock)
            resolution = replace(resolution, changes=[*resolution.changes, *moved])
            outdated += _script_paths(earlier, task.folder)
        files = _files(resolution, task, job)
        refuse_to_overwrite(files, task.request.files)
        contents.update(files)
        outcome.locks.append(Written(resolution, list(files)))
        outcome.warnings += [*task.warnings, *resolution.warnings]

    replace_files(contents, executable=[path for path in contents if path.suffix == ".sh"])
    for path in set(outdated) - contents.keys():
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in contents}:
        remove_abandoned(folder)
    outcome.warnings = list(dict.fromkeys(outcome.warnings))
    outcome.measuring_bytes = first.measurer.downloaded_bytes
    return outcome


def _script_paths(lock: Lock, folder: Path) -> list[Path]:
    return [folder / SCRIPTS_FOLDER / f"{build.name}.sh" for build in lock.source_builds]


def _files(resolution: "Resolution", task: Task, job: Job) -> dict[Path, str]:
    lock, specs = resolution.lock, _repaired_files(resolution.repaired)
    if specs and lock.provenance:
        digest = digest_with_files(job, task.target, specs)
        lock = replace(lock, provenance=replace(lock.provenance, repaired_digest=digest))
    files = lock_files(lock, task.folder)
    if resolution.lock.source_builds:
        from envforge.build.script import render_scripts

        scripts = render_scripts(resolution.lock, job.building.recipes, resolution.report.torch)
        files |= {task.folder / SCRIPTS_FOLDER / name: text for name, text in scripts.items()}
    return files | {task.folder / name: text for name, text in specs.items()}


def _repaired_files(repaired: Request | None) -> dict[str, str]:
    if repaired is None:
        return {}
    header = "The spec as repaired by envforge. Keep it in place of the original."
    limits = (
        {CONSTRAINTS_FILENAME: render_constraints(repaired)} if repaired.pip_constraints else {}
    )
    return {REPAIRED_FILENAME: render_request(repaired, header), **limits}


def _resolve(workspace: Workspace, task: Task, job: Job) -> "Resolution":
    from envforge.solve.resolve import resolve

    target, no_gpu = task.target, task.no_gpu
    try:
        resolution = resolve(
            workspace, task.request, target, job.policy, fix=job.fix, digest=task.digest
        )
    except Refusal as refusal:
        from envforge.solve.explain import NeedsGpu

        if no_gpu and isinstance(refusal, NeedsGpu):
            raise _needs_target(no_gpu, []) from refusal
        if target.name:
            raise Refusal(f"Target {target.name}: {refusal.message}", *refusal.hints) from refusal
        raise
    if no_gpu and resolution.gpu_users:
        raise _needs_target(no_gpu, resolution.gpu_users)
    return resolution


def _needs_target(no_gpu: NoGpuFound, users: list[str]) -> InputError:
    through = f" ({', '.join(list(dict.fromkeys(users))[:3])})" if users else ""
    return InputError(f"This spec uses the GPU{through}. {no_gpu.message}", *no_gpu.hints)
