from hypothesis import given
from hypothesis import strategies as st

from envforge.report.causes import WORDS
from envforge.solve.causes import Why
from envforge.solve.whatif.relaxations import Trials, Waive

CHECKS = [Waive(str(number)) for number in range(12)]


class AnyOf(Trials):
    """A problem that solves once every relaxation of any one of some sets is made."""

    def __init__(self, ways):
        self.ways = ways

    def solve(self, *relaxations):
        return any(way <= set(relaxations) for way in self.ways)


@given(st.lists(st.sets(st.sampled_from(CHECKS), max_size=5), min_size=1, max_size=4))
def test_what_is_left_solves_and_none_of_it_can_go(ways):
    trials = AnyOf(ways)
    kept = trials.minimise(CHECKS)
    assert trials.solve(*kept)
    assert not any(trials.solve(*(set(kept) - {one})) for one in kept)


def test_of_two_that_would_do_the_later_stays():
    assert AnyOf([{CHECKS[2]}, {CHECKS[9]}]).minimise(CHECKS) == [CHECKS[9]]


def test_every_cause_has_words():
    assert WORDS.keys() == set(Why)
