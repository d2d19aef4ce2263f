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

from envforge.system.settings import Settings


def client_for(channel_urls: Sequence[str], settings: Settings) -> Client:
    """Credentials are added on the way out: rattler writes a channel's URL into its cache."""
    settings.export_network()
    # rattler's limit is on a whole request, and a channel's package list is large.
    timeout = 5 * settings.timeout_seconds
    login_for, with_token = settings.logins.login_for, settings.logins.with_token
    logins = {urlsplit(url): login for url in channel_urls if (login := login_for(f"{url}/"))}
    folders = (f"{url}/" for url in channel_urls)
    tokens = {url: [with_token(url)] for url in folders if with_token(url) != url}
    if not (logins or tokens):
        return Client.default_client(max_retries=settings.retries, timeout=timeout)

    def headers(host: str, path: str) -> dict[str, str] | None:
        for channel in sorted(logins, key=lambda channel: -len(channel.path)):
            if host.strip("[]") == channel.hostname and path.startswith(f"{channel.path}/"):
                encoded = b64encode(":".join(logins[channel]).encode()).decode()
                return {"Authorization": f"Basic {encoded}"}
        return None

    return Client(
        [
            RetryMiddleware(settings.retries),
            AddHeadersMiddleware(headers),
            MirrorMiddleware(tokens),
            AuthenticationMiddleware(),
            OciMiddleware(),
            GCSMiddleware(),
            S3Middleware(),
        ],
        timeout=timeout,
    )
