"""conda's, pip's and uv's settings decide where packages come from."""

import os
from pathlib import Path

import pytest

from envforge.system.settings import Settings
from support import lab
from support.registry import Index, Server


@pytest.fixture
def server(folder):
    with Server(folder) as running:
        yield running


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("channels: [URL/channel, nodefaults]", ()),
        ("channels: [channel]\nchannel_alias: URL", ()),
        ("custom_channels: {channel: URL}", ("-c", "channel")),
        ("mirrored_channels: {conda-forge: [URL/channel]}", ()),
        ("custom_multichannels: {lab: [URL/channel]}", ("-c", "lab")),
        ("default_channels: [URL/channel]", ("-c", "defaults")),
    ],
)
def test_condarc_says_where_channels_are(envforge, server, write, text, flags):
    write(".condarc", text.replace("URL", server.url))
    outcome = envforge("resolve", "python", "--cpu", *flags)
    assert outcome.code == 0, outcome.err
    assert f"url: {server.url}/channel/linux-64/python-" in Path("locks/conda-lock.yml").read_text()


def test_a_spec_that_names_channels_takes_none_from_condarc(envforge, server, write):
    write(".condarc", f"channels: [{server.url}/unasked]\nchannel_alias: {server.url}")
    Path("environment.yml").write_text("channels: [channel]\ndependencies: [channel::python]")
    assert envforge("resolve", "--cpu").code == 0
    assert not [path for path, _ in server.log if "unasked" in path]


def test_condarc_files_merge_in_condas_order(write):
    write(".conda/condarc.d/site.yml", "channels: [c]\ncustom_channels: {a: site, b: site}")
    write(".condarc", "channels: [b]\ncustom_channels: {b: user}")
    os.environ["CONDARC"] = str(write("named", "channels: [a]"))
    conda = Settings.load().site.conda
    assert conda.channels == ["a", "b", "c"]
    assert conda.custom_channels == {"a": "site", "b": "user"}


@pytest.mark.parametrize(
    ("place", "text"),
    [
        (".config/pip/pip.conf", "[global]\nindex-url = URL"),
        (".pip/pip.conf", "[install]\nindex_url = URL"),
        (".config/uv/uv.toml", "[[index]]\nurl = 'URL'\ndefault = true"),
        ("../uv.toml", "[pip]\nindex-url = 'URL'"),
        ("PIP_INDEX_URL", "URL"),
        ("UV_DEFAULT_INDEX", "site=URL"),
    ],
)
def test_the_sites_index_replaces_pypi(envforge, server, write, place, text):
    text = text.replace("URL", f"{server.url}/index")
    os.environ.update({place: text}) if place.isupper() else write(place, text)
    outcome = envforge("resolve", "--pip", "shapes", "--cpu", "-c", f"{server.url}/channel")
    assert (outcome.code, lab.chosen()["shapes"]) == (0, "2.0"), outcome.err


def test_extra_indexes_count_unless_an_index_is_named(envforge, server, tmp_path):
    Index(tmp_path / "extra").add("shapes", "3.0")
    command = ("resolve", "--pip", "shapes", "--cpu", "-c", f"{server.url}/channel", "--update")
    with Server(tmp_path / "extra") as extra:
        os.environ.update(PIP_INDEX_URL=f"{server.url}/index", PIP_EXTRA_INDEX_URL=extra.url)
        assert (envforge(*command).code, lab.chosen()["shapes"]) == (0, "3.0")
        named = envforge(*command, "--index-url", f"{server.url}/index")
        assert (named.code, lab.chosen()["shapes"]) == (0, "2.0")


@pytest.mark.parametrize(
    ("place", "text"),
    [
        (".condarc", "channels: [a"),
        (".condarc", "channels: conda-forge"),
        (".condarc", "custom_channels: [a]"),
        (".condarc", "proxy_servers: {http: [a]}"),
        (".pip/pip.conf", "index-url = https://me:hunter2@example.org"),
        (".config/uv/uv.toml", "[[index]]\nname = 'no url'"),
    ],
)
def test_a_broken_file_is_named(envforge, server, write, place, text):
    path = write(place, text)
    outcome = envforge("resolve", "--pip", "shapes", "--cpu", "-c", f"{server.url}/channel")
    assert (outcome.code, str(path) in outcome.err, "hunter2" in outcome.err) == (2, True, False)
