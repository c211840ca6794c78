"""The search, on every small arrangement of culprits."""

from hypothesis import given
from hypothesis import strategies as st

from samebits.diagnosis.search import first_that_matters, smallest_sufficient


@st.composite
def arrangements(draw):
    size = draw(st.integers(1, 40))
    return list(range(size)), draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=4))


@given(arrangements(), st.integers(0, 2))
def test_finds_exactly_the_culprits_and_has_tried_holding_just_those(arrangement, guesses):
    suspects, culprits = arrangement
    tried = set()

    def suffices(held):
        tried.add(frozenset(held))
        return culprits <= set(held)

    assert smallest_sufficient(suspects, suffices, guesses) == sorted(culprits)
    assert frozenset(culprits) in tried
    assert len(tried) <= 3 + len(culprits) * 2 * len(suspects).bit_length()


def test_a_right_first_guess_takes_one_launch():
    tried = set()

    assert smallest_sufficient("abcdef", lambda held: tried.add(tuple(held)) or "a" in held, guesses=2) == [
        "a"
    ]
    assert tried == {("a",)}


def test_gives_up_when_holding_everything_does_not_help():
    assert smallest_sufficient("abc", lambda held: False, guesses=1) is None


@given(arrangements())
def test_finds_the_first_line_that_matters(arrangement):
    lines, matter = arrangement

    assert first_that_matters(lines, lambda freed: not matter & set(freed)) == min(matter)
