"""What `gmx --version` says, and what that means for direct GPU communication. No I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from envforge.diagnose.verify.mpi import Mpi
from envforge.install.switches import direct_comm_facts


@dataclass(frozen=True, kw_only=True)
class GromacsBuild:
    version: str
    year: int
    precision: str
    mpi_library: str  # "thread_mpi", "none", "MPI" or "MPI (GPU-aware: CUDA)"
    gpu_support: str
    simd: str
    cuda_targets: str | None

    @property
    def has_thread_mpi(self) -> bool:
        return self.mpi_library == "thread_mpi"

    @property
    def has_library_mpi(self) -> bool:
        return self.mpi_library.startswith("MPI")

    def __str__(self) -> str:
        targets = f" ({self.cuda_targets})" if self.cuda_targets else ""
        return (
            f"{self.version}, {self.precision} precision, {self.mpi_library}, {self.simd}, "
            f"GPU support {self.gpu_support}{targets}"
        )


def read_version(output: str) -> GromacsBuild | None:
    fields = dict(re.findall(r"^([A-Z][\w ]+):[ \t]+(.*\S)", output, re.MULTILINE))
    year = re.search(r"\d+", fields.get("GROMACS version", ""))
    return year and GromacsBuild(
        version=fields["GROMACS version"],
        year=int(year[0]),
        precision=fields.get("Precision", "unknown"),
        mpi_library=fields.get("MPI library", "none"),
        gpu_support=fields.get("GPU support", "disabled"),
        simd=fields.get("SIMD instructions", "unknown SIMD"),
        cuda_targets=fields.get("CUDA targets"),
    )


def direct_communication_obstacles(
    build: GromacsBuild, mpi: Mpi | None, variables: Mapping[str, str]
) -> list[str]:
    """All that stops it in the build, the MPI and the switches."""
    facts = direct_comm_facts()
    if not (release := facts.of_year(build.year)):
        return [f"it came with GROMACS {facts.releases[0].since}"]
    obstacles = []
    if build.gpu_support != "CUDA":
        obstacles.append(f"this is not a CUDA build (GPU support: {build.gpu_support})")
    # GROMACS asks only whether a switch is set: even 0 counts.
    obstacles += [f"{name} is not set" for name in release.switch_on if name not in variables]
    if release.switch_off in variables:
        obstacles.append(f"{release.switch_off} is set")
    if build.has_library_mpi and not release.library_mpi:
        obstacles.append(f"GROMACS {build.year} has it only with thread-MPI")
    elif build.has_library_mpi:
        obstacles += _mpi_obstacles(build, mpi, facts.force_aware_mpi, variables)
    elif not build.has_thread_mpi:
        obstacles.append("this build has neither MPI nor thread-MPI")
    return obstacles


def _mpi_obstacles(
    build: GromacsBuild, mpi: Mpi | None, force: str, variables: Mapping[str, str]
) -> list[str]:
    if mpi and mpi.obstacle:
        return [mpi.obstacle]
    if mpi or "aware" in build.mpi_library or force in variables:
        return []
    return [f"its MPI is not known to be CUDA-aware (if it is, set {force})"]
