"""A site's own settings: .condarc, pip's and uv's configuration, CA bundles and stored tokens."""

import configparser
import glob
import hashlib
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from envforge.errors import InputError
from envforge.system.cache import cache_dir, read_entry
from envforge.system.credentials import expand_variables, forget_credentials, remember_login
from envforge.system.files import read_text, replace_files

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CONDA_SSL_VERIFY")
# Debian, RHEL, SUSE.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)
_CONDARC_SHAPES: dict[str, tuple[type, ...]] = {
    "channels": (list, str),
    "default_channels": (list, str),
    "channel_alias": (str,),
    "ssl_verify": (str,),
    "custom_channels": (dict, str),
    "proxy_servers": (dict, str),
    "custom_multichannels": (dict, list, str),
    "mirrored_channels": (dict, list, str),
}
_CONDARC_TABLES = [key for key, shape in _CONDARC_SHAPES.items() if shape[0] is dict]


@dataclass(frozen=True)
class IndexSettings:
    index_url: str | None
    extra_index_urls: tuple[str, ...]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _existing(*paths: Path | str | None) -> Iterator[Path]:
    # os.path.isfile, unlike Path's, is False for a folder that may not be entered.
    return (Path(path) for path in paths if path and os.path.isfile(path))  # noqa: PTH113


def _condarc_files(folder: Path) -> list[Path]:
    parts = sorted(glob.glob("*.y*ml", root_dir=folder / "condarc.d"))  # noqa: PTH207 (Path's may raise)
    return [folder / ".condarc", folder / "condarc", *(folder / "condarc.d" / p for p in parts)]


def _is_valid_condarc(settings: Any) -> bool:
    def has_shape(value: Any, outer: type, *inner: type) -> bool:
        if not isinstance(value, outer):
            return not value
        items = value.values() if isinstance(value, dict) else value
        return not inner or all(has_shape(item, *inner) for item in items)  # type: ignore[attr-defined]

    return isinstance(settings, dict) and all(
        has_shape(settings.get(key), *shape) for key, shape in _CONDARC_SHAPES.items()
    )


@cache
def condarc() -> dict[str, Any]:
    """In conda's order: a later file's value wins, and its channels come first."""
    roots = [os.environ.get(name) for name in ("CONDA_ROOT", "MAMBA_ROOT_PREFIX")]
    folders = ["/etc/conda", *roots, _config_home() / "conda", Path.home() / ".conda"]
    paths = [path for folder in filter(None, folders) for path in _condarc_files(Path(folder))]
    paths += [Path.home() / ".condarc", Path.home() / ".mambarc"]
    paths += [Path(prefix, ".condarc") for prefix in [os.environ.get("CONDA_PREFIX")] if prefix]
    merged: dict[str, Any] = {}
    for path in _existing(*paths, os.environ.get("CONDARC"), os.environ.get("MAMBARC")):
        from envforge.system.yamlfile import load_plain

        settings = load_plain(read_text(path), path) or {}
        if not _is_valid_condarc(settings):
            raise InputError(f"{path} is not a valid conda configuration.", "Mend or move it.")
        channels = [*(settings.get("channels") or ()), *merged.get("channels", ())]
        tables = {
            key: {**merged.get(key, {}), **(settings.get(key) or {})} for key in _CONDARC_TABLES
        }
        merged = {**merged, **settings, **tables, "channels": channels}
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS"):
        merged["channel_alias"] = alias
    if channels_set := os.environ.get("CONDA_CHANNELS"):
        merged["channels"] = [*channels_set.split(","), *merged.get("channels", ())]
    merged["channels"] = [name for name in merged.get("channels", ()) if name != "nodefaults"]
    return merged


def channel_addresses(channel: str) -> list[str]:
    """Where this site keeps a channel; empty where it says nothing."""
    settings = condarc()
    if "://" in channel:
        return []
    group = (settings.get("custom_multichannels") or {}).get(channel)
    if group := group or (channel == "defaults" and settings.get("default_channels")):
        return [
            url for name in group for url in (name != channel and channel_addresses(name)) or [name]
        ]
    if mirrors := (settings.get("mirrored_channels") or {}).get(channel):
        return [mirrors[0]]
    base = (settings.get("custom_channels") or {}).get(channel.partition("/")[0])
    base = base or (channel != "defaults" and settings.get("channel_alias"))
    return [f"{base.rstrip('/')}/{channel}"] if base else []


@cache
def _pip_config() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE")
    system = [
        Path(folder, "pip", "pip.conf")
        for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    ]
    user = [Path.home() / ".pip" / "pip.conf", _config_home() / "pip" / "pip.conf"]
    values: dict[str, str] = {}
    for path in _existing(*system, "/etc/pip.conf", *user, named) if named != os.devnull else ():
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except configparser.Error as error:
            raise InputError(
                f"{path} is not a valid pip configuration.", "Mend or move it."
            ) from error
        for section in filter(parser.has_section, ("global", "install")):
            values.update((key.replace("_", "-"), value) for key, value in parser.items(section))
    for key in ("index-url", "extra-index-url", "cert", "proxy"):
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            values[key] = value
    return values


