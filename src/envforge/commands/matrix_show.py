"""The matrix at a glance: runs of versions that hold the same GPU code."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import groupby

from envforge.data import load_facts
from envforge.errors import InputError
from envforge.matrix import verdict as rules
from envforge.matrix.judge import CPU_BUILD
from envforge.matrix.measurement import Measurement
from envforge.matrix.store import Matrix
from envforge.matrix.verdict import Driver, GpuCode, Ruling
from envforge.model.package import version_key
from envforge.model.release import Capability
from envforge.model.roles import Role, project_name, role_of
from envforge.model.toolkits import Toolkit


@dataclass(frozen=True)
class Run:
    """Successive builds of one package from one source, for one CUDA, with the same code."""

    builds: tuple[Measurement, ...]

    @property
    def first(self) -> Measurement:
        return self.builds[0]

    @property
    def versions(self) -> list[str]:
        return list(dict.fromkeys(build.version for build in self.builds))


def ruling_on(build: Measurement, gpu: Capability, driver: Driver) -> Ruling:
    toolkit = Toolkit.parse(build.cuda) if build.cuda else None
    if build.has_kernels:
        code = GpuCode(
            sass=build.sass, ptx=build.ptx, partial_sass=build.partial_sass, toolkit=toolkit
        )
        return rules.rule(code, gpu, driver)
    if _compiles_at_run_time(build):
        return rules.rule_on_runtime_ptx(toolkit, gpu, driver)
    return CPU_BUILD


def _compiles_at_run_time(build: Measurement) -> bool:
    return build.writes_ptx or bool(build.cuda and role_of(build.name) is Role.RUNTIME_COMPILED)


def family_of(name: str) -> str:
    """One name for torch, pytorch and libtorch; or for cudnn, libcudnn and nvidia-cudnn-cu12."""
    return re.sub(r"^(nvidia-|lib)|-cu\d\d$", "", project_name(name))


def gpu_package_names(matrix: Matrix) -> list[str]:
    """The cache also remembers packages that turned out to have no GPU code."""
    return [name for name in matrix.names() if any(map(_has_code, matrix.builds(name)))]


def _has_code(build: Measurement) -> bool:
    return build.has_kernels or _compiles_at_run_time(build)


def builds_named(matrix: Matrix, name: str) -> list[Measurement]:
    """By either ecosystem's name. A name such as nvidia-cudnn-cu12 means only itself."""
    wanted, known = project_name(name), matrix.names()
    is_exact = re.search(r"-cu\d\d$", wanted)
    names = [n for n in known if n == wanted or (not is_exact and family_of(n) == family_of(name))]
    if builds := [build for name in names for build in matrix.builds(name)]:
        return builds
    close = get_close_matches(wanted, known, n=3)
    raise InputError(
        f"The matrix has no build of {name}.",
        *([f"Did you mean {' or '.join(close)}?"] if close else []),
        f"`envforge matrix update {name}` measures its builds; `envforge matrix show` lists names.",
    )


def runs_of(builds: Iterable[Measurement]) -> Iterator[Run]:
    """In order of source, platform, name and version."""
    lanes, holders = defaultdict(list), load_facts("packages")["kernels_in"]
    for build in (variant for one in builds for variant in one.variants()):
        # conda's pytorch keeps its kernels in libtorch, and is no CPU build for that.
        if _has_code(build) or not (build.cuda and build.name in holders):
            lanes[build.source, build.platform, build.name, build.cuda].append(build)
    runs = []
    for lane in lanes.values():
        lane.sort(key=lambda build: (version_key(build.version), _code(build), build.filename))
        runs += [Run(tuple(alike)) for _, alike in groupby(lane, _code)]
    return iter(sorted(runs, key=_order))


def _code(build: Measurement) -> tuple[object, ...]:
    """All that a verdict rests on, so that a run's first build speaks for it."""
    partial = build.partial_sass if rules.is_specialised(build.sass) else ()
    return build.sass, build.ptx, partial, build.writes_ptx


def _order(run: Run) -> tuple[object, ...]:
    build = run.first
    cuda = version_key(build.cuda or "0")
    return build.platform, build.source, build.name, version_key(build.version), cuda
