"""Which of PyTorch's per-CUDA indexes suit a target."""

from envforge.compat import cuda as rules
from envforge.model.addresses import addresses
from envforge.model.package import version_key
from envforge.model.release import Capability, Release
from envforge.model.target import Target
from envforge.model.toolkits import Toolkit
from envforge.solve.causes import Cause, Why
from envforge.sources.torch_index import CPU_VARIANT


def _toolkit(variant: str) -> Toolkit:
    return Toolkit(int(variant[2:-1]), int(variant[-1]))


def variants_for(target: Target, *, strict_driver: bool = False) -> list[str]:
    """Best first: the newest that the driver fully supports, then the oldest of the newer ones."""
    if target.cuda is None:
        return [CPU_VARIANT]
    cuda, driver = target.cuda, rules.Driver(target.cuda, target.driver, strict_driver)
    usable = [
        variant
        for variant in sorted(addresses().torch_index.variants, key=_toolkit)
        if not rules.driver_fault(_toolkit(variant), driver)
        and not any(_excludes(_toolkit(variant), gpu.capability) for gpu in target.gpus)
    ]
    supported = [variant for variant in usable if _toolkit(variant).oldest <= cuda]
    return [*reversed(supported), *usable[len(supported) :]]


def _excludes(toolkit: Toolkit, gpu: Capability) -> bool:
    return rules.gpu_fault(toolkit, gpu) is not None or rules.predates(toolkit, gpu)


def index_hint(target: Target, torch_version: str) -> Cause | None:
    """The index that should have this torch for the target, by the table alone."""
    facts, version = addresses().torch_index, version_key(torch_version)
    series = Release(version.major, version.minor)
    for variant in variants_for(target) if target.gpus else ():
        first, last = facts.variants[variant]
        floors = [floor for since, floor in facts.floors.get(variant, ()) if since <= series]
        floor = floors[-1] if floors else Capability(0, 0)
        if first <= series <= last and all(gpu.capability >= floor for gpu in target.gpus):
            return Cause(Why.TORCH_INDEX, variant, series)
    return None
