"""The clips of the multilabel study: real ones where species overlap in the data, synthetic mixes otherwise."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from station.features.spectrograms import RATE
from station.protocol.records import CLIP_SECONDS
from station.training.data.clips import Excerpt, as_decisions, at_level, read
from station.training.progress import progress


@dataclass(frozen=True)
class Clips:
    """`samples` is [clips, 10 s at 16 kHz]. A mix has its loudest voice's group."""

    samples: NDArray[np.float32]
    truth: NDArray[np.bool_]
    unsure: NDArray[np.bool_]
    groups: list[str]
    folds: NDArray[np.intp]
    sources: list[list[Excerpt]]


def real_clips(excerpts: Sequence[Excerpt], folds: NDArray[np.intp], labels: list[str], count: int, seed: int) -> Clips:
    """Up to `count` clips as recorded, of which background makes up at most a fifth."""
    order = np.random.default_rng(seed).permutation(len(excerpts))
    calling = [index for index in order if excerpts[index].labels]
    quiet = [index for index in order if not excerpts[index].labels][: min(count // 5, len(calling) // 4)]
    chosen = sorted(calling[: count - len(quiet)] + quiet)
    sources = [[excerpts[index]] for index in chosen]
    sound = _read(sources)
    return _clips([np.resize(sound[item], CLIP_SECONDS * RATE) for (item,) in sources], sources, folds[chosen], labels)


def mixed_clips(
    excerpts: Sequence[Excerpt], folds: NDArray[np.intp], labels: list[str], count: int, seed: int
) -> Clips:
    """Mixes of one, two and three labels in turn over a background, all of one fold.

    Further voices are 0 to 10 dB under the first, and the background 0 to 20 dB.
    """
    rng = np.random.default_rng(seed)
    pools: dict[int, dict[str, dict[str, list[Excerpt]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for item, fold in zip(excerpts, folds, strict=True):
        for label in [""] if item.is_background else item.labels & set(labels):
            pools[fold][label][item.recording.group].append(item)

    def pick(by_group: dict[str, list[Excerpt]]) -> Excerpt:
        # The group comes first, so that one prolific recordist does not make most of the clips.
        items = list(by_group.values())[rng.integers(len(by_group))]
        return items[rng.integers(len(items))]

    mix_folds = np.resize(sorted(fold for fold, pool in pools.items() if set(pool) - {""}), count)
    mix_folds.sort()
    sources = []
    for index, fold in enumerate(mix_folds):
        voices = rng.permutation(sorted(set(pools[fold]) - {""}))[: 1 + index % 3]
        sources.append([pick(pools[fold][label]) for label in [*voices, ""] if label in pools[fold]])
    sound, mixes = _read(sources), []
    for first, *others in sources:
        level = rng.uniform(-35, -20)
        mixes.append(at_level(sound[first], RATE, level))
        for item in others:
            mixes[-1] += at_level(sound[item], RATE, level - rng.uniform(0, 20 if item.is_background else 10))
    return _clips(mixes, sources, mix_folds, labels)


def _read(sources: list[list[Excerpt]]) -> dict[Excerpt, NDArray[np.float32]]:
    items = dict.fromkeys(item for source in sources for item in source)
    return dict(progress(read(items, RATE), "Reading", "clips", len(items)))


def _clips(sounds: list, sources: list[list[Excerpt]], folds: NDArray[np.intp], labels: list[str]) -> Clips:
    truth = as_decisions(({label for item in source for label in item.labels} for source in sources), labels)
    unsure = as_decisions(({label for item in source for label in item.unsure} for source in sources), labels)
    groups = [source[0].recording.group for source in sources]
    return Clips(np.stack(sounds), truth, unsure & ~truth, groups, folds, sources)
