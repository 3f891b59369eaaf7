"""The tables and pictures of the temporal study."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from station.features.columns import FEATURE_NAMES
from station.plot import new_figure
from station.studies.temporal.rounds import REDUCED_FEATURES, Choice, Round, scores
from station.studies.temporal.trials import METHODS, WITH_CLASSIFIER, WITH_WINDOW, ReceiptScheduler, Trial
from station.training.evaluation.metrics import Bootstrap, Score, interval, outperforming
from station.training.recipes.framewise.classifiers import CLASSIFIERS
from station.training.recipes.framewise.methods import FRAME_METHODS, LIQR_FRAMES
from station.training.recipes.framewise.sounds import Classes, Sound
from station.training.report import Report, Row

Key = tuple[str, str]
Scores = dict[str, Score]

BASELINE = ("baseline", "NTA")
SUMMARY = {
    BASELINE: "NTA18",
    ("reduced", "NTA"): "NTA5",
    ("optimum", "NTA"): "NTA, optimum features",
    ("reduced", "SW"): "SW, 5 features",
    ("optimum", "SW"): "SW, separate optimisation",
    ("joint", "SW"): "SW, joint optimisation",
    ("paper", "SW"): "SW, the paper's settings",
}
FIXED_FRAMES = {"NTA": "", "HMM-F": "all", "LIQR": str(LIQR_FRAMES)}
MARKERS = "osD^vP<>X"


@dataclass(frozen=True)
class Findings:
    """`tested` holds the rounds' test clips in order, and `choices` and `answers` an entry for each round."""

    labels: list[str]
    tested: list[Sound]
    rounds: list[Round]
    choices: list[dict[Key, Choice]]
    answers: list[dict[Trial, ReceiptScheduler]]
    selection: dict[tuple[str, str], Classes]
    seed: int

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap([sound.recording.group for sound in self.tested], seed=self.seed)

    def trials(self, key: Key, classifier: str = "") -> list[Trial]:
        chosen = [choices[key].best for choices in self.choices]
        return [trial._replace(classifier=classifier or trial.classifier) for trial in chosen]

    def found(self, key: Key, classifier: str = "") -> list[ReceiptScheduler]:
        return [answers[trial] for answers, trial in zip(self.answers, self.trials(key, classifier), strict=True)]

    def scores(self, key: Key, classifier: str = "") -> Scores:
        return scores(self.tested, np.concatenate([f.votes for f in self.found(key, classifier)]), self.bootstrap)

    def row(self, key: Key, name: str) -> Row:
        frames = FIXED_FRAMES.get(key[1], by_round(found.frames for found in self.found(key)))
        score = self.scores(key)
        return {
            "Method": name,
            "Features": by_round(trial.features for trial in self.trials(key)),
            "Frames": frames,
            "Best classifier": by_round(trial.classifier for trial in self.trials(key)),
            **score,
            "P(AUC above NTA18)": outperforming(score["AUC"], self.scores(BASELINE)["AUC"]),
        }

    def validated(self, method: str, features: int, window: int) -> float:
        """The mean over the rounds of the best validation AUC among the classifiers that searched every window."""
        widest = Trial(method, features, self.rounds[0].effort.windows[-1])
        best = []
        for turn in self.rounds:
            names = [
                name
                for name in ["", *CLASSIFIERS]
                if all(widest._replace(window=w, classifier=name) in turn.validated for w in turn.effort.windows)
            ]
            best.append(max(turn.validated[Trial(method, features, window, name)] for name in names))
        return float(np.mean(best))


def by_round(values: Iterable[object]) -> str:
    texts = list(map(str, values))
    return texts[0] if len(set(texts)) == 1 else " / ".join(texts)


