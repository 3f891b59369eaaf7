"""The frame network and the context network, and their export to ONNX."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from station.features import columns
from station.features.columns import BANDS, COLUMNS
from station.training.recipes.export import OPSET

WINDOW = 3
STEP = 5
EMBEDDING = 80
_CHANNELS = 32
_WIDTH = 128
_DROPOUT = 0.1
# Each block reads three steps, a dilation apart: centred on its own step, or up to it.
_CENTRED, _CAUSAL = (1, 3, 6), (2, 12)
DELAY = STEP * sum(_CENTRED)
_HISTORY = 2 * sum(_CENTRED + _CAUSAL)

# Rough sizes of the 18 features. The two absolute powers are left out, so that gain has no say.
_FEATURE_SCALES = [0, 0, 0.5, 1, 3, *[5e-4] * 3, *[4e-3] * 3, 5e-4, 5e-4, 2, 3, 3, 2, 0.25]


class FrameNetwork(nn.Module):
    """Two convolutions along frequency, of which the first spans three frames, joined with the 18 features."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, _CHANNELS, (WINDOW, 8), stride=(1, 4))
        self.second = nn.Linear(2 * _CHANNELS, _CHANNELS)  # A convolution whose stride is its width.
        self.spectra = nn.Linear(BANDS // 8 * _CHANNELS, EMBEDDING)
        self.features = nn.Linear(len(_FEATURE_SCALES), EMBEDDING, bias=False)
        self.head = nn.Linear(EMBEDDING, labels)
        self.scale = nn.Buffer(torch.tensor([1 / 12, 1 / 8, 1 / 4]).view(3, 1, 1), persistent=False)
        self.offset = nn.Buffer(torch.tensor([25.0, 0, 1]).view(3, 1, 1), persistent=False)
        self.feature_scales = nn.Buffer(torch.tensor(_FEATURE_SCALES), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """From (frames + 2, COLUMNS), or a batch of such scenes, to the embedding of all their frames in one matrix."""
        scenes = 1 if rows.ndim == 2 else len(rows)
        planes = rows[..., columns.SHAPE :].reshape(scenes, -1, 3, BANDS).transpose(1, 2)
        # The inputs' scaling is applied to the weights instead, where the export folds it away.
        weight = self.first.weight * self.scale
        assert self.first.bias is not None
        bias = self.first.bias + (weight * self.offset).sum((1, 2, 3))
        if self.training:
            planes = planes.contiguous(memory_format=torch.channels_last)
        hidden = functional.conv2d(planes, weight, bias, self.first.stride, (0, 2)).permute(0, 2, 3, 1)
        hidden = self.second(hidden.reshape(-1, self.second.in_features).relu()).relu_()
        spectra = self.spectra(hidden.reshape(-1, self.spectra.in_features))
        features = rows[..., 1:-1, : len(_FEATURE_SCALES)].flatten(0, -2)
        return torch.addmm(spectra, features, (self.features.weight * self.feature_scales).T).relu_()


class ContextNetwork(nn.Module):
    """Residual convolutions along time, in steps of STEP frames, that score every frame DELAY frames late.

    They are written as matrix products, which onnxruntime sums in the same order for a batch of any length.
    """

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.entry = nn.Linear(STEP * EMBEDDING, _WIDTH)
        self.blocks = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in _CENTRED + _CAUSAL)
        self.head = nn.Linear(_WIDTH, STEP * labels)
        self.labels = labels

    def forward(self, embedding: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """From (frames, EMBEDDING) to logits (frames, labels) and the next state; or the same for a batch of scenes."""
        scenes = embedding.shape[:-2]
        hidden = self.entry(embedding.reshape(*scenes, -1, STEP * EMBEDDING))
        pasts = state.split([2 * dilation for dilation in _CENTRED + _CAUSAL], dim=-2)
        next_pasts = []
        for index, (block, past) in enumerate(zip(self.blocks, pasts, strict=True)):
            dilation = (_CENTRED + _CAUSAL)[index]
            joined = torch.cat((past, hidden), dim=-2)
            next_pasts.append(joined[..., -2 * dilation :, :])
            middle = joined[..., dilation:-dilation, :]
            change = block(torch.cat((joined[..., : -2 * dilation, :], middle, hidden), dim=-1)).relu_()
            if self.training:
                change = change * functional.dropout(torch.ones(*scenes, 1, _WIDTH), _DROPOUT)
            hidden = (middle if index < len(_CENTRED) else hidden) + change
        return self.head(hidden).reshape(*scenes, -1, self.labels), torch.cat(next_pasts, dim=-2)


class Networks(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.frame = FrameNetwork(labels)
        self.context = ContextNetwork(labels)
        for head in (self.frame.head, self.context.head):
            nn.init.constant_(head.bias, -2.5)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Both networks' logits for whole scenes, padded at both ends as the detector pads a stream."""
        windows = torch.cat((rows[:, :1], rows, rows[:, -1:]), dim=1)
        embedding = torch.cat([self.frame(few) for few in windows.split(4)])  # A few scenes fit the processor's cache.
        embedding = embedding.view(len(rows), -1, EMBEDDING)
        padded = functional.pad(embedding, (0, 0, 0, DELAY + -rows.shape[1] % STEP))
        logits, _ = self.context(padded, torch.zeros(len(rows), _HISTORY, _WIDTH))
        return self.frame.head(embedding), logits[:, DELAY : DELAY + rows.shape[1]]


class _FrameStream(nn.Module):
    def __init__(self, network: FrameNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.network(frames)
        return self.network.head(embedding).sigmoid(), embedding


class _ContextStream(nn.Module):
    def __init__(self, network: ContextNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, embedding: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = self.network(embedding, state)
        return logits.sigmoid(), state


def export_networks(networks: Networks) -> tuple[bytes, bytes]:
    """The frame model and the context model as ONNX."""
    frame = _export(_FrameStream(networks.frame), {"frames": torch.zeros(12, COLUMNS)}, ["scores", "embedding"])
    inputs = {"embedding": torch.zeros(2 * STEP, EMBEDDING), "state": torch.zeros(_HISTORY, _WIDTH)}
    return frame, _export(_ContextStream(networks.context), inputs, ["scores", "next_state"])


def _export(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> bytes:
    file: Any = io.BytesIO()
    lengths = {name: {0: f"{name}_length"} for name in [*inputs, *outputs] if "state" not in name}
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter needs no further packages, and writes no paths of the training machine into the file.
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=lengths,
            opset_version=OPSET,
            dynamo=False,
        )
    return file.getvalue()
