"""The public channels and wheel indexes that envforge knows by name: data/sources.toml."""

from functools import cache

from envforge.data import Facts, read_facts
from envforge.model.release import Capability, Release


class TorchIndex(Facts, frozen=True):
    url: str
    variants: dict[str, tuple[Release, Release]]
    floors: dict[str, tuple[tuple[Release, Capability], ...]]


class Addresses(Facts, frozen=True):
    channel_groups: dict[str, tuple[str, ...]]
    torch_index: TorchIndex
    pyg_index_url: str
    mpi_external_channel: str


@cache
def addresses() -> Addresses:
    return read_facts("sources", Addresses)
