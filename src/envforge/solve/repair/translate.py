"""The repairs that need no solve: other platforms' pins, retired names and old wheel pages."""

import re
from dataclasses import replace

from envforge.data import load_facts
from envforge.engines.conda import CondaChannels
from envforge.model.names import Names
from envforge.model.request import CondaRequirement, PipRequirement, Request
from envforge.model.sources import DEFAULT_CHANNEL, Sources
from envforge.model.target import Target
from envforge.solve import pins
from envforge.solve.pins import Spec
from envforge.solve.repair.draft import Draft, Edit
from envforge.solve.repair.sides import is_family
from envforge.spec.conda_spec import parse_conda_spec
from envforge.spec.foreign import system_of

_TORCH_PAGE = re.compile(r"(.*/whl)/(?:(?:cu\d+|cpu)(?:/.*)?|torch_stable\.html)$")
_PYG_PAGE = re.compile(r"(.*)/torch-[\d.]+(?:\+|%2B)\w+\.html$", re.IGNORECASE)
_LOCAL_VERSION = re.compile(r"(?<=\d)\+[\w.]+")


def is_cuda_chooser(spec: Spec) -> bool:
    return spec.name in Names(*load_facts("repairs")["cuda_choosers"])


def has_cuda_tag(spec: PipRequirement) -> bool:
    return re.search(r"\+[\w.]*cu(da|\d)", pins.pip_versions(spec)) is not None


def translate(request: Request, channels: CondaChannels, target: Target) -> Draft:
    edits: dict[Spec, Edit] = {}
    channels.load({spec.name for spec in request.conda}, recursive=False)
    for conda in request.conda:
        if edit := _conda_edit(conda, request, channels, target):
            edits[conda] = edit
    for pip in (*request.pip, *request.pip_constraints):
        # Outside torch's family, the release without its CUDA tag is most often a CPU build.
        is_droppable = is_family(pip) or not has_cuda_tag(pip)
        if is_droppable and _LOCAL_VERSION.search(versions := pins.pip_versions(pip)):
            plain = pins.with_versions(pip, _LOCAL_VERSION.sub("", versions))
            edits[pip] = Edit(plain, "the target now chooses the CUDA and torch variant")
        elif target.cuda and (lowered := pins.with_extra_for(pip, target.cuda.major)) != pip:
            edits[pip] = Edit(lowered, f"the driver supports only CUDA {target.cuda.major}")
    return Draft(request, edits)


def _conda_edit(
    spec: CondaRequirement, request: Request, channels: CondaChannels, target: Target
) -> Edit | None:
    facts, foreign = load_facts("repairs"), request.foreign_platform
    exists = bool(channels.builds(spec.name))
    if foreign and (system := system_of(spec.name)) not in (None, "linux"):
        return Edit(None, f"only {system} needs it")
    if not exists and (is_cuda_chooser(spec) or spec.name in facts["obsolete"]["names"]):
        return Edit(None, "it belongs to a retired channel, and the target now chooses the builds")
    if not exists and foreign and spec.build:
        return Edit(None, f"it was exported from {foreign}, and has no {target.platform} build")

    new_name = next((new for old, new in facts["renamed"].items() if spec.name in Names(old)), None)
    is_flavour = spec.name == "pytorch-gpu" or (spec.name == "pytorch-cpu" and target.gpus)
    if new_name and (is_flavour or not exists):
        reason = "the target now chooses the flavour" if is_flavour else "conda-forge's name for it"
        return Edit(_conda_spec(new_name, spec), reason)
    if spec.build and not channels.matching(spec.text):
        source = f"{foreign}'s" if foreign else "not in these channels"
        return Edit(_conda_spec(spec.name, spec), f"that build is {source}")
    return None


def _conda_spec(name: str, like: CondaRequirement) -> CondaRequirement:
    return parse_conda_spec(f"{name}{_operator_form(like.version or '')}", like.origin)


def _operator_form(version: str) -> str:
    if re.fullmatch(r"[\w.]+\.\*", version):
        return f"={version.removesuffix('.*')}"
    return f" {version}" if version[:1].isdigit() else version


def take_over_wheel_pages(sources: Sources) -> tuple[Sources, list[str]]:
    """Pages for one torch and CUDA give way to the same site's pages for whichever is chosen."""
    named = [*filter(None, [sources.index_url]), *sources.extra_index_urls, *sources.find_links]
    torch = {url: match[1] for url in named if (match := _TORCH_PAGE.match(url))}
    pyg = {url: match[1] for url in named if (match := _PYG_PAGE.match(url))}
    pages = [*torch, *pyg]
    if not pages:
        return sources, []
    return replace(
        sources,
        index_url=None if sources.index_url in pages else sources.index_url,
        extra_index_urls=tuple(url for url in sources.extra_index_urls if url not in pages),
        find_links=tuple(url for url in sources.find_links if url not in pages),
        torch_index_url=next(iter(torch.values()), None),
        pyg_index_url=next(iter(pyg.values()), None),
    ), pages


def without_retired_channels(sources: Sources) -> Sources:
    """Only where conda-forge is asked for already: a repair contacts nothing new."""
    retired = load_facts("repairs")["retired_channels"]
    names = {channel: channel.rpartition("/")[2] for channel in sources.channels}
    if DEFAULT_CHANNEL not in names.values():
        return sources
    return replace(sources, channels=tuple(c for c, name in names.items() if name not in retired))
