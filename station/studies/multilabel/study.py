"""Xie 2017: several species in a clip, from what an ImageNet network sees in its spectrogram."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from numpy.typing import NDArray

from station.features.extractor import FEATURE_NAMES, FeatureSettings, extract
from station.features.spectrograms import CQT_HZ, FFT_HZ, GAMMATONE_HZ, RATE, SPECTROGRAMS
from station.plot import new_figure
from station.studies.multilabel.controls import Describe, control_rows
from station.studies.multilabel.embeddings import Network, embed, picture
from station.studies.multilabel.mixtures import Clips, mixed_clips, real_clips
from station.studies.multilabel.relevance import IN_THE_PAPER, Outcome, predict_fold
from station.training.data.clips import as_decisions, comparable_labels, cut
from station.training.data.dataset import Recording
from station.training.data.splits import group_folds
from station.training.evaluation.metrics import Bootstrap, Score, interval, multi_label_scores, outperforming
from station.training.progress import progress
from station.training.report import Report, Row

FOLDS = 5
HAND_CRAFTED = "MPEG-7"
MAIN_SPECTROGRAM = "Gammatone"

Source = tuple[str, str, str]  # Of features: a network, its layer and a spectrogram.


class Setup(NamedTuple):
    network: str
    layer: str
    spectrogram: str
    classifier: str


def study_clips(recordings: Sequence[Recording], count: int, seed: int) -> tuple[Clips, list[str], bool]:
    """The clips, their labels, and whether they are synthetic: so they are unless a tenth already hold two labels."""
    excerpts = cut(recordings)
    labels = comparable_labels(recordings, groups=3)
    truth = as_decisions((item.labels for item in excerpts), labels)
    folds = group_folds([item.recording.group for item in excerpts], truth, FOLDS, seed)
    voices = truth.sum(axis=1)
    synthetic = bool((voices > 1).sum() < (voices > 0).sum() / 10)
    return (mixed_clips if synthetic else real_clips)(excerpts, folds, labels, count, seed), labels, synthetic


def hand_crafted(clips: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.stack([feature_statistics(samples) for samples in clips])


def feature_statistics(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each MPEG-7 feature's mean, deviation and three percentiles, and its mean over the loudest tenth of frames."""
    frames = extract(samples, FeatureSettings(rate=RATE))[:, : len(FEATURE_NAMES)]
    power = frames[:, FEATURE_NAMES.index("relevant_power")]
    loud = frames[power >= np.percentile(power, 90)]
    return np.concatenate([frames.mean(0), frames.std(0), *np.percentile(frames, [10, 50, 90], axis=0), loud.mean(0)])


def run(
    recordings: Sequence[Recording],
    output: Path,
    networks: Sequence[Network],
    count: int,
    cache: Path,
    quick: bool = False,
    seed: int = 0,
) -> list[Row]:
    """Write the report, and return its last table."""
    report = Report(output, "Multi-label study (Xie 2017)", digits=3)
    clips, labels, synthetic = study_clips(recordings, count, seed)
    features = {
        (network.name, layer, kind): values
        for network in networks
        for (layer, kind), values in embed(network, clips.samples, cache).items()
    }
    features[HAND_CRAFTED, "", ""] = hand_crafted(clips.samples)
    # As in the paper, forests grow on one source a network: on all of them they would take most of the time.
    main = [(network.name, network.main_layer, MAIN_SPECTROGRAM) for network in networks]
    main.append((HAND_CRAFTED, "", ""))
    setups = [Setup(*source, name) for source in features for name in IN_THE_PAPER if name != "RF" or source in main]
    outcomes = cross_validate(setups, features, clips, quick)
    bootstrap = Bootstrap(clips.groups, seed=seed)

    def score(by_fold: Sequence[Outcome]) -> dict[str, Score]:
        said = np.zeros_like(clips.truth)
        for fold, outcome in zip(np.unique(clips.folds), by_fold, strict=False):
            said[clips.folds == fold] = outcome.said
        return multi_label_scores(clips.truth, said, bootstrap, clips.unsure)

    def best_of(network: str) -> dict[str, Score]:
        candidates = [by_fold for setup, by_fold in outcomes.items() if setup.network == network]
        return score([min(rivals, key=lambda outcome: outcome.search_loss) for rivals in zip(*candidates, strict=True)])

    scores = {setup: score(by_fold) for setup, by_fold in outcomes.items()}
    summary = {name: best_of(name) for name in dict.fromkeys(setup.network for setup in scores)}
    summary["Baseline (no labels)"] = score([])
    rival = summary[HAND_CRAFTED]["Hamming loss"]
    comparison: list[Row] = [
        {"Method": name, **found, f"P(Hamming loss below {HAND_CRAFTED})": outperforming(rival, found["Hamming loss"])}
        for name, found in summary.items()
    ]
    describe_clips(report, clips, labels, synthetic, quick)
    describe_scores(report, main, scores, comparison)
    report.section(
        "Controls",
        "Hamming loss on Gammatone and fc7 (or the middle layer named). Planted whistles are synthetic and easy: a "
        "method that misses them is broken. The paper splits by clip, which lets a classifier know a recording again. "
        "LogReg, a logistic regression, is not among the paper's classifiers.",
    )
    report.table("controls", control_rows(clips, describers(networks, cache), quick, seed))
    report.write()
    return comparison


