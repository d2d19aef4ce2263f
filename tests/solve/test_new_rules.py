"""The search mends a kind of violation that it has never heard of."""

import pytest

from envforge.compat import evaluate
from envforge.compat.violations import Need, Violation
from envforge.model.package import in_range
from envforge.report import violations


class NeedsShim(Violation, frozen=True):
    pass


def shim_present(case):
    for toy in case.environment.copies_of("toy"):
        if in_range(toy.version, ">=1") and not case.environment.has("shim"):
            yield NeedsShim(package=toy, need=Need("shim", "", install=True))


@pytest.fixture(autouse=True)
def _toy_rule(monkeypatch):
    words = violations._violation
    monkeypatch.setattr(evaluate, "RULES", (*evaluate.RULES, shim_present))
    monkeypatch.setattr(
        violations,
        "_violation",
        lambda v: "toy lacks its shim" if type(v) is NeedsShim else words(v),
    )


@pytest.mark.parametrize("side", ["pip", "conda"])
def test_a_missing_project_is_added_from_either_ecosystem(world, side):
    world.index.add("toy", "1.0")
    (world.index if side == "pip" else world.channel).add("shim", "1.0")
    assert world.locked("--pip", "toy", "--cpu")["shim"].manager == side


def test_every_release_with_the_error_is_excluded_at_once(world):
    for minor in range(70):
        world.channel.add("toy", f"1.{minor}")
    world.channel.add("toy", "0.9")
    assert world.versions("toy", "--cpu") == {"toy": "0.9"}


def test_the_refusal_has_the_rules_sentence_and_names_what_is_missing(world):
    world.channel.add("toy", "1.0")
    outcome = world.resolve("toy", "--cpu")
    assert outcome.code == 1
    assert "toy lacks its shim.\n  -> Add a channel or index that has shim." in outcome.err
