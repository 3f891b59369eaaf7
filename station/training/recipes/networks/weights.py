"""The networks in a bundle: as ONNX for the detector, and as plain arrays for a later training."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from station.detect.bundle import CONTEXT_FILE, FRAME_FILE, VERIFIER_FILE, WEIGHTS_FILE, read_bundle
from station.errors import StationError
from station.features.columns import FeatureSettings
from station.training.recipes.export import describe
from station.training.recipes.job import Trained
from station.training.recipes.networks import graphs, layers

_BEST_FRAMES = 20


def as_bundle(networks: layers.Networks, labels: Sequence[str], features: FeatureSettings) -> Trained:
    weights = {name: value.half().cpu() for name, value in networks.state_dict().items()}
    files = {WEIGHTS_FILE: pack_arrays(weights)}
    exact = layers.Networks(len(labels))
    exact.load_state_dict(weights)
    files[FRAME_FILE], files[CONTEXT_FILE] = graphs.frame_model(exact.frame), graphs.context_model(exact.context)
    files[VERIFIER_FILE] = graphs.verifier_model(exact.verifier)
    description = describe(labels, features, layers.WINDOW, _BEST_FRAMES, {"step": layers.STEP, "delay": layers.DELAY})
    description["verifier"] = {
        "step": layers.VERIFIER_STEP,
        "delay": layers.VERIFIER_DELAY,
        "slope": 1.0,
        "offsets": dict.fromkeys(labels, 0.0),
    }
    return Trained(description, files)


def pack_arrays(tensors: Mapping[str, Tensor]) -> bytes:
    file = io.BytesIO()
    arrays: dict[str, Any] = {name: value.numpy() for name, value in tensors.items()}
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def read_arrays(bundle: Path, name: str) -> dict[str, Tensor]:
    files = read_bundle(bundle, [name])[1]
    if name not in files:
        raise StationError(f"{bundle}: it has no {name}. Only the recipe `networks` of this release writes one.")
    try:
        # A pickle could run code.
        return {
            key: torch.from_numpy(array) for key, array in np.load(io.BytesIO(files[name]), allow_pickle=False).items()
        }
    except (ValueError, TypeError, AttributeError, EOFError) as error:
        raise StationError(f"{bundle}: the bundle is damaged: {name} does not hold plain arrays.") from error


def start_from(networks: layers.Networks, bundle: Path, heads: bool = False) -> None:
    """Take a bundle's weights. Its heads belong to its labels, and are left unless asked for."""
    try:
        weights = read_arrays(bundle, WEIGHTS_FILE)
        networks.load_state_dict({name: weights[name] for name in weights if heads or "head" not in name}, strict=heads)
    except RuntimeError as error:
        raise StationError(f"{bundle}: its networks have other sizes than this release's. Use --start none.") from error
