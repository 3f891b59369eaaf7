"""From labelled recordings to a bundle, whatever the recipe."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from station.detect.bundle import DEFAULT_FOLDER, MANIFEST, write_bundle
from station.detect.model import Model
from station.errors import StationError
from station.features.columns import FeatureSettings
from station.protocol.records import check_labels
from station.training.card import advice, write_card
from station.training.comparison import compare, hold_back
from station.training.data.dataset import Recording
from station.training.data.sources import Sources, load_sources
from station.training.recipes.framewise.recipe import paper_recipe
from station.training.recipes.job import Job, Recipe
from station.training.thresholds import calibrate, held_out_groups

MOST_LABELS = 64
_MODULES = {"networks": "networks.recipe", "mlp": "mlp"}
_FEW_RECORDINGS = 20
_BAND_MARGIN = 1.15
_GROUP_LISTS = ("groups", "call_groups")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    recipe: str = "networks"
    seed: int = 0
    steps: int | None = None
    batch: int = 16
    rate: int = 16_000
    start: str = "auto"
    """auto, none, default, or a bundle's folder."""


def bundle_folder(name: str) -> Path:
    return DEFAULT_FOLDER if name == "default" else Path(name)


def find_recipe(name: str) -> Recipe:
    """The two main recipes are imported only when asked for, so that the others need no PyTorch."""
    return import_module(f"station.training.recipes.{_MODULES[name]}").fit if name in _MODULES else paper_recipe(name)


def train(recordings: Sequence[Recording], output: Path, options: Options, others: Sequence[Recording] = ()) -> Model:
    """Train, set the thresholds, and write the bundle and its card. `others` are species to keep quiet about."""
    _check({label for recording in recordings for label in recording.labels}, output)
    recipe, start = find_recipe(options.recipe), _start(recordings, options)
    recordings, sources = _load(recordings, others, FeatureSettings.for_rate(options.rate), options.seed)
    held_out = held_out_groups(recordings, options.seed)
    unseen = [source for source in sources.backgrounds if source.recording.group in held_out]
    sources.backgrounds = [source for source in sources.backgrounds if source.recording.group not in held_out]
    checkpoint = output / f"checkpoint-{_fingerprint(sources, options)}.pt"
    description, files = recipe(Job(sources, options.seed, options.steps, start, checkpoint, options.batch))

    description |= calibrate(Model.from_parts(description, files), unseen)
    description["bands_hz"] = _bands_hz(sources)
    description["training"] = _provenance(recordings, options) | {
        "started_from": Model.load(start).id if start else None,
        "threshold_groups": sorted(held_out),
    }
    write_bundle(output, description, files)
    model = Model.load(output)
    write_card(output, model, recordings)
    for leftover in output.glob("checkpoint-????????*.pt"):
        leftover.unlink()
    for line in advice(recordings):
        log.warning(line)
    return model


def extend(
    folder: Path, recordings: Sequence[Recording], output: Path, options: Options, others: Sequence[Recording] = ()
) -> Model:
    """As `train`, keeping all that the bundle in `folder` knows. The model's `training` lists the `changes`."""
    from station.training.recipes.networks.extend import fit

    base = Model.load(folder)
    labels = [*base.labels, *sorted({label for r in recordings for label in r.labels} - {*base.labels})]
    _check(set(labels), output)
    if not base.verifier:
        raise StationError(f"{folder}: only a model from this release's recipe `networks` can be extended.")
    recordings, sources = _load(recordings, others, base.features, options.seed, base.labels)
    bands_hz = _bands_hz(sources) | dict(base.bands_hz)
    centres = base.features.band_edges[1:-1]
    bands = {label: slice(*centres.searchsorted(edges)) for label, edges in base.bands_hz.items()} | sources.bands
    sources, held = hold_back(replace(sources, labels=labels, bands=bands), options.seed)
    description, files = fit(Job(sources, options.seed, options.steps, folder, output / "unused"))

    unseen = [source for source in held if not source.picks]
    description |= calibrate(Model.from_parts(description, files), unseen, base)
    description["bands_hz"] = bands_hz
    changes = compare(base, Model.from_parts(description, files), held, description["training"]["remembered"])
    own = _provenance(recordings, options)
    description["training"] = {**base.training, "extended_from": base.id, "changes": changes} | {
        name: sorted({*own[name], *base.training[name]}) for name in _GROUP_LISTS
    }
    write_bundle(output, description, files)
    model = Model.load(output)
    write_card(output, model, recordings, folder)
    return model


