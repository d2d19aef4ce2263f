"""Refusals that have nothing to do with the GPU: missing packages, and pins that clash."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from textwrap import indent

from envforge.engines.conda import CondaChannels
from envforge.engines.failures import ConflictingUrls, Unsolvable
from envforge.errors import Refusal
from envforge.matrix.judge import Judge
from envforge.model.package import Package, normalize, requirement_name, version_key
from envforge.model.profile import profile_of
from envforge.model.request import CondaRequirement, Request
from envforge.model.roles import conda_name, project_name
from envforge.solve import pins
from envforge.solve.fallback import try_search
from envforge.solve.gate import known_fault
from envforge.solve.nearest import dependents, version_in
from envforge.solve.search import Stuck
from envforge.solve.workspace import Workspace
from envforge.system.credentials import redact

_MAX_PINS_TRIED = 6
_MAX_CUDA_BUILDS = 3


def explain_clash(workspace: Workspace, request: Request, judge: Judge, stuck: Stuck) -> Refusal:
    fault = stuck.fault
    assert isinstance(fault, Unsolvable)
    if fault.manager == "pip" or wants_another_torch(stuck):
        return _pip_clash(request, stuck, fault)
    channels = workspace.channels(judge.target.platform)
    hints = list(_priority_hint(workspace, request, judge))
    if missing := [spec for spec in stuck.request.conda if not channels.matching(spec.text)]:
        where = f"{', '.join(map(redact, workspace.sources.channels))} ({judge.target.platform})"
        lines = [f"  {_placed(spec)}: {what_exists(spec, channels)}" for spec in missing]
        return Refusal(
            "\n".join([f"Not found in {where}:", *lines]),
            "Mend the spec, add a channel with -c, or take the package from PyPI with --pip.",
        )
    hints += _loosening_hints(workspace, request, judge, fault)
    return Refusal(
        f"The conda packages cannot be installed together:\n{indent(fault.detail, '  ')}",
        *(hints or ["Loosen or drop what the spec asks of the packages named above."]),
    )


def unmet_depends(build: Package, channels: CondaChannels, judge: Judge) -> list[str]:
    """Those of a conda build's own dependencies that no fit build satisfies."""
    depends = [text for text in build.depends if not text.startswith("__")]
    channels.load(map(requirement_name, depends), recursive=False)
    return [
        text
        for text in depends
        if all(known_fault(b, judge.screen, channels.builds) for b in channels.matching(text))
    ]


def describe_unmet(depends: list[str], channels: CondaChannels) -> str:
    is_absent = not any(map(channels.matching, depends))
    what = "the channels lack" if is_absent else "does not run on the target"
    return f"it needs {' and '.join(f'`{text}`' for text in depends)}, which {what}"


def why_no_cuda_build(name: str, channels: CondaChannels, judge: Judge) -> Iterator[str]:
    """For a package that was to be had only as a CPU build: its newest CUDA builds' faults."""
    builds = sorted(channels.builds(name), key=lambda build: version_key(build.version))
    newest = {(b.version, profile_of(b).toolkit): b for b in builds if profile_of(b).uses_cuda}
    for build in list(newest.values())[-_MAX_CUDA_BUILDS:]:
        if not (fault := known_fault(build, judge.screen, channels.builds)):
            unmet = unmet_depends(build, channels, judge)
            fault = describe_unmet(unmet, channels) if unmet else "the other packages rule it out"
        yield f"  {build}: {fault}"


def _placed(spec: pins.Spec) -> str:
    return redact(spec.text) + (f" ({spec.origin})" if spec.origin.line else "")


def what_exists(spec: CondaRequirement, channels: CondaChannels) -> str:
    builds = channels.builds(spec.name)
    if not builds:
        names = channels.all_names()
        renamed = [name for name in [conda_name(project_name(spec.name))] if name in names]
        close = renamed or difflib.get_close_matches(spec.name, names, n=2, cutoff=0.85)
        close = [name for name in close if name != spec.name]
        return "no such package" + (f"; did you mean {' or '.join(close)}?" if close else "")
    versions = sorted({build.version for build in builds}, key=version_key)
    if spec.build and any(pins.allows(spec, version) for version in versions):
        found = sorted({build.build for build in builds if pins.allows(spec, build.version)})
        return f"no such build; there are {', '.join(found[-4:])}"
    wanted = re.search(r"\d[\d.]*", spec.version or "0")
    older = [v for v in versions if version_key(v) < version_key(wanted[0] if wanted else "0")]
    nearest = versions[max(len(older) - 2, 0) : len(older) + 2]
    return f"no such version; the nearest are {', '.join(nearest)}"


def _priority_hint(workspace: Workspace, request: Request, judge: Judge) -> Iterator[str]:
    sources = workspace.sources
    if sources.channel_priority == "strict" and len(sources.channels) > 1:
        flexible = workspace.with_sources(replace(sources, channel_priority="flexible"))
        if try_search(flexible, request, judge):
            yield "It solves with --channel-priority flexible, which lets a later channel fill in."


def _loosening_hints(
    workspace: Workspace, request: Request, judge: Judge, fault: Unsolvable
) -> Iterator[str]:
    suspects = [s for s in request.conda if pins.is_pinned(s) and normalize(s.name) in fault.names]
    for spec in suspects[:_MAX_PINS_TRIED]:
        if solution := try_search(workspace, pins.unpinned(request, [spec]), judge):
            taken = version_in(solution, spec.name)
            yield f"It solves with {spec.name}={taken} in place of {_placed(spec)}."


def wants_another_torch(stuck: Stuck) -> bool:
    return any(wish.package.name == "pytorch" for wish in stuck.wishes)


def _pip_clash(request: Request, stuck: Stuck, fault: Unsolvable) -> Refusal:
    torch = next((package for package in stuck.conda if package.name == "pytorch"), None)
    wants_torch = [wish for wish in stuck.wishes if wish.package.name == "pytorch"]
    if torch and (wants_torch or (isinstance(fault, ConflictingUrls) and fault.name == "torch")):
        named = {pins.project_of(spec): spec for spec in request.conda}
        bringer = next((named[n] for n in dependents(torch, stuck.conda) if n in named), None)
        wish = wants_torch[0] if wants_torch else None
        wanted = f"{wish.asker} needs {wish.requirement}" if wish else "the spec names a wheel"
        return Refusal(
            f"There can be only one torch. On pip's side, {wanted}; but conda brings {torch}"
            f"{f' for `{_placed(bringer)}`' if bringer else ''}, and has no such build that runs "
            "on the target beside the other packages.",
            "Drop the pin on pip's side, or move the packages that need torch from conda to pip.",
        )
    if stuck.wishes:
        lines = dict.fromkeys(
            f"  {wish.asker} needs {wish.requirement.name}{wish.requirement.specifier}, "
            f"but conda's packages hold {wish.package.name} at {wish.package.version}"
            for wish in stuck.wishes
        )
        return Refusal(
            "\n".join(["The pip packages do not fit on the conda packages:", *list(lines)[:6]]),
            "Loosen one of those pins, or take both packages from the same side.",
        )
    python = next((package.version for package in stuck.conda if package.name == "python"), "")
    return Refusal(
        f"The pip packages cannot be installed on Python {python}:\n{indent(fault.detail, '  ')}",
        "Check the names and pins above; an index is added with --index-url or --find-links.",
    )
