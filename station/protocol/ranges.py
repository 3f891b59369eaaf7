"""Sets of sequence numbers, as sorted lists of [first, last] that neither touch nor overlap."""

from bisect import bisect_left, bisect_right
from operator import itemgetter

Ranges = list[list[int]]

_FIRST, _LAST = itemgetter(0), itemgetter(1)


def include(ranges: Ranges, first: int, last: int) -> bool:
    """Add first..last in place, and say whether any of it is new."""
    if first > last:
        return False
    low, high = bisect_left(ranges, first - 1, key=_LAST), bisect_right(ranges, last + 1, key=_FIRST)
    if low < high:
        if ranges[low][0] <= first and last <= ranges[low][1]:
            return False
        first, last = min(first, ranges[low][0]), max(last, ranges[high - 1][1])
    ranges[low:high] = [[first, last]]
    return True


def without(ranges: Ranges, *others: Ranges) -> Ranges:
    """What is in `ranges` and in none of the others."""
    cuts = sorted((cut for other in others for cut in other), reverse=True)
    left = []
    start = 0
    for first, last in ranges:
        start = max(start, first)
        while cuts and cuts[-1][0] <= last:
            cut_first, cut_last = cuts.pop()
            if start < cut_first:
                left.append([start, cut_first - 1])
            start = max(start, cut_last + 1)
        if start <= last:
            left.append([start, last])
    return left


def within(ranges: Ranges, low: int, high: int) -> Ranges:
    return [[max(first, low), min(last, high)] for first, last in ranges if max(first, low) <= min(last, high)]


def size(ranges: Ranges) -> int:
    return sum(last - first + 1 for first, last in ranges)
