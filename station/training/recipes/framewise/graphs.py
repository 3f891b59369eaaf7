"""A frame-based classifier of the temporal study as the ONNX files of a bundle. Its scores are 0 or 1."""

from typing import Any

import numpy as np
import onnx
import skl2onnx
from onnx import helper, numpy_helper, parser
from skl2onnx.common.data_types import FloatTensorType

from station.detect.bundle import CONTEXT_FILE, FRAME_FILE
from station.training.recipes.export import IR_VERSION, OPSET, windowed_frame_model
from station.training.recipes.framewise.classifiers import Linear
from station.training.recipes.framewise.methods import IQR_WEIGHTS, LIQR_FRAMES, FrameClassifier
from station.training.recipes.framewise.sounds import Selection

_OPSETS = {"": OPSET, "ai.onnx.ml": 3}

_SCALE = "shifted = Sub(windows, mean)  scaled = Div(shifted, scale)"
_PLAIN = "values = Identity(scaled)"
# The bundle's window is centred, so it holds one frame more than LIQR reads.
_LIQR = """
    cube = Reshape(scaled, cube_shape)
    centre = Gather <axis = 1> (cube, middle)
    near = Gather <axis = 1> (cube, offsets)
    by_feature = Transpose <perm = [0, 2, 1]> (near)
    ordered, positions = TopK <largest = 0> (by_feature, count)
    spread = MatMul(ordered, iqr_weights)
    values = Concat <axis = 1> (centre, spread)
"""
_LINEAR = """
    products = MatMul(values, weights)
    sums = Add(products, linear_offsets)
    highest = ArgMax <axis = 1, keepdims = 0> (sums)
    label = Gather(classes, highest)
"""
_CODE = "flat_label = Reshape(label, flat)  code = Gather(codes, flat_label)"


def bundle_window(classifier: FrameClassifier) -> int:
    return LIQR_FRAMES + 1 if classifier.method == "LIQR" else classifier.window


def bundle_files(classifier: FrameClassifier, selection: Selection) -> dict[str, bytes]:
    """RSW's classifier is a context model, as only those carry a state from frame to frame."""
    window, features, labels = bundle_window(classifier), len(selection.columns), classifier.codes.shape[1]
    scale = _part(_SCALE, mean=np.tile(selection.mean, window), scale=np.tile(selection.scale, window))
    if classifier.memory:
        width = window * features
        frame = onnx.load_from_string(
            windowed_frame_model(_model(_join("() => ()", scale)), "scaled", selection.columns, window, range(width))
        )
        frame.graph.node[-1].output[0] = frame.graph.output[0].name = "embedding"
        return {FRAME_FILE: frame.SerializeToString(), CONTEXT_FILE: _recurrent(classifier, width).SerializeToString()}
    construct, width = _part(_PLAIN), window * features
    if classifier.method == "LIQR":
        shapes = {"cube_shape": [-1, window, features], "middle": window // 2, "count": [LIQR_FRAMES]}
        construct, width = _part(_LIQR, **shapes, offsets=range(LIQR_FRAMES), iqr_weights=IQR_WEIGHTS), 2 * features
    graph = _join("() => ()", scale, construct, _decision(classifier, width))
    return {FRAME_FILE: windowed_frame_model(_model(graph), "code", selection.columns, window, range(labels))}


def _recurrent(classifier: FrameClassifier, width: int) -> onnx.ModelProto:
    labels = classifier.codes.shape[1]
    held = classifier.memory * labels
    step = _join(
        f"(float[1, {held}] past, float[{width}] row) => (float[1, {held}] kept, float[{labels}] answer)",
        _part("one = Reshape(row, one_row)  values = Concat <axis = 1> (one, past)", one_row=[1, -1]),
        _decision(classifier, width + held),
        _part(
            "longer = Concat <axis = 1> (past, code)  kept = Gather <axis = 1> (longer, newest)"
            "  answer = Reshape(code, flat)",
            newest=range(labels, labels + held),
        ),
    )
    graph = _join(
        f"(float[n, {width}] embedding, float[1, {held}] state)"
        f" => (float[n, {labels}] scores, float[1, {held}] next_state)"
    )
    graph.node.append(
        helper.make_node("Scan", ["state", "embedding"], ["next_state", "scores"], body=step, num_scan_inputs=1)
    )
    return _model(graph)


def _decision(classifier: FrameClassifier, width: int) -> onnx.GraphProto:
    """From `values` to the `code` of their class."""
    estimator: Any = classifier.estimator
    if isinstance(estimator, Linear):
        decide = _part(_LINEAR, weights=estimator.weights, linear_offsets=estimator.offsets, classes=estimator.classes)
    else:
        inputs = [("values", FloatTensorType([None, width]))]
        decide = skl2onnx.to_onnx(
            estimator, initial_types=inputs, options={"zipmap": False}, target_opset=_OPSETS
        ).graph
        renamed = {"values": "values", decide.output[0].name: "label"}
        for node in decide.node:
            for names in (node.input, node.output):
                names[:] = [renamed.get(name, f"sklearn/{name}") for name in names]
        for tensor in decide.initializer:
            tensor.name = f"sklearn/{tensor.name}"
    return _join("() => ()", decide, _part(_CODE, flat=[-1], codes=classifier.codes))


def _part(nodes: str, **constants: Any) -> onnx.GraphProto:
    graph = parser.parse_graph(f"part () => () {{ {nodes} }}")
    graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in constants.items())
    return graph


def _join(signature: str, *parts: onnx.GraphProto) -> onnx.GraphProto:
    graph = parser.parse_graph(f"joined {signature} {{ }}")
    for part in parts:
        graph.node.extend(part.node)
        graph.initializer.extend(part.initializer)
    return graph


def _model(graph: onnx.GraphProto) -> onnx.ModelProto:
    imports = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)
