"""The tables and pictures of `station evaluate`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from station.detect.model import Model
from station.plot import add_legend, draw, new_figure, overview
from station.protocol.labels import species_of
from station.training.data.clips import as_decisions, read
from station.training.data.dataset import Recording
from station.training.evaluation.evaluate import SNRS_DB, ClipResults, NoiseTrial, score_recordings, try_in_noise
from station.training.evaluation.metrics import Bootstrap, count, interval, macro, ratio
from station.training.report import Report, Row

log = logging.getLogger(__name__)

ALL = "All labels"
FALSE_CLIPS = "False clips an hour"
_WORST = 6
_COLLAR_SECONDS = 0.1


def evaluate(recordings: Sequence[Recording], folder: Path | None, output: Path) -> list[Row]:
    """Write the report on the bundle in `folder`, or on the default model, and return its first table."""
    model = Model.load(folder)
    report = Report(output, f"Evaluation of model {model.id}", digits=3)
    results = score_recordings(recordings, folder)
    for text in cautions(model, results):
        log.warning(text)
        report.warning(text)
    report.section(
        "Precision and recall",
        f"{len(results.excerpts)} clips from {results.bootstrap.groups} groups, at the model's own thresholds. "
        f"False clips are counted on the {background_hours(results).sum():.2f} hours of background. Small figures "
        "are 95% intervals from 1,000 bootstrap samples of groups. A file's label holds all of its clips, "
        "so a clip in which the animal pauses counts as a miss.",
    )
    rows = label_rows(results)
    report.table("labels", rows)
    report.picture("precision_recall", label_chart(rows))
    if timed := call_rows(results):
        report.section(
            "Calls against timed labels",
            "A labelled call is found, and a detected call is right, where the two come within 0.1 s of each other.",
        )
        report.table("calls", timed)
    describe_confusion(report, results)
    describe_noise(report, try_in_noise(results, folder), results.labels)
    describe_mistakes(report, results, model.rate)
    report.write()
    return rows


def cautions(model: Model, results: ClipResults) -> list[str]:
    texts = []
    groups = {item.recording.group for item in results.excerpts}
    if seen := sorted(groups & set(model.training.get("groups", ()))):
        texts.append(
            f"The model was trained on {len(seen)} of these {len(groups)} groups ({', '.join(seen[:3])}"
            f"{', ...' * (len(seen) > 3)}), so these figures flatter it. Evaluate on other groups, as with --folds."
        )
    if strangers := _strangers(results):
        texts.append(f"The model does not know {', '.join(strangers)}. Any label that it gives them counts as false.")
    if results.bootstrap.groups < 5:
        texts.append(
            f"With {results.bootstrap.groups} of the 5 or more groups that they need, intervals are too narrow."
        )
    return texts


def _strangers(results: ClipResults) -> list[str]:
    known = {name for label in results.labels for name in (label, species_of(label))}
    return sorted({label for item in results.excerpts for label in item.labels} - known)


def background_hours(results: ClipResults) -> NDArray[np.float64]:
    return np.array([(item.end - item.start) * item.is_background for item in results.excerpts]) / 3600


def label_rows(results: ClipResults) -> list[Row]:
    """A row for each label, then their mean; its false clips are those with any label."""
    counts = count(results.truth, results.said, results.bootstrap, results.unsure)
    hours = background_hours(results)
    false = np.column_stack([results.said, results.said.any(axis=1)]) & (hours > 0)[:, None]
    an_hour = ratio(results.bootstrap.sum(false), results.bootstrap.sum(hours)[:, None])
    ranking = np.array(
        [
            average_precision_score(truth[~unsure], scores[~unsure]) if truth.any() else np.nan
            for truth, scores, unsure in zip(results.truth.T, results.scores.T, results.unsure.T, strict=True)
        ]
    )
    # A label that the data lack has no F1 to speak of; its false alarms show in its precision.
    f1 = np.where(np.isnan(counts.recall), np.nan, counts.f1)
    shares = {"Precision": counts.precision, "Recall": counts.recall, "F1": f1}
    shares = {name: np.column_stack([share, macro(share)]) for name, share in shares.items()}
    held = np.column_stack([results.truth, results.truth.any(axis=1)])
    groups = np.array([item.recording.group for item in results.excerpts])
    holders = np.array([len(set(groups[clips])) for clips in held.T])
    shares["Recall"][1:, holders < 2] = np.nan  # One group, drawn again and again, would look certain.
    return [
        {"Label": label, "Clips": int(held[:, index].sum()), "Groups": int(holders[index])}
        | {name: share[:, index] for name, share in shares.items()}
        | {"Average precision": float([*ranking, macro(ranking)][index]), FALSE_CLIPS: an_hour[:, index]}
        for index, label in enumerate([*results.labels, ALL])
    ]


def label_chart(rows: Sequence[Row]) -> Figure:
    figure = new_figure(11, 1 + 0.35 * len(rows))
    panels = figure.subplots(1, 3, sharey=True)
    for axes, column in zip(panels, ("Precision", "Recall", FALSE_CLIPS), strict=True):
        axes.hlines(range(len(rows)), *np.transpose([interval(row[column]) for row in rows]), alpha=0.5, linewidth=3)
        axes.plot([row[column][0] for row in rows], range(len(rows)), "o", clip_on=False)
        axes.set(title=column, xlim=(0, max(axes.get_xlim()[1], 1) if column == FALSE_CLIPS else 1))
        axes.grid(alpha=0.3)
    panels[0].set_yticks(range(len(rows)), [row["Label"] for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure


def call_rows(results: ClipResults) -> list[Row]:
    timed = [recording for recording in results.calls if recording.spans]
    if not timed:
        return []
    tallies = np.zeros((len(timed), len(results.labels), 4))
    for tally, recording in zip(tallies, timed, strict=True):
        for row, label in zip(tally, results.labels, strict=True):
            marked, found = (
                np.array([(item.start, item.end) for item in items or () if item.label == label]).reshape(-1, 2)
                for items in (recording.spans, results.calls[recording])
            )
            if len(marked) or label not in {*recording.labels, *recording.unsure}:
                row[:] = _touching(marked, found), len(marked), _touching(found, marked), len(found)
    totals = Bootstrap([recording.group for recording in timed]).sum(tallies)
    return [
        {"Label": label, "Labelled": int(marked[0]), "Detected": int(found[0])}
        | {"Precision": ratio(right, found), "Recall": ratio(heard, marked)}
        for label, (heard, marked, right, found) in zip(results.labels, totals.transpose(1, 2, 0), strict=True)
    ]


def _touching(these: NDArray[np.float64], others: NDArray[np.float64]) -> int:
    """How many of these stretches come within the collar of any of the others."""
    begun = np.searchsorted(np.sort(others[:, 0]), these[:, 1] + _COLLAR_SECONDS, "right")
    over = np.searchsorted(np.sort(others[:, 1]), these[:, 0] - _COLLAR_SECONDS)
    return int((begun > over).sum())


def confusion_rows(results: ClipResults) -> list[Row]:
    """For each true label, how many of its clips were given each label. Another that a clip holds is no confusion."""
    names = [*results.labels, *_strangers(results)]
    held = as_decisions((item.labels for item in results.excerpts), names)
    rows: list[Row] = []
    for name, clips in zip([*names, "Background"], [*held.T, background_hours(results) > 0], strict=True):
        own = np.array(results.labels) == name
        given = (results.said & (own | ~(results.truth | results.unsure)))[clips]
        if clips.any():
            cells = dict(zip(results.labels, given.sum(axis=0).tolist(), strict=True))
            rows.append({"True label": name, "Clips": len(given), **cells, "No label": int((~given.any(axis=1)).sum())})
    return rows


def describe_confusion(report: Report, results: ClipResults) -> None:
    report.section("Confusion", "Numbers of clips, shaded by their share of the row. A clip can get several labels.")
    rows, columns = confusion_rows(results), [*results.labels, "No label"]
    if rows:
        clips = np.array([[row[column] for column in columns] for row in rows])
        shares = clips / np.array([[row["Clips"]] for row in rows])
        figure = new_figure(3.5 + 0.6 * len(columns), 2 + 0.4 * len(rows))
        axes = figure.subplots()
        axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for y, x in np.argwhere(clips):
            axes.text(x, y, clips[y, x], ha="center", va="center", color="white" if shares[y, x] > 0.35 else "black")
        axes.set_xticks(range(len(columns)), columns, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(rows)), [row["True label"] for row in rows])
        axes.set(xlabel="Given", ylabel="True")
        report.picture("confusion", figure)
    report.table("confusion", rows, shown=False)


def describe_noise(report: Report, trial: NoiseTrial, labels: Sequence[str]) -> None:
    if not trial.labels:
        return
    report.section(
        "Recall against signal-to-noise ratio",
        f"Synthetic mixes: {len(trial.labels)} of these clips with "
        f"{'the background recordings' if trial.real_background else 'pink noise'} added. The ratio sets a clip's "
        "loud frames against the added sound's mean level, from 400 to 5000 Hz; the clip's own noise comes on top.",
    )
    bootstrap, members = Bootstrap(trial.groups), np.array(trial.labels)[:, None]
    recalls = {
        label: ratio(bootstrap.sum(trial.found & (members == label)), bootstrap.sum(members == label))
        for label in labels
        if label in trial.labels
    } | {ALL: bootstrap.mean(trial.found)}
    figure = new_figure(9, 4.2)
    axes = figure.subplots()
    axes.fill_between(SNRS_DB, *np.transpose([interval(score) for score in recalls[ALL].T]), color="black", alpha=0.1)
    for label, recall in recalls.items():
        style = {"color": "black", "linewidth": 2.5} if label == ALL else {"linewidth": 1}
        axes.plot(SNRS_DB, recall[0], marker=".", label=label, **style)
    axes.set(xlabel="Signal-to-noise ratio, dB", ylabel="Recall", ylim=(-0.02, 1.02), xticks=SNRS_DB)
    figure.legend(loc="outside right center", frameon=False, ncols=1 + len(recalls) // 18)
    report.picture("recall_by_snr", figure)
    rows = [
        {"Label": label} | {f"At {snr} dB": score for snr, score in zip(SNRS_DB, recall.T, strict=True)}
        for label, recall in recalls.items()
    ]
    report.table("recall_by_snr", rows, shown=False)


def describe_mistakes(report: Report, results: ClipResults, rate: int) -> None:
    rows = []
    for name, title, wrong, worst_first in (
        ("false_alarms", "False alarm", results.said & ~results.truth, -results.scores),
        ("misses", "Miss", results.truth & ~results.said, results.scores),
    ):
        places = sorted(np.argwhere(wrong & ~results.unsure).tolist(), key=lambda place: worst_first[*place])
        worst: dict[Recording, list[int]] = {}
        for clip, label in places:
            item = results.excerpts[clip]
            worst.setdefault(item.recording, [clip, label])
            rows.append(
                {"Mistake": title, "Label": results.labels[label], "Score": float(results.scores[clip, label])}
                | {"File": str(item.recording.path), "Start": item.start, "Holds": ";".join(sorted(item.labels))}
            )
        if worst:
            report.section(
                f"The worst {name.replace('_', ' ')}",
                f"Of {len(places)}, one a file. Boxes are the detector's calls. Listen first: a label may be wrong.",
            )
            report.picture(name, mistake_chart(results, list(worst.values())[:_WORST], rate))
    report.table("mistakes", rows, shown=False)


def mistake_chart(results: ClipResults, places: Sequence[Sequence[int]], rate: int) -> Figure:
    sound = dict(read((results.excerpts[clip] for clip, _ in places), rate))
    lines = -(-len(places) // 2)
    figure = new_figure(11.5, 0.6 + 2.6 * lines)
    for position, (clip, label) in enumerate(places, 1):
        item, axes = results.excerpts[clip], figure.add_subplot(lines, 2, position)
        calls = [
            replace(call, start=call.start - item.start, end=call.end - item.start)
            for call in results.calls[item.recording]
        ]
        seconds = max(item.end - item.start, 0.1)
        draw(axes, overview([sound[item]], rate, seconds, 0.02, rate / 2), calls, results.labels, 0, seconds)
        axes.set_title(
            f"{results.labels[label]} {results.scores[clip, label]:.2f}; labelled "
            f"{', '.join(sorted(item.labels)) or 'background'}\n{item.recording.path.name} from {item.start:g} s",
            fontsize=10,
        )
    add_legend(figure, results.labels)
    return figure
