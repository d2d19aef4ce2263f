"""rattler's HTTP client. Part of the conda adapter."""

from base64 import b64encode
from collections.abc import Sequence
from urllib.parse import urlsplit

from rattler import Client
from rattler.networking.middleware import (
    AddHeadersMiddleware,
    AuthenticationMiddleware,
    GCSMiddleware,
    MirrorMiddleware,
    OciMiddleware,
    RetryMiddleware,
    S3Middleware,
)

from envforge.system import network
from envforge.system.credentials import login_for, with_token


def client_for(channel_urls: Sequence[str]) -> Client:
    """Credentials are added on the way out: rattler writes a channel's URL into its cache."""
    # rattler's limit is on a whole request, and a channel's package list is large.
    timeout = 5 * network.timeout_seconds()
    logins = {urlsplit(url): login for url in channel_urls if (login := login_for(f"{url}/"))}
    folders = (f"{url}/" for url in channel_urls)
    tokens = {url: [with_token(url)] for url in folders if with_token(url) != url}
    if not (logins or tokens):
        return Client.default_client(max_retries=network.retries(), timeout=timeout)

    def headers(host: str, path: str) -> dict[str, str] | None:
        for channel in sorted(logins, key=lambda channel: -len(channel.path)):
            if host.strip("[]") == channel.hostname and path.startswith(f"{channel.path}/"):
                encoded = b64encode(":".join(logins[channel]).encode()).decode()
                return {"Authorization": f"Basic {encoded}"}
        return None

    return Client(
        [
            RetryMiddleware(network.retries()),
            AddHeadersMiddleware(headers),
            MirrorMiddleware(tokens),
            AuthenticationMiddleware(),
            OciMiddleware(),
            GCSMiddleware(),
            S3Middleware(),
        ],
        timeout=timeout,
    )