def _check(labels: set[str], output: Path) -> None:
    if not labels:
        raise StationError(
            "These recordings are all background. To teach a model to ignore them, add --extend default."
        )
    if len(labels) > MOST_LABELS:
        raise StationError(f"A model takes 1 to {MOST_LABELS} labels, and this one would have {len(labels)}.")
    try:
        check_labels(sorted(labels))
    except ValueError as error:
        raise StationError(f"These labels cannot be sent to a centre: {error}") from error
    if (output / MANIFEST).exists():
        raise StationError(f"{output} already holds a model. Name another folder, or delete that one first.")
    output.mkdir(parents=True, exist_ok=True)


def _load(
    recordings: Sequence[Recording],
    others: Sequence[Recording],
    features: FeatureSettings,
    seed: int,
    known: Sequence[str] = (),
) -> tuple[list[Recording], Sources]:
    """Those of `others` that hold none of the model's species join the recordings as background."""
    labels = {*known, *(label for recording in recordings for label in recording.labels)}
    strangers = {replace(r, labels=(), spans=None): None for r in others if r.labels and labels.isdisjoint(r.labels)}
    sources = load_sources([*recordings, *strangers], features, seed)
    for source in sources.backgrounds:
        source.stranger = source.recording in strangers
    return [*recordings, *strangers], sources


def _start(recordings: Sequence[Recording], options: Options) -> Path | None:
    if options.start == "none" or options.recipe != "networks":
        return None
    counts = Counter(label for recording in recordings for label in recording.labels)
    automatic = options.start == "auto"
    folder = bundle_folder("default" if automatic else options.start)
    base = Model.load(folder)
    if base.rate != options.rate and not automatic:
        raise StationError(
            f"--start {options.start} listens at {base.rate} Hz, so its bands mean other frequencies than at "
            f"--rate {options.rate}. Use --start none."
        )
    if automatic and (base.rate != options.rate or min(counts.values()) >= _FEW_RECORDINGS):
        return None
    # Starting from a model that has heard the other folds would spoil a cross-validation.
    if automatic and any(r.labels and r.group in base.training["call_groups"] for r in recordings):
        log.info("The default model learnt from some of these groups, so this one starts afresh.")
        return None
    if automatic:
        log.info("With this few recordings, the training starts from the default model's weights.")
    if dropped := [label for label in base.labels if label not in counts]:
        log.warning(
            "The new model will not know %s, and may give their calls your labels. To keep them, use --extend %s.",
            *(", ".join(dropped), "default" if automatic else options.start),
        )
    return folder


def _fingerprint(sources: Sources, options: Options) -> str:
    digest = hashlib.sha256(repr(options).encode())
    for source in sources.calls + sources.backgrounds:
        digest.update(
            repr((source.recording.group, source.recording.unsure, source.loud, len(source.samples))).encode()
        )
        for label, picks in source.picks.items():
            digest.update(label.encode() + picks.calling.tobytes())
    return digest.hexdigest()[:8]


def _bands_hz(sources: Sources) -> dict[str, tuple[float, float]]:
    centres = sources.features.band_edges[1:-1]
    return {
        label: (round(centres[band][0] / _BAND_MARGIN), round(centres[band][-1] * _BAND_MARGIN))
        for label, band in sources.bands.items()
    }


def _provenance(recordings: Sequence[Recording], options: Options) -> dict[str, Any]:
    return {
        "recipe": options.recipe,
        "seed": options.seed,
        "steps": options.steps,
        "batch": options.batch,
        "groups": sorted({recording.group for recording in recordings}),
        "call_groups": sorted({recording.group for recording in recordings if recording.labels}),
    }
