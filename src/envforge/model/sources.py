"""Where packages may come from: the flags, then the spec files. Nothing else is contacted."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from pathlib import Path
from typing import Literal

from envforge.errors import InputError
from envforge.model.request import Request
from envforge.system.credentials import expand_variables, redact, remember_login, remember_variables
from envforge.system.network import local_path
from envforge.system.site_settings import condarc, index_settings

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

    def index_urls(self) -> tuple[str | None, tuple[str, ...]]:
        """The main index and the extra ones. The site's settings hold unless one is named."""
        if self.index_url:
            return self.index_url, self.extra_index_urls
        site = index_settings()
        extras = _unique_urls(*self.extra_index_urls, *site.extra_index_urls)
        return site.index_url and as_url(site.index_url), extras


def parse_cutoff(text: str | None) -> datetime | None:
    """A bare date includes that whole day, in UTC, so that every machine agrees."""
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise InputError(
            f"--exclude-newer {text} is not a date.",
            "Write it as 2026-01-31 or 2026-01-31T12:00:00Z.",
        ) from error
    if len(text) <= len("2026-01-31"):
        moment = datetime.combine(moment, time(23, 59, 59))
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def as_url(location: str) -> str:
    path = local_path(location)
    if not path:
        remember_login(location)
    return path.expanduser().absolute().as_uri() if path else location


def _as_channel(channel: str) -> str:
    is_path = channel.startswith(("/", "./", "../", "~")) or (
        (Path(channel) / "noarch").is_dir() and "://" not in channel
    )
    return Path(channel).expanduser().resolve().as_uri() if is_path else channel.rstrip("/")


def combine(flags: Sources, request: Request) -> tuple[Sources, Request, list[str]]:
    """The sources to use, the request without the channels it may not use, and warnings."""
    if flags.override_channels and not flags.channels:
        raise InputError("--override-channels leaves no channel.", "Name one with -c CHANNEL.")
    remember_variables(request.expanded)
    channels = list(flags.channels)
    warnings = []
    if not flags.override_channels:
        channels = [*channels, *request.channels]
        channels = channels or list(condarc().get("channels") or [DEFAULT_CHANNEL])
        channels += [spec.channel for spec in request.conda if spec.channel]
    allowed = tuple(dict.fromkeys(map(_as_channel, channels)))
    for channel in allowed:
        remember_login(expand_variables(channel))
    conda = []
    for spec in request.conda:
        if spec.channel and _as_channel(spec.channel) not in allowed:
            warnings.append(
                f"{spec.origin}: {spec.name} is not taken from {redact(spec.channel)}, "
                "because of --override-channels."
            )
            spec = replace(spec, channel=None, text=spec.text.rpartition("::")[2])
        conda.append(spec)

    files = Request() if flags.override_indexes else request
    index_url = flags.index_url or files.index_url
    sources = replace(
        flags,
        channels=allowed,
        index_url=as_url(index_url) if index_url else None,
        extra_index_urls=_unique_urls(*flags.extra_index_urls, *files.extra_index_urls),
        find_links=_unique_urls(*flags.find_links, *files.find_links),
        no_index=flags.no_index or (files.no_index and not flags.index_url),
    )
    return sources, replace(request, conda=tuple(conda)), warnings


def _unique_urls(*locations: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(as_url, locations)))
