"""Calls drawn over spectrograms. Matplotlib is imported only when something is drawn."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.audio.files.reader import AudioFile
from station.errors import needs_extra
from station.features.spectrograms import decibels, short_time_power
from station.protocol.records import Call

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ROW_SECONDS, MOST_ROWS, ROW_COLUMNS = 20, 12, 1250
TOP_HZ = 8000


class Overview(NamedTuple):
    """A spectrogram [bands, columns] in dB from 0 Hz and 0 s. A column holds the loudest of the frames within it."""

    levels: NDArray[np.float32]
    column_seconds: float
    top_hz: float


def new_figure(width: float, height: float) -> "Figure":
    with needs_extra("train"):
        import matplotlib
        from matplotlib.figure import Figure

    # Labels and file names are users' text, in which a dollar sign starts no formula.
    matplotlib.rcParams["text.parse_math"] = False
    return Figure((width, height), layout="constrained")


def overview(
    blocks: Iterable[NDArray[np.float32]], rate: int, seconds: float, column_seconds: float, top_hz: float = TOP_HZ
) -> Overview:
    """Memory depends on the number of columns alone."""
    size = 2 ** round(math.log2(rate * 0.025))
    hop = min(size, int(column_seconds * rate))
    bands = min(int(top_hz * size / rate), size // 2)
    power = np.zeros((max(1, math.ceil(seconds / column_seconds)), bands), np.float32)
    done = 0
    for block in filter(len, blocks):
        frames = short_time_power(block, size, hop, size)[:, :bands]
        times = (done + hop * (np.arange(len(frames)) + 0.5)) / rate
        columns, firsts = np.unique(np.minimum(times // column_seconds, len(power) - 1).astype(int), return_index=True)
        power[columns] = np.fmax(power[columns], np.maximum.reduceat(frames, firsts))
        done += len(block)
    return Overview(decibels(power.T), column_seconds, bands * rate / size)


def draw(axes: "Axes", view: Overview, calls: Sequence[Call], labels: Sequence[str], start: float, end: float) -> None:
    """The stretch from `start` to `end`, under a lane for each label. Calls get a box each where there is room."""
    first, last = round(start / view.column_seconds), round(end / view.column_seconds)
    levels, top = view.levels[:, first:last], view.top_hz / 1000
    quiet, loud = np.percentile(view.levels[2:, ::3], [40, 99.9])
    edges = start + view.column_seconds * np.arange(levels.shape[1] + 1)
    axes.imshow(
        levels,
        cmap="gray_r",
        vmin=max(quiet, loud - 60),
        vmax=max(loud, quiet + 25),
        extent=(start, edges[-1], 0, top),
        origin="lower",
        aspect="auto",
    )
    lane = top * min(0.05, 0.4 / max(len(labels), 1))
    for index, label in enumerate(labels):
        shown = [call for call in calls if call.label == label and call.end >= start and call.start < end]
        held = np.zeros(len(edges), bool)
        for call in shown:
            left, right = (int((time - start) / view.column_seconds) for time in (call.start, call.end))
            held[max(left, 0) : right + 2] = True
        colour = _colour(index)
        axes.fill_between(edges, top + index * lane, top + (index + 0.8) * lane, held, color=colour, linewidth=0.5)
        for call in shown if end - start < 3 * ROW_SECONDS else ():
            box = ((call.peak_hz or 0) / 1000 - 0.5, 1.0)
            axes.broken_barh([(call.start, call.end - call.start)], box, facecolor="none", edgecolor=colour)
    axes.set(xlim=(start, end), ylim=(0, top + len(labels) * lane), ylabel="kHz")
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= top])


def add_legend(figure: "Figure", labels: Sequence[str]) -> None:
    from matplotlib.patches import Patch

    if labels:
        patches = [Patch(color=_colour(index)) for index in range(len(labels))]
        columns = math.ceil(len(labels) / math.ceil(len(labels) / 5))
        figure.legend(patches, labels, loc="outside lower center", ncols=columns, frameon=False)


def plot_calls(audio: Path, calls: Sequence[Call], output: Path, channel: int | None = None) -> None:
    """Write a picture of a file of any length: rows of 20 s, or 12 longer rows for more than 4 minutes."""
    top_hz = max([TOP_HZ, *(1.2 * (call.peak_hz or 0) for call in calls)])
    with AudioFile(audio, channel) as sound:
        rows = min(max(math.ceil(sound.seconds / ROW_SECONDS), 1), MOST_ROWS)
        figure = new_figure(14, 0.9 + 1.9 * rows)
        row_seconds = max(ROW_SECONDS, math.ceil(sound.seconds / rows)) if rows > 1 else max(sound.seconds, 2)
        view = overview(sound.blocks(), sound.rate, rows * row_seconds, row_seconds / ROW_COLUMNS, top_hz)
        view = view._replace(levels=view.levels[:, : max(1, math.ceil(sound.seconds / view.column_seconds))])
    labels = sorted({call.label for call in calls})
    for row, axes in enumerate(figure.subplots(rows, squeeze=False)[:, 0]):
        draw(axes, view, calls, labels, row * row_seconds, (row + 1) * row_seconds)
        axes.xaxis.set_major_formatter(lambda seconds, _: _clock(seconds))
    figure.suptitle(f"{audio.name.encode(errors='replace').decode()}: {len(calls)} call{'s' * (len(calls) != 1)}")
    add_legend(figure, labels)
    figure.savefig(output, dpi=100, pil_kwargs={"compress_level": 3})


def _colour(index: int) -> str:
    return f"C{index}" if index < 7 else ("C8", "C9", "navy", "lime", "magenta", "gold", "teal")[index % 7]


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 2), 60)
    hours, minutes = divmod(int(minutes), 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{rest:05.2f}".rstrip("0").rstrip(".")
