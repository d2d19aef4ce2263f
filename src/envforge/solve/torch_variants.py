"""Which of PyTorch's per-CUDA indexes suit a target."""

from envforge.matrix import verdict as rules
from envforge.model.addresses import addresses
from envforge.model.release import Capability, Release
from envforge.model.target import Target
from envforge.model.toolkits import Toolkit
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


def likely_variant(target: Target, series: Release) -> str | None:
    """The index that should have this torch for the target, by the table alone."""
    facts = addresses().torch_index
    for variant in variants_for(target) if target.gpus else ():
        first, last = facts.variants[variant]
        floors = [floor for since, floor in facts.floors.get(variant, ()) if since <= series]
        floor = floors[-1] if floors else Capability(0, 0)
        if first <= series <= last and all(gpu.capability >= floor for gpu in target.gpus):
            return variant
    return None
