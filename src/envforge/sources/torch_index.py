"""PyTorch's per-CUDA wheel indexes and PyG's pages: which of their files to offer the solver."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from envforge.data import load_facts
from envforge.matrix import verdict as rules
from envforge.matrix.extensions import TorchBuild
from envforge.model.package import Package, version_key
from envforge.model.release import Capability, Release
from envforge.model.sources import Sources
from envforge.model.target import Target
from envforge.model.toolkits import Toolkit
from envforge.sources.indexes import PipIndexes

CPU_VARIANT = "cpu"


def _address(index: str, named: str | None) -> str:
    configured = named or os.environ.get(f"ENVFORGE_{index.upper()}_URL")
    return str(configured or load_facts("sources")[index]["url"]).rstrip("/")


def _toolkit(variant: str) -> Toolkit:
    return Toolkit(int(variant[2:-1]), int(variant[-1]))


def variant_of(wheel: Package) -> str:
    """`cu126` for 2.9.0+cu126; empty for PyPI's own wheels."""
    return wheel.version.partition("+")[2]


def variants_for(target: Target, *, strict_driver: bool = False) -> list[str]:
    """Best first: the newest that the driver fully supports, then the oldest of the newer ones."""
    if target.cuda is None:
        return [CPU_VARIANT]
    cuda, driver = target.cuda, rules.Driver(target.cuda, target.driver, strict_driver)
    usable = [
        variant
        for variant in sorted(load_facts("sources")["torch_index"]["variants"], key=_toolkit)
        if not rules.driver_fault(_toolkit(variant), driver)
        and not any(_excludes(_toolkit(variant), gpu.capability) for gpu in target.gpus)
    ]
    supported = [variant for variant in usable if _toolkit(variant).oldest <= cuda]
    return [*reversed(supported), *usable[len(supported) :]]


def _excludes(toolkit: Toolkit, gpu: Capability) -> bool:
    return rules.gpu_fault(toolkit, gpu) is not None or rules.predates(toolkit, gpu)


def torch_index_files(indexes: PipIndexes, name: str, variants: Iterable[str]) -> list[Package]:
    """In the order of `variants`. An index also mirrors PyPI's wheels, which are left out."""
    pages = {variant: f"{torch_page(indexes.sources, variant)}/{name}/" for variant in variants}
    with ThreadPoolExecutor(4) as pool:
        listed = zip(pages, pool.map(indexes.page, pages.values()), strict=True)
        return [file for variant, files in listed for file in files if variant_of(file) == variant]


def torch_page(sources: Sources, variant: str) -> str:
    return f"{_address('torch_index', sources.torch_index_url)}/{variant}"


def pyg_page(indexes: PipIndexes, torch: TorchBuild) -> str | None:
    """The page of extensions for this torch, if there is one."""
    toolkit, address = torch.toolkit, _address("pyg_index", indexes.sources.pyg_index_url)
    variant = f"cu{toolkit.major}{toolkit.minor}" if toolkit and not torch.is_cpu else CPU_VARIANT
    versions = (version_key(torch.package.version).base_version, f"{torch.series}.0")
    pages = (f"{address}/torch-{version}%2B{variant}.html" for version in versions)
    return next(filter(indexes.page, pages), None)


def likely_variant(target: Target, series: Release) -> str | None:
    """The index that should have this torch for the target, by the table alone."""
    facts = load_facts("sources")["torch_index"]
    for variant in variants_for(target) if target.gpus else ():
        first, last = map(Release.parse, facts["variants"][variant])
        floors = [
            f for since, f in facts["floors"].get(variant, ()) if Release.parse(since) <= series
        ]
        floor = Release.parse(floors[-1]) if floors else Release(0, 0)
        if first <= series <= last and all(gpu.capability >= floor for gpu in target.gpus):
            return variant
    return None