def _uv_indexes() -> IndexSettings:
    default, extras = None, []
    paths = ("/etc/uv/uv.toml", _config_home() / "uv" / "uv.toml", "uv.toml")
    only = os.environ.get("UV_CONFIG_FILE")
    for path in _existing(*([only] if only else () if os.environ.get("UV_NO_CONFIG") else paths)):
        try:
            document = tomllib.loads(read_text(path))
            for table in (document, document.get("pip", {})):
                default = table.get("index-url", default)
                extras += table.get("extra-index-url", ())
            for index in document.get("index", ()):
                url = _with_uv_login(index.get("name", ""), index["url"])
                if index.get("default"):
                    default = url
                elif not index.get("explicit"):
                    extras.append(url)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a valid uv configuration.", "Mend or move it."
            ) from error
    environment = os.environ.get
    named = f"{environment('UV_INDEX', '')} {environment('UV_EXTRA_INDEX_URL', '')}".split()
    default = environment("UV_DEFAULT_INDEX") or environment("UV_INDEX_URL") or default
    return IndexSettings(default and _unnamed(default), (*map(_unnamed, named), *extras))


def _unnamed(index: str) -> str:
    name, equals, url = index.partition("=")
    return _with_uv_login(name, url) if equals and "/" not in name else index


def _with_uv_login(name: str, url: str) -> str:
    """uv takes a named index's login from UV_INDEX_NAME_USERNAME and UV_INDEX_NAME_PASSWORD."""
    stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
    login = [os.environ.get(f"{stem}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if not any(login) or re.search(r"://[^/]*@", url):
        return url
    return url.replace("://", f"://{':'.join(quote(part, safe='') for part in login)}@", 1)


def index_settings() -> IndexSettings:
    """Extra indexes on local disks are left out: a lock that named them would not travel."""
    pip, uv = _pip_config(), _uv_indexes()
    extras = (*uv.extra_index_urls, *pip.get("extra-index-url", "").split())
    index_url = os.environ.get("PIP_INDEX_URL") or uv.index_url or pip.get("index-url")
    return IndexSettings(index_url, tuple(url for url in extras if url.startswith("http")))


@cache
def export_network_settings() -> None:
    """rattler, uv and requests each read the environment, so the site's settings go there."""
    proxies = condarc().get("proxy_servers") or {}
    for scheme in ("http", "https"):
        name = f"{scheme}_proxy"
        proxy = proxies.get(scheme) or _pip_config().get("proxy")
        if proxy and not (os.environ.get(name) or os.environ.get(name.upper())):
            os.environ[name] = expand_variables(proxy)
    named = [
        *map(os.environ.get, _CA_VARIABLES),
        condarc().get("ssl_verify"),
        _pip_config().get("cert"),
    ]
    paths = _existing(*(os.path.expanduser(os.path.expandvars(name)) for name in named if name))  # noqa: PTH111
    if bundles := list(dict.fromkeys(path.resolve() for path in paths)):
        os.environ["SSL_CERT_FILE"] = os.environ["REQUESTS_CA_BUNDLE"] = str(_joined(bundles))


def trusted_certificates() -> str | None:
    """What rattler and uv trust. Left alone, requests would not see a CA that a site installed."""
    folder = os.environ.get("SSL_CERT_DIR", "")
    if named := next(_existing(os.environ.get("SSL_CERT_FILE")), None):
        return str(named)
    if os.path.isdir(folder):  # noqa: PTH112
        return folder
    return next(map(str, _existing(*_SYSTEM_BUNDLES)), None)


def _joined(bundles: list[Path]) -> Path:
    if len(bundles) == 1:
        return bundles[0]
    certificates = b"\n".join(path.read_bytes() for path in bundles)
    path = cache_dir("certificates", f"{hashlib.sha256(certificates).hexdigest()[:16]}.pem")
    if not path.exists() or path.read_bytes() != certificates:
        replace_files({path: certificates})
    return path


@cache
def remember_site_logins() -> None:
    """So that a lock, which holds no login, can be checked and installed where it was made."""
    settings, indexes = condarc(), index_settings()
    tables = ("custom_channels", "custom_multichannels", "mirrored_channels")
    names = [
        *settings["channels"],
        "defaults",
        *(n for key in tables for n in settings.get(key, ())),
    ]
    urls = [url for name in names for url in channel_addresses(name) or [name]]
    for url in (settings.get("channel_alias"), indexes.index_url, *indexes.extra_index_urls, *urls):
        if url and "://" in url:
            remember_login(expand_variables(url), weak=True)


def stored_login(host: str) -> dict[str, Any]:
    """What `pixi auth login` stored for a host: a BearerToken, BasicHTTP or CondaToken entry."""
    path = os.environ.get("RATTLER_AUTH_FILE") or Path.home() / ".rattler" / "credentials.json"
    logins = read_entry(Path(path))
    logins = logins if isinstance(logins, dict) else {}
    labels = host.split(".")
    names = [host, *(f"*.{'.'.join(labels[start:])}" for start in range(len(labels)))]
    return next((dict(logins[name]) for name in names if isinstance(logins.get(name), dict)), {})


def forget_settings() -> None:
    """Read the files again at the next use."""
    for reader in (condarc, _pip_config, export_network_settings, remember_site_logins):
        reader.cache_clear()
    forget_credentials()
