"""HTTP for everything that rattler and uv do not fetch themselves."""

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from envforge.errors import OutsideError
from envforge.system.credentials import (
    expand_variables,
    login_for,
    redact,
    remember_login,
    remember_variables,
    restore_secrets,
    with_token,
)
from envforge.system.site_settings import (
    export_network_settings,
    remember_site_logins,
    stored_login,
    trusted_certificates,
)

if TYPE_CHECKING:
    import requests

__all__ = [
    "Unavailable",
    "Unreachable",
    "denied",
    "expand_variables",
    "get",
    "local_path",
    "redact",
    "remember_login",
    "remember_variables",
    "retries",
    "timeout_seconds",
    "unreachable",
]

TIMEOUT_SECONDS = 60
RETRIES = 3
_LONGEST_RETRY_AFTER = 20


class Unreachable(OutsideError):
    """A server gave no usable answer; trying again later may work."""


class Unavailable(OutsideError):
    """A file is missing or forbidden."""

    def __init__(self, message: str, *hints: str, status: int | None = None) -> None:
        super().__init__(message, *hints)
        self.status = status


def local_path(location: str) -> Path | None:
    if location.startswith("file:"):
        return Path(unquote(urlsplit(location).path))
    return None if "://" in location else Path(location)


def timeout_seconds() -> int:
    return _number("ENVFORGE_HTTP_TIMEOUT", TIMEOUT_SECONDS) or TIMEOUT_SECONDS


def retries() -> int:
    return _number("ENVFORGE_HTTP_RETRIES", RETRIES)


def _number(variable: str, default: int) -> int:
    setting = os.environ.get(variable, "")
    return int(setting) if setting.isdecimal() else default


@cache
def _session(total_retries: int) -> "requests.Session":
    import requests
    from requests.adapters import HTTPAdapter, Retry

    class BoundedRetry(Retry):
        def parse_retry_after(self, retry_after: str) -> float:
            return min(int(retry_after) if retry_after.isdecimal() else 0, _LONGEST_RETRY_AFTER)

    retry = BoundedRetry(
        total=total_retries,
        backoff_factor=0.3,
        status_forcelist=(429, 500, 502, 503, 504),
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers["User-Agent"] = "envforge"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=16))
    return session


def get(url: str, headers: dict[str, str], *, stream: bool = True) -> "requests.Response":
    import requests

    export_network_settings()
    address, authorization, login = _with_credentials(url)
    try:
        response = _session(retries()).get(
            address,
            headers={**authorization, **headers},
            auth=login,
            stream=stream,
            timeout=timeout_seconds(),
            verify=trusted_certificates() or True,
        )
    except requests.RequestException as error:
        raise unreachable(url, _cause(error)) from error
    if response.ok:
        return response
    response.close()
    status = response.status_code
    if status == 401:
        raise denied(url, status)
    if status >= 500 or status in (407, 408, 429):
        raise unreachable(url, f"HTTP {status}")
    raise Unavailable(
        f"{redact(url)} answered HTTP {status}.",
        "Check the address and your credentials.",
        status=status,
    )


def _cause(error: Exception) -> str:
    """requests buries the cause in the text of three wrapped errors."""
    causes = {
        "CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted",
        "ProxyError": "the proxy failed",
        "timed out": f"no answer in {timeout_seconds()} s",
        "Connection refused": "connection refused",
        "NameResolutionError": "its name is not known",
        "IncompleteRead": "the answer was cut off",
    }
    return next(
        (said for sign, said in causes.items() if sign in repr(error)), type(error).__name__
    )


def _with_credentials(url: str) -> tuple[str, dict[str, str], tuple[str, str] | None]:
    """With none of these, requests falls back on netrc."""
    remember_site_logins()
    url = with_token(restore_secrets(url))
    parts = urlsplit(url)
    if login := login_for(url):
        return url, {}, login
    stored = stored_login(parts.hostname or "")
    if basic := stored.get("BasicHTTP"):
        return url, {}, (basic["username"], basic["password"])
    if token := stored.get("BearerToken"):
        return url, {"Authorization": f"Bearer {token}"}, None
    if (token := stored.get("CondaToken")) and not parts.path.startswith("/t/"):
        url = parts._replace(path=f"/t/{token}{parts.path}").geturl()
    return url, {}, None


def denied(url: str, status: int) -> Unreachable:
    return Unreachable(
        f"Cannot read {redact(url)}: it answered HTTP {status}.",
        "Check your credentials: in the URL, in ~/.netrc or in the site's conda or pip settings.",
    )


def unreachable(url: str, cause: str) -> Unreachable:
    return Unreachable(
        f"Cannot reach {redact(url)} ({redact(cause)}).",
        "Check the address, your network, proxy and CA bundle; "
        "or pass --offline to use only the cache.",
    )
