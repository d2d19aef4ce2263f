"""Where packages may come from. Nothing else is contacted."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

DEFAULT_CHANNEL = "conda-forge"

ChannelPriority = Literal["strict", "flexible"]


@dataclass(frozen=True, kw_only=True)
class Sources:
    channels: tuple[str, ...] = ()
    override_channels: bool = False
    channel_priority: ChannelPriority = "strict"
    index_url: str | None = None  # None is PyPI
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    override_indexes: bool = False
    torch_index: bool = False
    exclude_newer: datetime | None = None
    offline: bool = False
    # Where a spec's own wheel pages were, once a repair has taken them over.
    torch_index_url: str | None = None
    pyg_index_url: str | None = None

    @property
    def uses_torch_index(self) -> bool:
        return self.torch_index or self.torch_index_url is not None

    @property
    def uses_pyg_index(self) -> bool:
        return self.torch_index or self.pyg_index_url is not None
