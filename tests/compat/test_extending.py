"""A new rule needs its module, `RULES` and a sentence; a new framework needs only its record."""

import json
from pathlib import Path

import pytest

from envforge.compat import evaluate
from envforge.compat.violations import Caution, Need, Note, Violation
from envforge.report import violations
from support.registry import Channel, Index, kernels

H100 = ("--gpu", "h100", "--cuda", "12.8")


@pytest.fixture
def toy_rule(monkeypatch):
    def install(base, need=None):
        class Cursed(base, frozen=True):
            pass

        def rule(case):
            return (Cursed(package=p, need=need) for p in case.packages if p.name == "toy")

        words = violations._violation
        monkeypatch.setattr(evaluate, "RULES", (*evaluate.RULES, rule))
        monkeypatch.setattr(
            violations, "_violation", lambda v: "toy is cursed" if type(v) is Cursed else words(v)
        )

    return install


@pytest.fixture
def index(tmp_path):
    return Index(tmp_path / "index")


@pytest.fixture
def check(envforge, index):
    def run(*pins, target=H100):
        Path("pins.txt").write_text("\n".join(pins))
        flags = ("--python", "3.11", "--index-url", index.url, "--json")
        return envforge("check", "pins.txt", *target, *flags)

    return run


@pytest.fixture
def doctor(envforge):
    Path("env/conda-meta").mkdir(parents=True)
    Path("env/conda-meta/toy-1.0-0.json").write_text(json.dumps({"name": "toy", "version": "1.0"}))
    return lambda: envforge("doctor", "-p", "env", *H100, "--json")


@pytest.mark.parametrize("need", [None, Need("charm", ">=1", install=True)])
def test_a_new_error_fails_check_and_doctor(toy_rule, index, check, doctor, need):
    index.add("toy", "1.0")
    toy_rule(Violation, need)
    for target in (H100, ["--cpu"]):
        checked = check("toy==1.0", target=target)
        assert (checked.code, checked.json["problems"]) == (1, ["toy is cursed"])
    (finding,) = doctor().json["findings"]
    assert (finding["code"], finding["cause"]) == ("incompatible-package", "toy is cursed.")


@pytest.mark.parametrize(("base", "key"), [(Caution, "warnings"), (Note, "notes")])
def test_a_new_warning_or_note_is_shown(toy_rule, index, check, doctor, base, key):
    index.add("toy", "1.0")
    toy_rule(base)
    checked, examined = check("toy==1.0"), doctor()
    assert (checked.code, checked.json[key]) == (0, ["toy is cursed."])
    assert (examined.code, examined.json["notes"]) == (0, ["toy is cursed."])


@pytest.fixture
def flint(data_dir, index):
    with (data_dir / "frameworks.toml").open("a") as file:
        file.write("\n[flint]\npackages = ['flint']\nlibraries = 'libflint[.]so'\n")
    index.add("flint", "1.0", files={"flint/libflint.so": kernels("")})
    for version in ("2.0", "3.0"):
        index.add("flint", version, files={"flint/libflint.so": kernels("sm_90")})
    index.add("sparks", "1.0", ["flint==2.0"], files={"s/_C.so": kernels("sm_90", b"libflint.so")})


def test_a_cpu_build_of_a_new_framework_fails(flint, check):
    (row,) = check("flint==1.0").json["results"]
    assert (row["verdict"], row["reason"]) == ("fails", "a CPU build, with no CUDA code")


def test_an_extension_must_fit_a_new_framework(flint, check):
    assert check("flint==2.0", "sparks==1.0").code == 0
    assert check("flint==3.0", "sparks==1.0").json["problems"] == [
        "sparks 1.0 was built against flint 2.0, and cannot load into flint 3.0"
    ]


def test_two_copies_of_a_new_framework_fail(flint, index, envforge, tmp_path):
    files = {"lib/libflint.so": kernels("sm_90")}
    channel = Channel(tmp_path / "channel")
    channel.add("flint", "2.0", "0", ["__cuda"], files=files)
    Path("env.yml").write_text("dependencies: [flint=2.0=0, pip: [flint==3.0]]\n")
    flags = ("-c", channel.url, "--override-channels", "--index-url", index.url, "--json")
    checked = envforge("check", "env.yml", *H100, *flags)
    assert checked.code == 1
    assert checked.json["problems"][0].startswith("there are two flints")
