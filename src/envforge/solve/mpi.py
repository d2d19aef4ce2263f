"""`--mpi`: one MPI for the whole environment."""

import re
from dataclasses import replace

from envforge.errors import InputError
from envforge.model.addresses import addresses
from envforge.model.request import Request
from envforge.model.sources import DEFAULT_CHANNEL, Sources
from envforge.spec.conda_spec import parse_conda_spec

_FAMILIES = ("openmpi", "mpich")
_OTHERS = ("mvapich", "impi_rt", "impi-devel")


def with_mpi(choice: str, sources: Sources, request: Request) -> tuple[Sources, Request]:
    """`external` is the family that the spec names, as a stand-in for the site's own library."""
    named = [family for family in _FAMILIES if any(s.name == family for s in request.conda)]
    family = (named or _FAMILIES)[0] if choice == "external" else choice
    if others := [name for name in named if name != family]:
        raise InputError(
            f"The spec asks for {others[0]}, and --mpi for {family}.", "Drop one of the two."
        )
    wanted = f"{family}=*=external_*" if choice == "external" else family
    barred = [f"{other}<0" for other in (*_FAMILIES, *_OTHERS) if other != family]
    request = replace(
        request,
        conda=(*request.conda, parse_conda_spec(wanted)),
        conda_constraints=(*request.conda_constraints, *map(parse_conda_spec, barred)),
        mpi=family,
    )
    label = addresses().mpi_external_channel
    if (
        choice == "external"
        and DEFAULT_CHANNEL in sources.channels
        and not sources.override_channels
    ):
        sources = replace(sources, channels=tuple(dict.fromkeys((label, *sources.channels))))
    return sources, request


def is_without_mpi(build: str) -> bool:
    return re.search(r"(?<![a-z])nompi(?![a-z])", build) is not None
