"""The order in which repairs are tried, and the refusal when none works."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from envforge.errors import Refusal
from envforge.lock.earlier import Change
from envforge.matrix.environment import torch_build
from envforge.matrix.judge import Judge
from envforge.model.request import CondaRequirement, Request
from envforge.model.roles import listed
from envforge.model.sources import Sources
from envforge.solve.fallback import try_search
from envforge.solve.repair.draft import Draft, Edit
from envforge.solve.repair.relax import Relaxer, Repaired
from envforge.solve.repair.sides import torch_to_conda, torch_to_pip
from envforge.solve.repair.translate import (
    take_over_wheel_pages,
    translate,
    without_retired_channels,
)
from envforge.solve.search import Solution
from envforge.solve.workspace import Workspace
from envforge.sources import torch_index
from envforge.system.credentials import redact

_MOST_EXPLAINED = 3  # each costs several solves
_CLASHES = "no build that runs on the target can be installed beside the other packages"


@dataclass(frozen=True)
class Repair:
    request: Request  # with the channels and indexes that it now needs
    workspace: Workspace
    solution: Solution
    changes: list[Change]


def repair(workspace: Workspace, request: Request, judge: Judge) -> Repair:
    asked = workspace.sources
    paged, old_pages = take_over_wheel_pages(asked)
    attempts: list[Relaxer] = []
    for sources in dict.fromkeys((without_retired_channels(paged), paged)):
        shared = workspace.with_sources(sources)
        for draft in _drafts(shared, request, judge):
            relaxer = Relaxer(shared, judge, draft)
            attempts.append(relaxer)
            if repaired := relaxer.repair():
                return _finish(repaired, shared, judge, asked, old_pages)
    raise _unobtainable(attempts)


def _drafts(workspace: Workspace, request: Request, judge: Judge) -> Iterator[Draft]:
    draft = translate(request, workspace.channels(judge.target.platform), judge.target)
    gone = {
        old: Edit(
            replace(spec, channel=None, text=spec.text.rpartition("::")[2]), "a retired channel"
        )
        for old, spec in draft.lines().items()
        if isinstance(spec, CondaRequirement)
        and spec.channel
        and spec.channel not in workspace.sources.channels
    }
    draft = draft.edited(gone)
    to_pip = torch_to_pip(draft, workspace, judge.target)
    # Where the spec takes torch from pip, moving what brings conda's may keep every version.
    if to_pip and any(spec.name == "torch" for spec in request.pip):
        solves = [bool(try_search(workspace, one.request, judge)) for one in (draft, to_pip)]
        if solves == [False, True]:
            yield to_pip
    yield from filter(None, (draft, to_pip, torch_to_conda(draft)))


def _finish(
    repaired: Repaired, workspace: Workspace, judge: Judge, asked: Sources, old_pages: list[str]
) -> Repair:
    sources, solution = workspace.sources, repaired.solution
    changes = [
        Change(
            kind="spec",
            name=channel,
            old=f"channel: {redact(channel)}",
            new=None,
            reason="retired, and it hides conda-forge's builds",
        )
        for channel in asked.channels
        if channel not in sources.channels
    ]
    indexes: list[str] = []
    links: list[str] = []
    torch = torch_build(judge, solution.packages)
    if torch and sources.uses_torch_index and (variant := torch_index.variant_of(torch.package)):
        indexes.append(torch_index.torch_page(workspace.indexes, variant))
    has_pyg = any(p.is_wheel and p.name in listed().pyg_extensions for p in solution.packages)
    if torch and sources.uses_pyg_index and has_pyg:
        built_for = torch.package.version, None if torch.is_cpu else torch.toolkit
        links += filter(None, [torch_index.pyg_page(workspace.indexes, *built_for)])
    changes += _page_changes(old_pages, [*indexes, *links])
    request = replace(
        repaired.draft.request,
        channels=sources.channels,
        index_url=sources.index_url,
        extra_index_urls=(*sources.extra_index_urls, *indexes),
        find_links=(*sources.find_links, *links),
    )
    return Repair(request, workspace, solution, [*changes, *repaired.draft.changes()])


def _page_changes(old: list[str], new: list[str]) -> Iterator[Change]:
    for page in dict.fromkeys((*old, *new)):
        shown = f"wheels: {redact(page)}"
        if page not in new:
            yield Change(
                kind="spec",
                name="wheels",
                old=shown,
                new=None,
                reason="it is for another torch or CUDA",
            )
        elif page not in old:
            yield Change(
                kind="spec",
                name="wheels",
                old=None,
                new=shown,
                reason="it fits the torch that was chosen",
            )


def _unobtainable(attempts: list[Relaxer]) -> Refusal:
    first, *others = sorted(attempts, key=lambda relaxer: len(relaxer.hopeless))
    best, obstacles = first, first.obstacles()
    for relaxer in others:
        if len(relaxer.hopeless) < len(obstacles) > len(found := relaxer.obstacles()):
            best, obstacles = relaxer, found
    lines = ["No change of versions is enough. These cannot be had from these sources:"]
    hints: list[str] = []
    for place, (old, state) in enumerate(obstacles.items()):
        reason = best.hopeless.get(old, _CLASHES)
        if old not in best.hopeless and place < _MOST_EXPLAINED:
            refusal = best.explain(state)
            reason, hints = refusal.message.replace("\n", "\n  "), [*hints, *refusal.hints]
        lines.append(f"  {best.label(old)}: {reason}")
    last = "Add a channel or index that has them, or take them out of the spec."
    return Refusal("\n".join(lines), *dict.fromkeys(hints), last)
