"""rattler, uv and requests each have an HTTP stack; every test goes through all three."""

import os

import pytest

from envforge.system import site_settings
from envforge.system.settings import Settings
from support import lab
from support.registry import Server


@pytest.fixture
def secure(folder, certificates):
    with Server(folder, tls=(certificates / "server.pem", certificates / "server.key")) as server:
        yield server


def configure(write, place, text):
    os.environ.update({place: text}) if "." not in place else write(place, text)


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("SSL_CERT_FILE", "{}/ca.pem"),
        ("SSL_CERT_DIR", "{}/trusted"),
        ("REQUESTS_CA_BUNDLE", "{}/ca.pem"),
        (".condarc", "ssl_verify: {}/ca.pem"),
        (".pip/pip.conf", "[global]\ncert = {}/ca.pem"),
    ],
)
def test_a_sites_ca_is_trusted(locks_and_checks, secure, certificates, write, place, text):
    configure(write, place, text.format(certificates))
    locks_and_checks(*lab.flags(secure.url))


def test_two_bundles_are_both_trusted(locks_and_checks, secure, certificates, write):
    os.environ["SSL_CERT_FILE"] = str(certificates / "other.pem")
    write(".condarc", f"ssl_verify: {certificates}/ca.pem")
    locks_and_checks(*lab.flags(secure.url))


def test_measuring_trusts_a_ca_that_the_system_has(secure, certificates, monkeypatch):
    monkeypatch.setattr(site_settings, "_SYSTEM_BUNDLES", ("absent", certificates / "ca.pem"))
    assert "fast_ops" in Settings.load().http.get(f"{secure.url}/index/").text


def test_an_unknown_ca_is_exit_3_even_with_ssl_verify_off(envforge, secure, folder, write):
    write(".condarc", "ssl_verify: false")
    local = ("resolve", "--pip", "shapes", "--cpu", "-c", folder / "channel")
    for command in (
        ("resolve", "python", "--cpu", *lab.flags(secure.url)),
        (*local, "--index-url", f"{secure.url}/index"),
        ("matrix", "measure", f"{secure.url}/a.whl"),
    ):
        outcome = envforge(*command)
        assert (outcome.code, "certificate" in outcome.err) == (3, True), outcome.err
    assert secure.log == []


@pytest.mark.parametrize(
    ("scheme", "place", "text"),
    [
        ("http", "http_proxy", "{}"),
        ("https", "HTTPS_PROXY", "{}"),
        ("https", ".condarc", "proxy_servers:\n  https: {}"),
        ("http", ".pip/pip.conf", "[global]\nproxy = {}"),
    ],
)
def test_a_proxy_with_a_login(
    locks_and_checks, folder, certificates, proxy, write, scheme, place, text
):
    del os.environ["https_proxy"], os.environ["no_proxy"]
    os.environ["SSL_CERT_FILE"] = str(certificates / "ca.pem")
    tls = (certificates / "server.pem", certificates / "server.key") if scheme == "https" else None
    with Server(folder, tls=tls) as server, lab.closed_port() as firewalled:
        configure(write, place, text.format(f"http://me:hunter2@{proxy(server, 'me:hunter2')}"))
        seen = locks_and_checks(*lab.flags(f"{scheme}://127.0.0.1:{firewalled}"))
    assert "hunter2" not in seen


def test_a_proxy_that_refuses_is_exit_3(envforge, folder, proxy):
    del os.environ["no_proxy"]
    with Server(folder) as server:
        os.environ["http_proxy"] = f"http://me:hunter2@{proxy(server, 'me:other')}"
        local = ("resolve", "--pip", "shapes", "--cpu", "-c", folder / "channel")
        for command in (
            ("resolve", "python", "--cpu", *lab.flags(server.url)),
            (*local, "--index-url", f"{server.url}/index"),
            ("matrix", "measure", f"{server.url}/a.whl"),
        ):
            outcome = envforge(*command, "--debug")
            assert (outcome.code, "407" in outcome.err) == (3, True), outcome.err
            assert "hunter2" not in outcome.err


def test_no_proxy_goes_round_the_proxy_of_condarc(locks_and_checks, folder, write):
    with Server(folder) as server, lab.closed_port() as port:
        write(".condarc", f"proxy_servers:\n  http: http://127.0.0.1:{port}")
        locks_and_checks(*lab.flags(server.url))
