"""Logins reach the server, and nothing that envforge writes or prints."""

import base64
import json
import os
import shutil
from pathlib import Path

import pytest

from envforge.build.toolchain import toolchain_facts
from envforge.system.credentials import Logins, mask, redact
from support import lab
from support.registry import Fault, Server
from support.world import MID, OLD, World

PASSWORD, IN_URL = "hunter2/@:x", "hunter2%2F%40%3Ax"
BASIC = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()


@pytest.fixture
def server(folder):
    with Server(folder, authorization=BASIC) as running:
        yield running


def with_login(server, password=IN_URL):
    return server.url.replace("://", f"://me:{password}@")


def test_in_flags(locks_and_checks, server):
    flags = lab.flags(with_login(server))
    assert "hunter2" not in locks_and_checks(*flags, check=flags)


def test_in_netrc(locks_and_checks, server, write):
    write(".netrc", f"machine 127.0.0.1 login me password {PASSWORD}\n")
    assert "hunter2" not in locks_and_checks(*lab.flags(server.url))


def test_in_condarc_and_pip_conf(locks_and_checks, server, write):
    os.environ["SITE_PASSWORD"] = IN_URL
    write(".condarc", f"channel_alias: {with_login(server, '$SITE_PASSWORD')}")
    write(".pip/pip.conf", f"[global]\nindex-url = {with_login(server)}/index")
    assert "hunter2" not in locks_and_checks("-c", "channel")


def test_in_uvs_variables_for_a_named_index(locks_and_checks, server, folder, write):
    write("../uv.toml", f"[[index]]\nname = 'my-lab'\nurl = '{server.url}/index'\ndefault = true")
    os.environ.update(UV_INDEX_MY_LAB_USERNAME="me", UV_INDEX_MY_LAB_PASSWORD=PASSWORD)
    assert "hunter2" not in locks_and_checks("-c", folder / "channel")


def test_a_conda_token_in_the_url(locks_and_checks, folder):
    with Server(folder, token="hunter2") as server:
        channel = ("-c", f"{server.url}/t/hunter2/channel")
        spec = (f"{channel[1]}::python", *lab.SPEC)
        seen = locks_and_checks(*channel, "--index-url", folder / "index", check=channel, spec=spec)
    assert "hunter2" not in seen


@pytest.mark.parametrize(
    ("entry", "asks"),
    [
        ({"BearerToken": "hunter2"}, {"authorization": "Bearer hunter2"}),
        ({"CondaToken": "hunter2"}, {"token": "hunter2"}),
        ({"BasicHTTP": {"username": "me", "password": PASSWORD}}, {"authorization": BASIC}),
    ],
)
def test_in_rattlers_file(locks_and_checks, folder, write, entry, asks):
    os.environ["RATTLER_AUTH_FILE"] = str(write("auth.json", json.dumps({"127.0.0.1": entry})))
    with Server(folder, **asks) as server:
        seen = locks_and_checks("-c", f"{server.url}/channel", "--index-url", folder / "index")
    assert "hunter2" not in seen


def test_a_variable_in_a_path_stays_a_name(envforge, locks_and_checks, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "served" / "hunter2")
    os.environ["LAB_TOKEN"] = "hunter2"
    with Server(tmp_path / "served") as server:
        base = f"{server.url}/${{LAB_TOKEN}}"
        Path("spec.yml").write_text(
            f"channels:\n- {base}/channel\ndependencies:\n- pytorch\n- py-shapes\n"
            f"- pip\n- pip:\n  - -i {base}/index\n  - fast-ops\n"
        )
        flags = ("-f", "spec.yml")
        assert envforge("resolve", *flags, *lab.H100).code == 0
        assert lab.chosen() == lab.RIGHT
        lock = b"".join(lab.files_in("locks").values()).decode()
        assert ("hunter2" in lock, f"{base}/index/fast-ops/" in lock) == (False, True)
        lab.forget_cache()
        assert envforge("check", "locks").code == 0
    for token in ("rotated", ""):
        os.environ["LAB_TOKEN"] = token
        assert envforge("resolve", *flags, "--locked").code == 0


def test_variables_as_a_conda_token_and_in_a_query(envforge, folder):
    os.environ["LAB_TOKEN"] = "hunter2"
    with Server(folder, token="hunter2") as conda, Server(folder) as pip:
        wheel = f"{pip.url}/index/shapes/shapes-2.0-py3-none-any.whl?token=${{LAB_TOKEN}}"
        Path("environment.yml").write_text(
            f"channels:\n- {conda.url}/t/${{LAB_TOKEN}}/channel\n"
            f"dependencies:\n- pip\n- pip:\n  - --no-index\n  - shapes @ {wheel}\n"
        )
        outcome = envforge("resolve", "--cpu")
    assert outcome.code == 0, outcome.err
    lock = b"".join(lab.files_in("locks").values()).decode()
    assert ("hunter2" in lock, wheel in lock) == (False, True)


def test_install_finds_the_login_in_condarc(envforge, server, write):
    write(".condarc", f"channels: [{with_login(server)}/channel]")
    assert envforge("resolve", "py-shapes", "--cpu", "--glibc", "2.17").code == 0
    installed = envforge("install", "-p", "env")
    assert installed.code == 0, installed.err
    assert not any(b"hunter2" in data for data in lab.files_in("env").values())