def describe(report: Report, findings: Findings) -> list[Row]:
    """Fill the report, and return its summary."""
    report.section(
        "Summary",
        f"{len(findings.tested)} clips of {len(findings.labels)} labels from {findings.bootstrap.groups} groups, "
        f"each tested in one of {len(findings.rounds)} rounds. A round makes its choices on its own validation clips; "
        "where the rounds differ, a cell lists them in turn. Scores are in percent. Small figures are 95% intervals "
        "from 1,000 bootstrap samples of groups.",
    )
    summary = [findings.row(key, name) for key, name in SUMMARY.items()]
    report.table("summary", summary)
    report.picture("bootstrap", distributions({name: findings.scores(key) for key, name in SUMMARY.items()}))
    describe_winner(report, findings)
    describe_methods(report, findings)
    describe_improvements(report, findings)
    describe_optimisation(report, findings)
    describe_selection(report, findings)
    report.section("Clips", "The part that each recording played in each round.")
    roles = [
        {"Round": number, "Role": role, "Label": ["", *findings.labels][sound.kind]}
        | {"Group": sound.recording.group, "File": str(sound.recording.path)}
        for number, turn in enumerate(findings.rounds, 1)
        for role, sounds in (("pattern", turn.patterns), ("validation", turn.validation), ("test", turn.test))
        for sound in sounds
    ]
    report.table("clips", roles, shown=False)
    return summary


def describe_winner(report: Report, findings: Findings) -> None:
    tried = [trial for trial in findings.rounds[0].validated if all(trial in t.validated for t in findings.rounds)]
    best = max(
        (trial for trial in tried if trial.method in FRAME_METHODS),
        key=lambda trial: sum(turn.validated[trial] for turn in findings.rounds),
    )
    name = f"{best.method}-{best.classifier}-r{best.features}".lower() + f"-w{best.window}" * (
        best.method in WITH_WINDOW
    )
    report.section(
        "To deploy",
        f"Of the frame-based settings that every round tried, the best on the validation clips is trained by: "
        f"station train DATA --recipe {name} --output MODEL",
    )


def describe_methods(report: Report, findings: Findings) -> None:
    everything = []
    for table, heading in (
        ("reduced", f"Every method with {REDUCED_FEATURES} features (the paper's Table 6)"),
        ("optimum", "Every method with the optimum number of features (Table 8)"),
    ):
        report.section(heading, "Frames is the window, HMM-ROI's segment length, or VAR's order.")
        rows = [findings.row(BASELINE, "NTA18"), *(findings.row((table, method), method) for method in METHODS)]
        report.table(f"methods_{table}", rows)
        figure = new_figure(11, 4.6)
        methods, classifiers = figure.subplots(1, 2)
        for index, row in enumerate(rows):
            roc_point(methods, row, MARKERS[index % len(MARKERS)], f"C{index - 1}" if index else "black", row["Method"])
        for method in WITH_CLASSIFIER:
            for name, marker in zip(CLASSIFIERS, MARKERS, strict=True):
                score = findings.scores((table, method), name)
                roc_point(classifiers, score, marker, f"C{METHODS.index(method)}")
                everything.append({"Features": table, "Method": method, "Classifier": name, **score})
        for name, marker in zip(CLASSIFIERS, MARKERS, strict=True):
            classifiers.plot([], [], marker, color="grey", label=name)
        roc_axes(methods, "Each method's chosen classifier")
        roc_axes(classifiers, "All nine classifiers, coloured by method")
        report.picture(f"roc_{table}", figure)
    report.table("classifiers", everything, shown=False)


def describe_improvements(report: Report, findings: Findings) -> None:
    report.section("Improvement over NTA18 (Tables 11 and 12)", "In points, then as the probability of outperforming.")
    baseline = findings.scores(BASELINE)
    rivals = {name: findings.scores(key) for key, name in SUMMARY.items() if key != BASELINE}
    for table, compare in (("improvement", np.subtract), ("outperforming", outperforming)):
        rows = [
            {"Method": name} | {metric: compare(found[metric], baseline[metric]) for metric in found}
            for name, found in rivals.items()
        ]
        report.table(table, rows)


