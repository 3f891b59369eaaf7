"""Folds that keep each recordist or source together."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from station.errors import StationError

Item = TypeVar("Item")


def group_folds(groups: Sequence[str], truth: NDArray[np.bool_], count: int, seed: int = 0) -> NDArray[np.intp]:
    """A fold for each item, given its group and its labels [items, labels].

    Of many random deals of whole groups, this is the one that leaves the fewest folds without some label and then
    spreads each label's items most evenly. Groups without labels level the folds' numbers of unlabelled items.
    """
    names, group = np.unique(groups, return_inverse=True)
    if len(names) < count:
        raise StationError(f"{count} folds need {count} groups (recordists or sites), and there are {len(names)}.")
    held = np.zeros((len(names), truth.shape[1]))
    np.add.at(held, group, truth)
    labelled = np.flatnonzero(held.any(axis=1))
    shares = held[labelled] / np.maximum(held.sum(axis=0), 1)
    rng = np.random.default_rng(seed)

    def deal() -> tuple[int, float, NDArray[np.intp]]:
        loads, dealt = np.zeros((count, truth.shape[1])), np.zeros(len(labelled), np.intp)
        for index in rng.permutation(len(labelled)):
            dealt[index] = np.argmin(loads @ shares[index] + 1e-6 * loads.sum(axis=1))
            loads[dealt[index]] += shares[index]
        return int((loads == 0).sum()), float(loads.std(axis=0).sum()), dealt

    folds = np.full(len(names), -1)
    deals = max(1, 10_000 // max(len(labelled), 50))
    folds[labelled] = min((deal() for _ in range(deals)), key=lambda dealt: dealt[:2])[2]
    sizes, loads = np.bincount(group), np.bincount(folds[labelled], minlength=count) * 1e-6
    for index in sorted(np.flatnonzero(folds < 0), key=lambda index: -sizes[index]):
        folds[index] = np.argmin(loads)
        loads[folds[index]] += sizes[index]
    return folds[group]


def take_turns(items: Sequence[Item], group: Callable[[Item], str], most: int, rng: np.random.Generator) -> list[Item]:
    """A random choice, to which every group gives its first item before any gives its second."""
    turns, given = {}, Counter[str]()
    for index in rng.permutation(len(items)):
        turns[index] = given[group(items[index])]
        given[group(items[index])] += 1
    return [items[index] for index in sorted(turns, key=turns.__getitem__)[:most]]
