"""What one run of `resolve` was asked to do, read and checked before any source is contacted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envforge.errors import InputError, Refusal
from envforge.hardware.selection import NoGpuFound, TargetFlags, merge_targets, select_targets
from envforge.lock.conda_lock import read_lock
from envforge.lock.location import lock_folder
from envforge.lock.staleness import request_digest, why_stale
from envforge.model.lock import ENVIRONMENT_FILENAME, LOCK_FILENAME
from envforge.model.policy import Policy
from envforge.model.request import Request
from envforge.model.sources import Sources
from envforge.model.target import Target
from envforge.solve.building import Building
from envforge.solve.mpi import with_mpi
from envforge.sources.selection import combine
from envforge.spec.load import load_request, require_valid
from envforge.system.credentials import is_secret_setting
from envforge.system.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Job:
    settings: Settings
    files: tuple[Path, ...] = ()
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    output: Path | None = None
    targets: TargetFlags = field(default_factory=TargetFlags)
    one_lock: bool = False
    sources: Sources = field(default_factory=Sources)
    policy: Policy = field(default_factory=Policy)
    building: Building = field(default_factory=Building)
    mpi: str | None = None
    fix: bool = False
    update: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Task:
    """One lock to write."""

    target: Target
    folder: Path
    request: Request
    sources: Sources
    digest: str
    warnings: list[str]
    no_gpu: NoGpuFound | None = None  # set where a CPU target stands in for a GPU that is missing

    def require_gpu_for(self, users: Sequence[str]) -> None:
        """Packages that can use a GPU get a CPU lock only where --cpu asks for one."""
        if self.no_gpu and users:
            names = ", ".join(list(dict.fromkeys(users))[:3])
            message = f"This spec uses the GPU ({names}). {self.no_gpu.message}"
            raise InputError(message, *self.no_gpu.hints)


def tasks_of(job: Job) -> list[Task]:
    if job.one_lock and not job.targets.all_targets:
        raise InputError("--one-lock joins saved targets.", "Pass --all-targets with it.")
    try:
        targets = select_targets(job.targets)
    except NoGpuFound as error:
        return [replace(_task(job, error.cpu_target), no_gpu=error)]
    return [
        _task(job, target) for target in ([merge_targets(targets)] if job.one_lock else targets)
    ]


def require_fresh(job: Job) -> list[Path]:
    """`--locked`: the locks, if each still answers the spec. Without target flags, a lock's own
    target holds, since CI has no GPU to detect."""
    path = lock_folder(job.output) / LOCK_FILENAME
    own = read_lock(path).target if not job.targets.given() and path.is_file() else None
    tasks = [replace(_task(job, own), folder=path.parent)] if own else tasks_of(job)
    if faults := [line for task in tasks for line in _staleness(task)]:
        raise Refusal(
            "\n".join(faults), "Run the same command without --locked, and commit the result."
        )
    return [task.folder / LOCK_FILENAME for task in tasks]


def digest_with_files(job: Job, target: Target, files: Mapping[str, str]) -> str:
    """The digest of the same run, were the first of these files its whole spec."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="envforge-") as folder:
        paths = [Path(folder, name) for name in files]
        for path in paths:
            path.write_text(files[path.name], encoding="utf-8")
        return _task(replace(job, files=(paths[0],), conda=(), pip=()), target).digest


def _staleness(task: Task) -> Iterator[str]:
    path = task.folder / LOCK_FILENAME
    if not path.is_file():
        yield f"{path} does not exist."
    elif reasons := list(why_stale(read_lock(path), task.folder, task.digest, task.target)):
        yield f"{path} is stale: {'; '.join(reasons)}."


def _task(job: Job, target: Target) -> Task:
    sources, request, warnings = combine(job.sources, _read_request(job, target), job.settings)
    if secret := [name for name, value in request.variables if is_secret_setting(name, value)]:
        kept = tuple(pair for pair in request.variables if pair[0] not in secret)
        request = replace(request, variables=kept)
        warnings.append(f"Left out of the lock, as secrets: the variables {', '.join(secret)}.")
    if job.mpi:
        sources, request = with_mpi(job.mpi, sources, request)
    is_shared = job.one_lock or (job.output and not job.targets.all_targets)
    return Task(
        target=target,
        folder=lock_folder(job.output, None if is_shared else target.name),
        request=request,
        sources=sources,
        digest=request_digest(request, sources, job.policy, job.building.digest_parts()),
        warnings=[*map(str, request.problems), *warnings],
    )


def _read_request(job: Job, target: Target) -> Request:
    files = job.files
    if not (files or job.conda or job.pip) and Path(ENVIRONMENT_FILENAME).is_file():
        files = (Path(ENVIRONMENT_FILENAME),)
    request = load_request(files, job.conda, job.pip, target.platform)
    require_valid(request)
    if not (request.conda or request.pip):
        raise InputError(
            "There is nothing to resolve.",
            "Name packages (envforge resolve pytorch --gpu h100), or a spec file with -f.",
        )
    return job.building.with_forced(request)
