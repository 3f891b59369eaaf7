"""Trained models as ONNX, in the form that the detector runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx
import skl2onnx
from onnx import TensorProto, helper, numpy_helper
from skl2onnx.common.data_types import FloatTensorType

from station.features.columns import COLUMNS, FeatureSettings

OPSET = 17
IR_VERSION = 8  # With OPSET, well within what the oldest onnxruntime that the station allows can read.


def sklearn_frame_model(estimator: Any, columns: Sequence[int], window: int, outputs: Sequence[int]) -> bytes:
    """A frame model from a classifier or pipeline that was fitted to windows of the given columns.

    Its scores are the columns `outputs` of `predict_proba`, which lets a class for noise be left out.
    """
    classifier = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    converted = skl2onnx.convert_sklearn(
        estimator,
        initial_types=[("windows", FloatTensorType([None, window * len(columns)]))],
        options={id(classifier): {"zipmap": False}},
        target_opset={"": OPSET, "ai.onnx.ml": 3},
    )
    return windowed_frame_model(converted, "probabilities", columns, window, outputs)


def windowed_frame_model(
    classifier: onnx.ModelProto, probabilities: str, columns: Sequence[int], window: int, outputs: Sequence[int]
) -> bytes:
    """A frame model from any ONNX graph that takes `windows`: the given columns of each frame, earliest first."""
    constants: dict[str, Sequence[int]] = {"columns": columns, "outputs": outputs, "axis": [0]}
    nodes = [helper.make_node("Gather", ["frames", "window/columns"], ["window/chosen"], axis=1)]
    for offset in range(window):
        constants |= {f"from{offset}": [offset], f"to{offset}": [offset + 1 - window or np.iinfo(np.int64).max]}
        inputs = [f"window/{name}" for name in ("chosen", f"from{offset}", f"to{offset}", "axis")]
        nodes.append(helper.make_node("Slice", inputs, [f"window/{offset}"]))
    nodes.append(helper.make_node("Concat", [f"window/{offset}" for offset in range(window)], ["windows"], axis=1))
    nodes += [*classifier.graph.node, helper.make_node("Gather", [probabilities, "window/outputs"], ["scores"], axis=1)]
    tensors = [
        numpy_helper.from_array(np.array(value, np.int64), f"window/{name}") for name, value in constants.items()
    ]
    graph = helper.make_graph(
        nodes,
        "frame_model",
        [helper.make_tensor_value_info("frames", TensorProto.FLOAT, [None, COLUMNS])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [None, len(outputs)])],
        [*tensors, *classifier.graph.initializer],
    )
    versions = {entry.domain: entry.version for entry in classifier.opset_import} | {"": OPSET}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()


def describe(
    labels: Sequence[str],
    features: FeatureSettings,
    window: int,
    best_frames: int,
    context: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """A bundle's description, before thresholds are set and the training is noted."""
    return {
        "labels": list(labels),
        "features": asdict(features),
        "window": window,
        "context": context,
        "best_frames": best_frames,
        "call_depth_db": 20,
        "thresholds": dict.fromkeys(labels, 0.5),
        "bands_hz": dict.fromkeys(labels, (features.envelope_low, features.envelope_high)),
        "false_clip_rate": None,
        "training": {},
    }
