"""PyTorch's per-CUDA wheel indexes and PyG's pages: where they are, and what they list."""

from collections.abc import Iterable

from envforge.model.addresses import addresses
from envforge.model.package import Package, version_key
from envforge.model.toolkits import Toolkit
from envforge.sources.indexes import PipIndexes
from envforge.system.threads import in_parallel

CPU_VARIANT = "cpu"


def variant_of(wheel: Package) -> str:
    """`cu126` for 2.9.0+cu126; empty for PyPI's own wheels."""
    return wheel.version.partition("+")[2]


def torch_index_files(indexes: PipIndexes, name: str, variants: Iterable[str]) -> list[Package]:
    """In the order of `variants`. An index also mirrors PyPI's wheels, which are left out."""
    pages = {variant: f"{torch_page(indexes, variant)}/{name}/" for variant in variants}
    listed = zip(pages, in_parallel(indexes.page, pages.values(), workers=4), strict=True)
    return [file for variant, files in listed for file in files if variant_of(file) == variant]


def torch_page(indexes: PipIndexes, variant: str) -> str:
    named = indexes.sources.torch_index_url or indexes.settings.torch_index_url
    return f"{(named or addresses().torch_index.url).rstrip('/')}/{variant}"


def pyg_page(indexes: PipIndexes, version: str, toolkit: Toolkit | None) -> str | None:
    """The page of extensions for a torch, if there is one. A CPU build has no `toolkit`."""
    named = indexes.sources.pyg_index_url or indexes.settings.pyg_index_url
    address, torch = (named or addresses().pyg_index_url).rstrip("/"), version_key(version)
    variant = f"cu{toolkit.major}{toolkit.minor}" if toolkit else CPU_VARIANT
    releases = (torch.base_version, f"{torch.major}.{torch.minor}.0")
    pages = (f"{address}/torch-{release}%2B{variant}.html" for release in releases)
    return next(filter(indexes.page, pages), None)
