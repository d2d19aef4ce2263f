"""The repair that takes torch, and all that is tied to it, from the other ecosystem."""

import re
from dataclasses import replace

from envforge.model.framework import TORCH, frameworks
from envforge.model.package import version_key
from envforge.model.request import CondaRequirement, PipRequirement
from envforge.model.roles import Role, role_of
from envforge.model.target import Target
from envforge.solve import pins
from envforge.solve.pins import Spec
from envforge.solve.repair.draft import Draft, Edit
from envforge.solve.workspace import Workspace


def is_family(spec: Spec) -> bool:
    """torch, and what is compiled against it."""
    name = pins.project_of(spec)
    is_extension = role_of(name) is Role.GPU_PROGRAM and name not in ("gromacs", "lammps")
    return (
        is_extension or name in ("libtorch", "openmm-torch") or name in frameworks()[TORCH].family
    )


def torch_to_conda(draft: Draft) -> Draft | None:
    moving: dict[Spec, Spec] = {
        old: spec
        for old, spec in draft.lines().items()
        if isinstance(spec, PipRequirement) and not spec.url and is_family(spec)
    }
    return _moved(draft, moving, "conda")


def torch_to_pip(draft: Draft, workspace: Workspace, target: Target) -> Draft | None:
    """A conda package that depends on pytorch moves too, or it would bring conda's torch back."""
    moving: dict[Spec, Spec] = {}
    for old, spec in draft.lines().items():
        if not isinstance(spec, CondaRequirement):
            continue
        if is_family(spec):
            moving[old] = spec
        elif project := _pure_torch_project(spec, workspace, target):
            moving[old] = replace(spec, name=project)
        elif re.search(r"torch|lightning", spec.name):
            moving[old] = spec
    return _moved(draft, moving, "PyPI")


def _pure_torch_project(spec: CondaRequirement, workspace: Workspace, target: Target) -> str | None:
    """The name is read from the package, since the same name on PyPI may be a stranger's.

    A compiled one stays: its wheel may lack the GPU code that conda's build has.
    """
    builds = workspace.channels(target.platform).builds(spec.name)
    newest = max(builds, key=lambda build: version_key(build.version), default=None)
    if not (newest and newest.platform == "noarch" and "pytorch" in newest.dependency_names):
        return None
    projects = list(workspace.contents.distributions([newest]))
    return projects[0] if len(projects) == 1 else None


def _moved(draft: Draft, moving: dict[Spec, Spec], side: str) -> Draft | None:
    lines = (*moving.values(), *(draft.request.pip if side == "PyPI" and moving else ()))
    if not any(pins.project_of(spec) in frameworks()[TORCH].family for spec in lines):
        return None
    reason = f"{side} has a torch that runs with the rest"
    return draft.edited(
        {old: Edit(pins.to_other_side(spec), reason) for old, spec in moving.items()}
    )
