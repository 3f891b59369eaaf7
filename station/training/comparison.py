"""What an extended model does better and worse than its base, on examples that were held back from its training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from station.detect.model import Model
from station.features.columns import FRAMES_PER_SECOND
from station.protocol.labels import species_of
from station.training.data.sources import Source, Sources
from station.training.data.weak_labels import Picks
from station.training.thresholds import clips_of

HEADINGS = "Held back", "Examples", "Right before", "Right now"
_HELD_BACK = 4  # One in this many.
_SHORTEST_TO_CUT = 12 * FRAMES_PER_SECOND
_DOUBT = 0.5
_TOLERATED_LOSS = 0.05


class Change(NamedTuple):
    """Of so many `examples`, how many each model got right."""

    what: str
    examples: int
    before: int
    after: int

    @property
    def is_worse(self) -> bool:
        return self.before - self.after > max(_TOLERATED_LOSS * self.before, 1 if self.examples > 20 else 0)


def hold_back(sources: Sources, seed: int) -> tuple[Sources, list[Source]]:
    """A quarter of each label and of the background: whole groups if there are four, else files, else their ends."""
    kinds = defaultdict(list)
    for source in sources.calls + sources.backgrounds:
        kinds[tuple(source.picks)].append(source)
    rng, kept, held = np.random.default_rng(seed), [], []
    for kind in kinds.values():
        for keys in ([source.recording.group for source in kind], [str(source.recording.path) for source in kind]):
            if len(names := sorted(set(keys))) >= _HELD_BACK:
                chosen = set(rng.permutation(names)[: len(names) // _HELD_BACK])
                held += [source for source, key in zip(kind, keys, strict=True) if key in chosen]
                kept += [source for source, key in zip(kind, keys, strict=True) if key not in chosen]
                break
        else:
            for source in kind:
                start, *end = _cut(source, sources.features.hop)
                kept.append(start)
                held += end
    return replace(sources, calls=[s for s in kept if s.picks], backgrounds=[s for s in kept if not s.picks]), held


def _cut(source: Source, hop: int) -> list[Source]:
    """The source's start and its end, or the whole where it is short or either part would lack a call."""
    frames = len(source.samples) // hop
    edge = frames - frames // _HELD_BACK
    parts = [
        replace(
            source,
            samples=source.samples[part.start * hop : part.stop * hop],
            picks={
                label: Picks(p.level[part], p.loud, p.calling[part], p.faint[part]) for label, p in source.picks.items()
            },
        )
        for part in (slice(0, edge), slice(edge, frames))
    ]
    whole = all(picks.calling.any() for part in parts for picks in part.picks.values())
    return parts if whole and frames >= _SHORTEST_TO_CUT else [source]


def compare(base: Model, model: Model, held: Sequence[Source], remembered: Mapping[str, Sequence[int]]) -> list[Change]:
    """`remembered` counts each old label's calls in the base's memory, as found before and after."""
    outcomes = defaultdict(list)
    for source in held:
        allowed = {*source.recording.labels, *source.recording.unsure}
        for clips in zip(*(clips_of(each, source.samples) for each in (base, model)), strict=True):
            frames = slice(round(clips[0].start * FRAMES_PER_SECOND), round(clips[0].end * FRAMES_PER_SECOND))
            what = (
                "Your calls: clips without a wrong label" if source.picks else "Your background: clips without a label"
            )
            outcomes[what].append(
                [all(label in allowed or species_of(label) in allowed for label in c.labels) for c in clips]
            )
            if not source.picks:
                # An excerpt lacks the calls that came before it, and so scores less than its call did in the field.
                outcomes[f"Your background: clips that score under {_DOUBT}"].append(
                    [all(s < _DOUBT for name, s in c.scores.items() if species_of(name) not in allowed) for c in clips]
                )
            for label, picks in source.picks.items():
                if picks.calling[frames].any():
                    outcomes[f"{label}: your clips found"].append([label in clip.labels for clip in clips])
    changes = [Change(what, len(right), *np.sum(right, axis=0).tolist()) for what, right in sorted(outcomes.items())]
    return changes + [
        Change(f"{label}: remembered calls found", max(counts), *counts)
        for label, counts in remembered.items()
        if max(counts)
    ]


def conclusion(changes: Sequence[Change]) -> str:
    own = [change for change in changes if "remembered" not in change.what]
    worse = "; ".join(change.what for change in changes if change.is_worse)
    if not own:
        return "It is unknown whether the new model is better: there was too little sound to hold any back."
    if sum(change.after - change.before for change in own) <= 0:
        return "The new model is NOT better on the held-back examples. Keep the old one, or add recordings."
    if worse:
        return f"The new model is better in part, and WORSE in this: {worse}. Keep the old one if that matters to you."
    return "The new model is better on the held-back examples, and clearly worse in nothing."
