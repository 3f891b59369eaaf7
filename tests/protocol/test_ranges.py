from hypothesis import given
from hypothesis import strategies as st

from station.protocol.ranges import include, size, without

spans = st.lists(st.tuples(st.integers(1, 60), st.integers(-1, 8)).map(lambda pair: (pair[0], sum(pair))))


def numbers(ranges):
    return [number for first, last in ranges for number in range(first, last + 1)]


def build(pieces):
    ranges = []
    for first, last in pieces:
        is_new = not set(range(first, last + 1)) <= set(numbers(ranges))
        assert include(ranges, first, last) == is_new
    return ranges


@given(spans)
def test_ranges_hold_what_a_set_would_in_the_fewest_pieces(pieces):
    ranges, expected = build(pieces), set(numbers(pieces))
    assert numbers(ranges) == sorted(expected)
    assert size(ranges) == len(expected)
    assert len(ranges) == sum(number - 1 not in expected for number in expected)


@given(spans, spans, spans)
def test_without_is_the_difference_of_sets(a, b, c):
    assert numbers(without(build(a), build(b), build(c))) == sorted(set(numbers(a)) - set(numbers(b + c)))
