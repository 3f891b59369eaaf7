from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from station.detect.model import Model
from station.protocol.records import Call
from station.training.data.clips import as_decisions, excerpt
from station.training.data.dataset import Recording, Span, load_dataset
from station.training.evaluation.evaluate import ClipResults, in_model_terms
from station.training.evaluation.metrics import Bootstrap, interval
from station.training.evaluation.report import FALSE_CLIPS, call_rows, cautions, confusion_rows, label_rows
from tests.support import station
from tests.support.whistles import read_table, write_table

LABELS = ("frog", "toad")


def results(*clips):
    """From (true labels, unsure labels, given labels), each a 10 s recording in a group of its own."""
    excerpts = [
        excerpt(Recording(Path(f"{n}.wav"), tuple(held.split()), tuple(unsure.split()), f"site {n}"), 0, 10)
        for n, (held, unsure, _) in enumerate(clips)
    ]
    truth, unsure, said = (as_decisions(map(str.split, column), LABELS) for column in zip(*clips, strict=True))
    return ClipResults(
        LABELS, excerpts, truth, unsure, said, said * 1.0, {}, Bootstrap([e.recording.group for e in excerpts])
    )


WORKED = results(
    ("frog", "", "frog"),
    ("frog", "toad", "frog toad"),
    ("frog", "", "toad"),
    ("frog toad", "", "frog toad"),
    ("cricket", "", "frog"),
    ("", "", "frog toad"),
    ("", "", ""),
    ("", "", ""),
)


def test_precision_recall_and_false_clips_match_a_table_worked_by_hand():
    rows = label_rows(WORKED)
    found = [[row[column][0] for column in ("Precision", "Recall", FALSE_CLIPS)] for row in rows]
    # One background clip in 30 s is 120 an hour, whether it gets one label or two.
    np.testing.assert_allclose(found, [[3 / 5, 3 / 4, 120], [1 / 3, 1, 120], [7 / 15, 7 / 8, 120]])
    assert np.isnan(interval(rows[1]["Recall"])).all()


def test_confusion_passes_over_labels_that_a_clip_may_hold_and_lists_unknown_species():
    assert [list(row.values()) for row in confusion_rows(WORKED)] == [
        ["frog", 4, 3, 1, 0],
        ["toad", 1, 0, 1, 0],
        ["cricket", 1, 1, 0, 0],
        ["Background", 3, 1, 1, 2],
    ]


def test_calls_are_matched_with_timed_labels():
    recording = Recording(Path("a.wav"), ("frog",), spans=(Span("frog", 1, 4), Span("frog", 6, 6), Span("frog", 9, 10)))
    calls = [Call("frog", start, start + 0.2, 1, 1000, 10) for start in (1.2, 3, 6.05, 7.5)]
    frog, _ = call_rows(replace(WORKED, calls={recording: calls}))
    assert (frog["Precision"][0], frog["Recall"][0]) == pytest.approx((3 / 4, 2 / 3))


def test_groups_that_the_model_was_trained_on_draw_a_warning():
    model = Model.load()
    assert (
        "trained on 1 of these 8 groups (site 3)"
        in cautions(replace(model, training={"groups": ["site 3"]}), WORKED)[0]
    )
    assert "trained on" not in "".join(cautions(replace(model, training={"groups": ["elsewhere"]}), WORKED))


def test_call_types_and_bare_species_are_not_held_against_each_other():
    assert in_model_terms(Recording(Path("a.wav"), ("toad: release",)), LABELS).labels == ("toad",)
    assert in_model_terms(Recording(Path("a.wav"), ("toad",)), ["toad: release", "frog"]).unsure == ("toad: release",)


def test_a_mislabelled_recording_heads_the_mistakes_in_a_pictured_report(data, tmp_path):
    recordings = load_dataset(data / "europe" / "recordings.csv", "c")
    right, wrong = sorted((r for r in recordings if r.labels == ("Hyla meridionalis",)), key=lambda r: r.seconds)[:2]
    rows = [("file", "labels", "group"), (right.path, "hyla  Meridionalis", "a"), (wrong.path, "Bufo bufo", "b")]
    done = station("evaluate", write_table(tmp_path / "data.csv", rows), "--output", tmp_path)

    recalls = {row["Label"]: row["Recall"] for row in read_table(tmp_path / "labels.csv")}
    assert (recalls["Hyla meridionalis"], recalls["Bufo bufo"], recalls["Alytes obstetricans"]) == (
        "1.000",
        "0.000",
        "",
    )
    worst = read_table(tmp_path / "mistakes.csv")[0]
    assert (worst["Mistake"], worst["Label"], worst["File"]) == ("False alarm", "Hyla meridionalis", str(wrong.path))
    in_noise = next(row for row in read_table(tmp_path / "recall_by_snr.csv") if row["Label"] == "Hyla meridionalis")
    assert float(in_noise["At -20 dB"]) < float(in_noise["At 20 dB"])
    assert (tmp_path / "report.html").read_text().count("<img") == 5
    assert done.stdout.splitlines()[-1].startswith("All labels")
