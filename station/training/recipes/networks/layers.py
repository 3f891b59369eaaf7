"""The frame network, the context network and the verifier, as PyTorch trains them on batches of scenes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from station.features import columns
from station.features.columns import BANDS, PULSE_BANDS, QUARTERS

WINDOW = 3
STEP = 5
EMBEDDING = 80
CONTEXT_WIDTH = 128
# Each block reads three steps, a dilation apart: centred on its own step, or up to it.
CENTRED, CAUSAL = (1, 3, 6), (2, 12)
DELAY = STEP * sum(CENTRED)

VERIFIER_STEP = 8
VERIFIER_DELAY = 5 * VERIFIER_STEP
VERIFIER_WIDTH = 160
POOLED_STEPS = 32

# What brings the planes of shape, contrast and pulse to about zero, and to a spread of one.
PLANE_OFFSETS, PLANE_SCALES = (25.0, 0.0, 1.0), (1 / 12, 1 / 8, 1 / 4)
# Rough sizes of the 18 features. The two absolute powers are left out, so that gain has no say.
FEATURE_SCALES = [0, 0, 0.5, 1, 3, *[5e-4] * 3, *[4e-3] * 3, 5e-4, 5e-4, 2, 3, 3, 2, 0.25]

_FRAME_CHANNELS = 32
_HEAD_WIDTH = 128
_DROPOUT = 0.1
_RESTING_LOGIT = -2.5


class Head(nn.Module):
    """From a network's hidden values at each step to the logits of that step's `frames`, of shape (time, labels)."""

    def __init__(self, width: int, frames: int, labels: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, _HEAD_WIDTH)
        self.out = nn.Linear(_HEAD_WIDTH, frames * labels)
        self.labels = labels
        nn.init.constant_(self.out.bias, _RESTING_LOGIT)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.out(self.hidden(hidden).relu()).reshape(*hidden.shape[:-2], -1, self.labels).float()


class FrameNetwork(nn.Module):
    """Two convolutions along frequency, of which the first spans three frames, joined with the 18 features."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, _FRAME_CHANNELS, (WINDOW, 8), stride=(1, 4))
        self.second = nn.Linear(2 * _FRAME_CHANNELS, _FRAME_CHANNELS)  # A convolution whose stride is its width.
        self.spectra = nn.Linear(BANDS // 8 * _FRAME_CHANNELS, EMBEDDING)
        self.features = nn.Linear(len(FEATURE_SCALES), EMBEDDING, bias=False)
        self.head = nn.Linear(EMBEDDING, labels)
        self.scale = nn.Buffer(torch.tensor(PLANE_SCALES).view(3, 1, 1), persistent=False)
        self.offset = nn.Buffer(torch.tensor(PLANE_OFFSETS).view(3, 1, 1), persistent=False)
        self.feature_scales = nn.Buffer(torch.tensor(FEATURE_SCALES), persistent=False)
        nn.init.constant_(self.head.bias, _RESTING_LOGIT)

    def scaled_first(self) -> tuple[Tensor, Tensor]:
        """The first layer's weight and bias with the planes' scaling folded in, which then costs a station nothing."""
        weight = self.first.weight * self.scale
        return weight, (weight * self.offset).sum((1, 2, 3)) + self.first.get_parameter("bias")

    def forward(self, rows: Tensor) -> Tensor:
        """From (scenes, frames, COLUMNS) to (scenes, frames, EMBEDDING), padded at both ends as the detector pads."""
        planes = torch.cat((rows[:, :1], rows, rows[:, -1:]), dim=1)[..., columns.SHAPE :].unflatten(2, (3, BANDS))
        planes = planes.transpose(1, 2).contiguous(memory_format=torch.channels_last)
        hidden = functional.conv2d(planes, *self.scaled_first(), self.first.stride, (0, 2)).permute(0, 2, 3, 1)
        hidden = self.second(hidden.reshape(-1, self.second.in_features).relu()).relu()
        spectra = self.spectra(hidden.reshape(len(rows), -1, self.spectra.in_features))
        return (spectra + self.features(rows[..., : len(FEATURE_SCALES)] * self.feature_scales)).relu()


class ContextNetwork(nn.Module):
    """Residual convolutions along time, in steps of STEP frames, that see DELAY frames ahead."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.entry = nn.Linear(STEP * EMBEDDING, CONTEXT_WIDTH)
        self.blocks = nn.ModuleList(nn.Linear(3 * CONTEXT_WIDTH, CONTEXT_WIDTH) for _ in CENTRED + CAUSAL)
        self.head = Head(CONTEXT_WIDTH, STEP, labels)

    def forward(self, embedding: Tensor) -> Tensor:
        """From (scenes, frames, EMBEDDING) to (scenes, steps, CONTEXT_WIDTH)."""
        padded = functional.pad(embedding, (0, 0, 0, DELAY + -embedding.shape[1] % STEP))
        hidden = self.entry(padded.reshape(len(embedding), -1, STEP * EMBEDDING))
        for index, (block, dilation) in enumerate(zip(self.blocks, CENTRED + CAUSAL, strict=True)):
            joined = functional.pad(hidden, (0, 0, 2 * dilation, 0))
            middle = joined[:, dilation:-dilation]
            change = block(torch.cat((joined[:, : -2 * dilation], middle, hidden), dim=-1)).relu()
            if self.training:
                change = change * functional.dropout(torch.ones_like(change[:, :1]), _DROPOUT)
            hidden = (middle if index < len(CENTRED) else hidden) + change
        return hidden[:, DELAY // STEP :]


class Causal(nn.Module):
    """A convolution over (scenes, channels, bands, time) that reads only the past, and so can run on a stream.

    Given its `bands`, it learns an offset for each, which tells the later layers where in the spectrum they are.
    """

    def __init__(
        self,
        channels: tuple[int, int],
        kernel: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        dilation: int = 1,
        bands: int = 0,
    ) -> None:
        super().__init__()
        self.past = (kernel[1] - 1) * dilation + 1 - stride[1]
        self.margin = (kernel[0] - 1) // 2
        self.convolution = nn.Conv2d(*channels, kernel, stride, (self.margin, 0), (1, dilation))
        self.band_offsets = nn.Parameter(0.1 * torch.randn(channels[1] * bands)) if bands else None

    def forward(self, planes: Tensor) -> Tensor:
        out = self.convolution(functional.pad(planes, (self.past, 0)))
        return out if self.band_offsets is None else out + self.band_offsets.view(-1, out.shape[2], 1).to(out.dtype)


class VerifierNetwork(nn.Module):
    """Convolutions over time and frequency together, then along time, then a summary of the last 2.5 s.

    It shares nothing with the other two networks, so that its mistakes are its own.
    """

    def __init__(self, labels: int) -> None:
        super().__init__()
        width = VERIFIER_WIDTH
        self.down = nn.ModuleList(
            [
                Causal((2, 24), (5, 4), (2, 2), bands=BANDS // 2),
                Causal((24, 48), (3, 4), (2, 2), bands=BANDS // 4),
                Causal((48, 64), (3, 4), (2, 2), bands=BANDS // 8),
            ]
        )
        self.within = nn.ModuleList(
            [Causal((24, 24), (3, 3)), Causal((48, 48), (3, 3)), Causal((64, 64), (3, 3), dilation=2)]
        )
        self.pulses = nn.ModuleList([Causal((1, 24), (3, 16), (1, 2 * QUARTERS)), Causal((24, 48), (1, 2), (1, 2))])
        self.entry = Causal((3 * 64, width), (1, 1))
        self.blocks = nn.ModuleList(Causal((width, width), (1, 3), dilation=dilation) for dilation in (1, 3, 9))
        self.summary = Causal((2 * width, width), (1, 1))
        self.head = Head(width, 1, labels)
        self.scale = nn.Buffer(torch.tensor(PLANE_SCALES).repeat_interleave(BANDS), persistent=False)
        self.offset = nn.Buffer(torch.tensor(PLANE_OFFSETS).repeat_interleave(BANDS), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """From (scenes, frames, COLUMNS) to (scenes, steps, VERIFIER_WIDTH). `graphs.verifier_model` does the same."""
        padded = functional.pad(rows[..., columns.SHAPE :], (0, 0, 0, VERIFIER_DELAY + -rows.shape[1] % VERIFIER_STEP))
        planes = ((padded + self.offset) * self.scale).unflatten(2, (3, BANDS))
        hidden = planes[:, :, :2].permute(0, 2, 3, 1).contiguous(memory_format=torch.channels_last)
        pulses = planes[:, :, 2].unflatten(2, (PULSE_BANDS, QUARTERS)).transpose(1, 2).flatten(2)[:, None]
        pulses = self.pulses[1](self.pulses[0](pulses).relu().contiguous(memory_format=torch.channels_last))
        for index, (down, within) in enumerate(zip(self.down, self.within, strict=True)):
            hidden = (down(hidden) + pulses if index == 1 else down(hidden)).relu()
            hidden = (hidden + within(hidden)).relu()
        hidden = self.entry(functional.max_pool2d(hidden, (3, 1), (2, 1)).flatten(1, 2)[:, :, None])
        for block in self.blocks:
            hidden = hidden + functional.dropout2d(block(hidden).relu(), _DROPOUT, self.training)
        past = functional.pad(hidden.relu(), (POOLED_STEPS - 1, 0))
        pools = [pool(past, (1, POOLED_STEPS), 1) for pool in (functional.max_pool2d, functional.avg_pool2d)]
        hidden = hidden + self.summary(torch.cat(pools, dim=1))
        return hidden[:, :, 0, VERIFIER_DELAY // VERIFIER_STEP :].mT


class Hidden(NamedTuple):
    """What each network hands to its head."""

    frame: Tensor
    context: Tensor
    verifier: Tensor


class Networks(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.frame = FrameNetwork(labels)
        self.context = ContextNetwork(labels)
        self.verifier = VerifierNetwork(labels)

    def forward(self, rows: Tensor) -> Hidden:
        embedding = self.frame(rows)
        return Hidden(embedding, self.context(embedding), self.verifier(rows))