def test_a_repaired_spec_and_a_build_script_hold_none(envforge, tmp_path):
    world = World(tmp_path / "served", envforge)
    world.conda_torch("2.3.0", "11.8", OLD)
    world.conda_torch("2.5.0", "12.0", MID)
    world.index.add_sdist("torch-scatter", "2.1.2", {"setup.py": "import torch"})
    world.index.add("direct", "1.0")
    for name in (
        "setuptools",
        "wheel",
        "ninja",
        "packaging",
        *toolchain_facts().conda.always,
    ):
        world.channel.add(name.split()[0].split(">")[0].split("<")[0], "75.0", subdir="noarch")
    with Server(world.folder, authorization=BASIC) as server:
        url = with_login(server)
        Path("spec.yml").write_text(
            f"channels:\n- {url}/channel\ndependencies:\n- {url}/channel::pytorch=2.3\n- pip:\n"
            f"  - -i {url}/index\n  - torch-scatter\n"
            f"  - {url}/index/direct/direct-1.0-py3-none-any.whl?token=hunter2\n"
            f"variables:\n  HF_TOKEN: hunter2\n  HUB: {url}\n  TOKENIZERS_PARALLELISM: disabled\n"
        )
        flags = ("--fix", "--toolchain", "system", "--json")
        outcome = envforge("resolve", "-f", "spec.yml", *lab.H100, *flags)
    assert outcome.code == 0, outcome.err
    files = {path.name: data.decode() for path, data in lab.files_in("locks").items()}
    assert {"environment.fixed.yml", "torch-scatter.sh"} <= files.keys()
    assert [name for name, text in files.items() if "hunter2" in text] == []
    assert "hunter2" not in outcome.out + outcome.err
    assert "as secrets: the variables HF_TOKEN, HUB." in outcome.err
    assert "TOKENIZERS_PARALLELISM" in files["environment.yml"]


@pytest.mark.parametrize(
    ("more", "fault", "code"),
    [
        ((), Fault("repodata", 500), 3),
        ((), Fault("/index/", 500), 3),
        ((), Fault("libtorch", "garble"), 3),
        ((), Fault("libtorch", 404), 0),
        (("URL/channel::absent",), None, 1),
        (("--pip", "absent @ URL/absent-1.0-py3-none-any.whl?token=hunter2"), None, 3),
        (("--pip", "URL/a b c"), None, 2),
        (("-f", "URL/environment.yml"), None, 2),
        (("--toolchain", "URL"), None, 2),
    ],
)
def test_no_error_shows_one(envforge, server, more, fault, code):
    server.faults += filter(None, [fault])
    url, shown_as = with_login(server), "markdown" if code == 1 else "json"
    arguments = (*lab.SPEC, *lab.H100, *lab.flags(url), *(a.replace("URL", url) for a in more))
    outcome = envforge("resolve", *arguments, "--debug", "--format", shown_as)
    assert outcome.code == code, outcome.err
    assert "hunter2" not in outcome.out + outcome.err
    assert not any(b"hunter2" in data for data in lab.files_in("locks").values())


def test_a_wrong_password_is_exit_3(envforge, server, folder):
    wrong = with_login(server, "hunter2")
    for flags in (lab.flags(wrong), ("-c", folder / "channel", "--index-url", f"{wrong}/index")):
        outcome = envforge("resolve", *lab.SPEC, *lab.H100, *flags)
        assert (outcome.code, "401" in outcome.err, "hunter2" in outcome.err) == (3, True, False)


def test_a_login_goes_only_to_its_own_server():
    logins = Logins({})
    logins.remember("https://a:1@example.org/one/simple")
    logins.remember("https://b:2@example.org/two/simple")
    assert logins.login_for("https://example.org/one/files/x.whl") == ("a", "1")
    assert logins.login_for("https://example.org/two/files/x.whl") == ("b", "2")
    for other in ("http://example.org", "https://example.org:8443", "https://example.org.test"):
        assert logins.login_for(f"{other}/one/files/x.whl") is None


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:hunter2@example.org/a", "https://example.org/a"),
        ("https://me:p@ss/hunter2@example.org/a", "https://example.org/a"),
        ("https://me:a/hunter2@example.org/a", "https://example.org/a"),
        ("http://me:hunter2@proxy:3128", "http://proxy:3128"),
        ("https://me:hunter2@example.org/feed@Release/a", "https://example.org/feed@Release/a"),
        ("git+https://hunter2@example.org/a@x/y", "git+https://example.org/a@x/y"),
        ("(https://example.org/t/hunter2).", "(https://example.org)."),
        ("https://example.org/api/repo/t/hunter2/a", "https://example.org/api/repo/a"),
        (f"https://example.org/any/t/{'hunter2' * 5}/a", "https://example.org/any/a"),
        ("https://example.org/a?v=1&token=hunter2#egg=a", "https://example.org/a?v=1#egg=a"),
        ("https://example.org/a?X-Amz-Signature=hunter2", "https://example.org/a"),
    ],
)
def test_what_counts_as_a_credential(url, public):
    assert redact(url) == public
    assert "hunter2" not in mask(url)
    assert redact(mask(url)) == mask(url)


@pytest.mark.parametrize(
    "url",
    [
        "git+ssh://git@example.org/a.git@main",
        "git+ssh://alice@example.org/a.git",
        "git+https://example.org:8443/a.git@x/y",
        "https://example.org/packages/source/t/torch/torch-1.0.tar.gz",
        "https://example.org/a.zip?download=1&token=${LAB_TOKEN}",
        "file:///t/channel/a@b/c",
    ],
)
def test_what_does_not(url):
    assert redact(url) == url
