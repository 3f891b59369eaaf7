"""From labelled recordings to a bundle, whatever the recipe."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from station.detect.bundle import DEFAULT_FOLDER, MANIFEST, read_bundle, write_bundle
from station.detect.model import Model
from station.errors import StationError
from station.features.columns import FeatureSettings
from station.training.card import advice, write_card
from station.training.data.dataset import Recording
from station.training.data.sources import Sources, load_sources
from station.training.recipes.framewise.recipe import paper_recipe
from station.training.recipes.job import Job, Recipe
from station.training.thresholds import calibrate, held_out_groups

MOST_LABELS = 64
_MODULES = {"networks": "networks.recipe", "mlp": "mlp"}
_FEW_RECORDINGS = 20
_BAND_MARGIN = 1.15

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    recipe: str = "networks"
    seed: int = 0
    steps: int | None = None
    rate: int = 16_000
    start: str = "auto"
    """auto, none, default, or a bundle's folder."""


def train(recordings: Sequence[Recording], output: Path, options: Options, others: Sequence[Recording] = ()) -> Model:
    """Train, set the thresholds, and write the bundle and its card. `others` are species to keep quiet about."""
    labels = {label for recording in recordings for label in recording.labels}
    if not 0 < len(labels) <= MOST_LABELS:
        raise StationError(f"A model takes 1 to {MOST_LABELS} labels, and these recordings have {len(labels)}.")
    if (output / MANIFEST).exists():
        raise StationError(f"{output} already holds a model. Name another folder, or delete that one first.")
    recipe = find_recipe(options.recipe)
    start = _start(recordings, options)
    strangers = [r for r in others if r.labels and labels.isdisjoint(r.labels)]
    recordings = [*recordings, *(replace(recording, labels=(), spans=None) for recording in strangers)]
    output.mkdir(parents=True, exist_ok=True)

    sources = load_sources(recordings, FeatureSettings.for_rate(options.rate), options.seed)
    held_out = held_out_groups(recordings, options.seed)
    unseen = [source for source in sources.backgrounds if source.recording.group in held_out]
    sources.backgrounds = [source for source in sources.backgrounds if source.recording.group not in held_out]
    checkpoint = output / f"checkpoint-{_fingerprint(sources, options)}.pt"
    description, files = recipe(Job(sources, options.seed, options.steps, start, checkpoint))

    description |= calibrate(Model.from_parts(description, files), unseen, options.seed)
    description["bands_hz"] = _bands_hz(sources)
    description["training"] = _provenance(recordings, held_out, options, start)
    write_bundle(output, description, files)
    model = Model.load(output)
    write_card(output, model, recordings)
    for leftover in output.glob("checkpoint-????????.pt"):
        leftover.unlink()
    for line in advice(recordings):
        log.warning(line)
    return model


def find_recipe(name: str) -> Recipe:
    """The two main recipes are imported only when asked for, so that the others need no PyTorch."""
    return import_module(f"station.training.recipes.{_MODULES[name]}").fit if name in _MODULES else paper_recipe(name)


def _start(recordings: Sequence[Recording], options: Options) -> Path | None:
    if options.start == "none" or options.recipe != "networks":
        return None
    if options.start != "auto":
        return DEFAULT_FOLDER if options.start == "default" else Path(options.start)
    if min(Counter(label for r in recordings for label in r.labels).values()) >= _FEW_RECORDINGS:
        return None
    # Starting from a model that has heard the other folds would spoil a cross-validation.
    known = read_bundle(DEFAULT_FOLDER)[0]["training"]["call_groups"]
    if any(recording.labels and recording.group in known for recording in recordings):
        log.info("The default model learnt from some of these groups, so this one starts afresh.")
        return None
    log.info("With this few recordings, the training starts from the default model's weights.")
    return DEFAULT_FOLDER


def _fingerprint(sources: Sources, options: Options) -> str:
    digest = hashlib.sha256(repr(options).encode())
    for source in sources.calls + sources.backgrounds:
        digest.update(
            repr((source.recording.group, source.recording.unsure, source.loud, len(source.samples))).encode()
        )
        for label, picks in source.picks.items():
            digest.update(label.encode() + picks.calling.tobytes())
    return digest.hexdigest()[:8]


def _bands_hz(sources: Sources) -> dict[str, tuple[int, int]]:
    centres = sources.features.band_edges[1:-1]
    return {
        label: (round(centres[band][0] / _BAND_MARGIN), round(centres[band][-1] * _BAND_MARGIN))
        for label, band in sources.bands.items()
    }


def _provenance(
    recordings: Sequence[Recording], held_out: set[str], options: Options, start: Path | None
) -> dict[str, Any]:
    return {
        "recipe": options.recipe,
        "seed": options.seed,
        "steps": options.steps,
        "started_from": Model.load(start).id if start else None,
        "groups": sorted({recording.group for recording in recordings}),
        "call_groups": sorted({recording.group for recording in recordings if recording.labels}),
        "threshold_groups": sorted(held_out),
    }