def describe_optimisation(report: Report, findings: Findings) -> None:
    report.section("Features and windows", "AUC on the validation clips, averaged over the rounds.")
    effort = findings.rounds[0].effort
    figure = new_figure(11, 4)
    by_features, by_window = figure.subplots(1, 2)
    for name, marker in zip(CLASSIFIERS, MARKERS, strict=True):
        curve = [np.mean([t.validated[Trial("NTA", r, 1, name)] for t in findings.rounds]) for r in effort.features]
        by_features.plot(effort.features, curve, marker=marker, markersize=4, linewidth=1, label=name)
    by_features.set(
        title="NTA", xlabel="Features", ylabel="AUC", xticks=effort.features[:: 1 + len(effort.features) // 10]
    )
    for method in WITH_WINDOW:
        aucs = [findings.validated(method, REDUCED_FEATURES, window) for window in effort.windows]
        by_window.plot(effort.windows, aucs, marker="o", color=f"C{METHODS.index(method)}", label=method)
    by_window.set(title=f"{REDUCED_FEATURES} features", xlabel="Frames", ylabel="AUC", xticks=effort.windows)
    for axes in (by_features, by_window):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    report.picture("separate_optimisation", figure)

    grid = np.array([[findings.validated("SW", r, w) for r in effort.joint_features] for w in effort.windows])
    figure = new_figure(7, 4.6)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(grid, origin="lower", aspect="auto", cmap="YlGn"), label="AUC")
    for (row, column), value in np.ndenumerate(grid):
        colour = "white" if value > grid.min() + 0.6 * np.ptp(grid) else "black"
        weight = "bold" if value == grid.max() else "normal"
        axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, weight=weight)
    axes.set_xticks(range(grid.shape[1]), map(str, effort.joint_features))
    axes.set_yticks(range(grid.shape[0]), map(str, effort.windows))
    axes.set(title="SW, features by window", xlabel="Features", ylabel="Frames")
    report.picture("features_by_window", figure)
    trials = [
        {"Round": number, **dict(zip(map(str.title, Trial._fields), trial, strict=True)), "AUC": auc}
        for number, turn in enumerate(findings.rounds, 1)
        for trial, auc in turn.validated.items()
    ]
    report.table("validation", trials, shown=False)

    report.section("Separability", "The Jensen-Shannon index of each feature on each round's patterns, from 0 to 1.")
    indices = np.transpose([turn.separable for turn in findings.rounds])
    ranking = [
        {"Feature": FEATURE_NAMES[feature]} | {f"Round {n}": value for n, value in enumerate(indices[feature], 1)}
        for feature in np.argsort(-indices.mean(axis=1))
    ]
    report.table("separability", ranking)


def describe_selection(report: Report, findings: Findings) -> None:
    report.section(
        "Instance selection against cross-validation",
        "The AUC of NTA18 on four folds, trained on patterns or on every clip of the other folds.",
    )
    found = {key: scores(findings.tested, votes, findings.bootstrap) for key, votes in findings.selection.items()}
    ways = list(dict.fromkeys(way for way, _ in found))
    aucs = {name: [found[way, name]["AUC"] for way in ways] for name in CLASSIFIERS}
    aucs["Mean"] = list(np.mean(list(aucs.values()), axis=0))
    rows = [
        {"Classifier": name, **dict(zip(ways, pair, strict=True)), "P(selection is better)": outperforming(*pair)}
        for name, pair in aucs.items()
    ]
    report.table("instance_selection", rows)


def roc_point(axes: Axes, score: Row, marker: str, colour: str, label: str | None = None) -> None:
    axes.plot(100 - score["SPC"][0], score["SNS"][0], marker, color=colour, label=label, alpha=0.85, clip_on=False)


def roc_axes(axes: Axes, title: str) -> None:
    right = axes.get_xlim()[1] * 1.2
    axes.plot([0, 100], [0, 100], color="lightgrey", linestyle="--")
    axes.set(title=title, xlabel="100 - SPC", ylabel="SNS", xlim=(0, right), ylim=(0, 100))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def distributions(by_method: Mapping[str, Scores]) -> Figure:
    figure = new_figure(11, 4)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, metric in zip(panels, ("AUC", "ACC"), strict=True):
        for position, found in enumerate(by_method.values()):
            samples = found[metric][1:][np.isfinite(found[metric][1:])]
            if len(samples) and np.ptp(samples) > 1e-9:
                axes.violinplot(samples, [position], orientation="horizontal", widths=0.85, showextrema=False)
            axes.hlines(position, *interval(found[metric]), color="black", linewidth=1)
            axes.plot(found[metric][0], position, "ko", markersize=4)
        axes.set(xlabel=f"{metric} over the bootstrap samples")
    panels[0].set_yticks(range(len(by_method)), list(by_method))
    panels[0].invert_yaxis()
    return figure
