"""The catalogue of cards and compute capabilities in data/gpus.toml."""

from dataclasses import dataclass
from functools import cache

from envforge.data import load_facts
from envforge.model.release import Capability, Release
from envforge.model.target import Gpu


@dataclass(frozen=True)
class Chip:
    """What all cards of one compute capability share."""

    generation: str
    first_cuda: Release  # the level of the first driver for it
    last_cuda: Release | None  # the level of the last one; None while it is supported
    tegra: bool


@dataclass(frozen=True)
class Card:
    gpu: Gpu
    required_words: frozenset[str]
    allowed_words: frozenset[str]
    arm: bool


@cache
def chips() -> dict[Capability, Chip]:
    return {
        Capability.parse(capability): Chip(
            row["generation"],
            Release.parse(row["first_cuda"]),
            Release.parse(row["last_cuda"]) if "last_cuda" in row else None,
            row.get("tegra", False),
        )
        for capability, row in load_facts("gpus")["capabilities"].items()
    }


@cache
def cards() -> tuple[Card, ...]:
    """Every known card, oldest capability first."""
    found = []
    for line in load_facts("gpus")["lines"]:
        optional = frozenset(line["optional"])
        for number, names in line["cards"].items():
            capability = Capability.parse(number)
            extra = optional | {chips()[capability].generation.lower()}
            for name in names:
                words = frozenset(name.lower().split())
                gpu = Gpu(name, capability)
                found.append(Card(gpu, words - optional, words | extra, line.get("arm", False)))
    return tuple(sorted(found, key=lambda card: card.gpu.capability))


def chip_of(capability: Capability) -> Chip:
    """The facts of a capability; one that the catalogue lacks takes its predecessor's."""
    if capability in chips():
        return chips()[capability]
    earlier = [known for known, chip in chips().items() if known < capability and not chip.tegra]
    return chips()[max(earlier, default=min(chips()))]


def needs_arm_host(gpu: Gpu) -> bool:
    return chip_of(gpu.capability).tegra or any(card.arm for card in cards() if card.gpu == gpu)
