"""The trained networks as ONNX graphs that run on a stream: each keeps what it needs of the past in a state."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from station.features import columns
from station.features.columns import BANDS, COLUMNS, PULSE_BANDS, QUARTERS
from station.training.recipes.export import IR_VERSION, OPSET
from station.training.recipes.networks import layers

_END = np.iinfo(np.int64).max


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and name its result. Each input is such a name, a tensor, or a list of integers."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, names, [f"n{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def _constant(self, value: Tensor | list[int]) -> str:
        name = f"c{len(self._constants)}"
        array = value.detach().numpy() if isinstance(value, Tensor) else np.array(value, np.int64)
        # Trained weights lose nothing in half precision, which halves what is sent to a station.
        halved = array.dtype == np.float32 and np.array_equal(array.astype(np.float16), array)
        self._constants.append(numpy_helper.from_array(array.astype(np.float16) if halved else array, name))
        return self("Cast", name, to=TensorProto.FLOAT) if halved else name

    def input(self, name: str, *shape: int | None) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def output(self, name: str, value: str, *shape: int | None) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def cut(self, value: str, start: int, end: int = _END, axis: int = 0) -> str:
        return self("Slice", value, [start], [end], [axis])

    def linear(self, value: str, layer: Any) -> str:
        """As a matrix product, which onnxruntime sums in the same order for a batch of any length."""
        return self("Gemm", value, layer.weight, layer.bias, transB=1)

    def head(self, value: str, head: layers.Head) -> str:
        return self("Reshape", self.linear(self("Relu", self.linear(value, head.hidden)), head.out), [-1, head.labels])

    def after_past(self, value: str, channels: int, bands: int, steps: int) -> str:
        """Planes with their last `steps` from the run before in front of them."""
        if not steps:
            return value
        state = self.input(f"state_{len(self._inputs)}", 1, channels, bands, steps)
        joined = self("Concat", state, value, axis=3)
        self.output(f"next_{state}", self.cut(joined, -steps, axis=3), 1, channels, bands, steps)
        return joined

    def causal(self, value: str, layer: Any, bands: int) -> str:
        convolution = layer.convolution
        out = self(
            "Conv",
            self.after_past(value, convolution.in_channels, bands, layer.past),
            convolution.weight,
            convolution.bias,
            strides=convolution.stride,
            dilations=convolution.dilation,
            pads=[layer.margin, 0] * 2,
        )
        offsets = layer.band_offsets
        return out if offsets is None else self("Add", out, offsets.view(convolution.out_channels, -1, 1))

    def serialised(self) -> bytes:
        graph = helper.make_graph(self._nodes, "network", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()


def frame_model(network: layers.FrameNetwork) -> bytes:
    graph = _Graph()
    frames = graph.input("frames", None, COLUMNS)
    planes = graph("Reshape", graph.cut(frames, columns.SHAPE, axis=1), [1, -1, 3, BANDS])
    planes = graph("Transpose", planes, perm=[0, 2, 1, 3])
    hidden = graph("Relu", graph("Conv", planes, *network.scaled_first(), strides=[1, 4], pads=[0, 2, 0, 2]))
    hidden = graph("Reshape", graph("Transpose", hidden, perm=[0, 2, 3, 1]), [-1, network.second.in_features])
    hidden = graph("Reshape", graph("Relu", graph.linear(hidden, network.second)), [-1, network.spectra.in_features])
    features = graph("Slice", frames, [1, 0], [-1, len(layers.FEATURE_SCALES)])
    weights = network.features.weight * network.feature_scales
    embedding = graph("Relu", graph("Gemm", features, weights, graph.linear(hidden, network.spectra), transB=1))
    graph.output("scores", graph("Sigmoid", graph.linear(embedding, network.head)), None, network.head.out_features)
    graph.output("embedding", embedding, None, layers.EMBEDDING)
    return graph.serialised()


def context_model(network: layers.ContextNetwork) -> bytes:
    graph, dilations = _Graph(), layers.CENTRED + layers.CAUSAL
    steps = graph("Reshape", graph.input("embedding", None, layers.EMBEDDING), [-1, network.entry.in_features])
    state = graph.input("state", 2 * sum(dilations), layers.CONTEXT_WIDTH)
    hidden, pasts = graph.linear(steps, network.entry), []
    for index, (block, dilation) in enumerate(zip(network.blocks, dilations, strict=True)):
        first = 2 * sum(dilations[:index])
        joined = graph("Concat", graph.cut(state, first, first + 2 * dilation), hidden, axis=0)
        pasts.append(graph.cut(joined, -2 * dilation))
        middle = graph.cut(joined, dilation, -dilation)
        taps = graph("Concat", graph.cut(joined, 0, -2 * dilation), middle, hidden, axis=1)
        hidden = graph(
            "Add", middle if index < len(layers.CENTRED) else hidden, graph("Relu", graph.linear(taps, block))
        )
    graph.output("scores", graph("Sigmoid", graph.head(hidden, network.head)), None, network.head.labels)
    graph.output("next_state", graph("Concat", *pasts, axis=0), 2 * sum(dilations), layers.CONTEXT_WIDTH)
    return graph.serialised()


def verifier_model(network: layers.VerifierNetwork) -> bytes:
    graph, width = _Graph(), layers.VERIFIER_WIDTH
    planes = graph.cut(graph.input("frames", None, COLUMNS), columns.SHAPE, axis=1)
    planes = graph("Mul", graph("Add", planes, network.offset), network.scale)
    hidden = graph("Reshape", graph("Transpose", graph.cut(planes, 0, 2 * BANDS, axis=1)), [1, 2, BANDS, -1])
    pulses = graph("Reshape", graph.cut(planes, 2 * BANDS, axis=1), [-1, PULSE_BANDS, QUARTERS])
    pulses = graph("Reshape", graph("Transpose", pulses, perm=[1, 0, 2]), [1, 1, PULSE_BANDS, -1])
    pulses = graph("Relu", graph.causal(pulses, network.pulses[0], PULSE_BANDS))
    pulses = graph.causal(pulses, network.pulses[1], PULSE_BANDS)
    for index, (down, within) in enumerate(zip(network.down, network.within, strict=True)):
        hidden = graph.causal(hidden, down, BANDS >> index)
        hidden = graph("Relu", graph("Add", hidden, pulses) if index == 1 else hidden)
        hidden = graph("Relu", graph("Add", hidden, graph.causal(hidden, within, BANDS >> index + 1)))
    hidden = graph("MaxPool", hidden, kernel_shape=[3, 1], strides=[2, 1])
    hidden = graph.causal(graph("Reshape", hidden, [1, network.entry.convolution.in_channels, 1, -1]), network.entry, 1)
    for block in network.blocks:
        hidden = graph("Add", hidden, graph("Relu", graph.causal(hidden, block, 1)))
    past = graph.after_past(graph("Relu", hidden), width, 1, layers.POOLED_STEPS - 1)
    pools = [graph(pool, past, kernel_shape=[1, layers.POOLED_STEPS]) for pool in ("MaxPool", "AveragePool")]
    hidden = graph("Add", hidden, graph.causal(graph("Concat", *pools, axis=1), network.summary, 1))
    hidden = graph("Transpose", graph("Reshape", hidden, [width, -1]))
    graph.output("logits", graph.head(hidden, network.head), None, network.head.labels)
    return graph.serialised()