def describers(networks: Sequence[Network], cache: Path) -> dict[str, Describe]:
    """By name, the functions that give clips the paper's choice of features."""

    def by_network(network: Network, clips: NDArray[np.float32]) -> NDArray[np.float32]:
        return embed(network, clips, cache, [MAIN_SPECTROGRAM])[network.main_layer, MAIN_SPECTROGRAM]

    return {**{network.name: partial(by_network, network) for network in networks}, HAND_CRAFTED: hand_crafted}


def cross_validate(
    setups: Sequence[Setup], features: dict[Source, NDArray[np.float32]], clips: Clips, quick: bool
) -> dict[Setup, list[Outcome]]:
    tasks = [(setup, fold) for setup in setups for fold in np.unique(clips.folds)]
    results = Parallel(n_jobs=-1, return_as="generator")(
        delayed(predict_fold)(s.classifier, features[s[:3]], clips.truth, clips.unsure, clips.folds, fold, quick)
        for s, fold in tasks
    )
    outcomes: dict[Setup, list[Outcome]] = {setup: [] for setup in setups}
    for outcome, (setup, _) in zip(progress(results, "Classifiers", "folds", len(tasks)), tasks, strict=True):
        outcomes[setup].append(outcome)
    return outcomes


def describe_clips(report: Report, clips: Clips, labels: list[str], synthetic: bool, quick: bool) -> None:
    if quick:
        report.warning("A quick run: few clips and small grids. Leave out --quick for figures to quote.")
    kind = "synthetic mixes of one to three labels, each made within one fold" if synthetic else "real clips"
    report.section(
        "Clips",
        f"{len(clips.samples)} {kind}, of 10 s at 16 kHz, in {len(set(clips.folds))} folds of whole groups. "
        "Small figures under a score are its 95% interval, from 1,000 bootstrap samples of groups.",
    )
    report.table(
        "labels", [{"Label": label, "Clips": int(n)} for label, n in zip(labels, clips.truth.sum(0), strict=True)]
    )
    rows = [
        {
            "Fold": int(fold),
            "Labels": ";".join(np.compress(truth, labels)),
            "Sources": ";".join(f"{item.recording.path} at {item.start:g} s" for item in sources),
        }
        for fold, truth, sources in zip(clips.folds, clips.truth, clips.sources, strict=True)
    ]
    report.table("clips", rows, shown=False)
    example = int(clips.truth.sum(axis=1).argmax())
    figure = new_figure(11, 3.4)
    figure.suptitle(("Synthetic mix: " if synthetic else "") + ", ".join(np.compress(clips.truth[example], labels)))
    for axes, (name, spectrogram), hz in zip(
        figure.subplots(1, 3), SPECTROGRAMS.items(), (FFT_HZ, CQT_HZ, GAMMATONE_HZ), strict=True
    ):
        axes.imshow(picture(spectrogram(clips.samples[example])), aspect="auto", extent=(0, 10, 0, len(hz)))
        ticks = [0.1, 1, 2, 4, 7]
        axes.set_yticks(np.searchsorted(hz / 1000, ticks), map(str, ticks))
        axes.set(title=name, xlabel="Seconds", ylabel="kHz")
    report.picture("spectrograms", figure)


def describe_scores(
    report: Report, main: Sequence[Source], scores: dict[Setup, dict[str, Score]], comparison: Sequence[Row]
) -> None:
    def rows(setups: Sequence[Setup]) -> list[Row]:
        return [{**dict(zip(map(str.title, Setup._fields), s, strict=True)), **scores[s]} for s in setups]

    report.section("Layers and spectrograms (the paper's Table I)", "A decision tree for each label.")
    trees = [setup for setup in scores if setup.classifier == "DecTr" and setup.network != HAND_CRAFTED]
    report.table("representations", rows(sorted(trees, key=lambda setup: setup[:2])))
    report.section(
        "Networks and classifiers (Table II)",
        "On the paper's choice, made here before any result: Gammatone, and fc7 or else the middle layer named.",
    )
    report.table("classifiers", rows([setup for setup in scores if setup[:3] in main]))
    report.section(
        "Against hand-crafted features and the baseline (Table III)",
        "For each fold, the layer, spectrogram and classifier are those that did best on the other folds.",
    )
    report.table("comparison", comparison)
    report.section("Every combination", "Hamming loss, with its 95% interval. Lower is better.")
    report.picture("hamming_loss", loss_chart(scores, comparison[-1]["Hamming loss"][0]))
    report.table("all_results", rows(list(scores)), shown=False)


def loss_chart(scores: dict[Setup, dict[str, Score]], baseline: float) -> Figure:
    sources = list(dict.fromkeys(setup[:3] for setup in scores))
    figure = new_figure(9, 1.3 + 0.42 * len(sources))
    axes = figure.subplots()
    for index, (classifier, marker) in enumerate(zip(IN_THE_PAPER, "os^", strict=True)):
        setups = [setup for setup in scores if setup.classifier == classifier]
        losses = [scores[setup]["Hamming loss"] for setup in setups]
        heights = [sources.index(setup[:3]) + 0.22 * (index - 1) for setup in setups]
        axes.hlines(heights, *np.transpose([interval(loss) for loss in losses]), color=f"C{index}", alpha=0.5)
        axes.plot([loss[0] for loss in losses], heights, marker, color=f"C{index}", label=classifier)
    axes.axvline(baseline, color="grey", linestyle="--", label="Baseline")
    axes.set_yticks(range(len(sources)), [f"{Path(name).name} {layer} {kind}".strip() for name, layer, kind in sources])
    axes.set(xlabel="Hamming loss", ylim=(len(sources) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
