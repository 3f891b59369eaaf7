from dataclasses import replace

import pytest
from click.testing import CliRunner
from tqdm import tqdm

from station.cli import main
from station.errors import StationError
from station.studies.temporal.rounds import QUICK
from station.studies.temporal.study import make_rounds, study_sounds
from station.studies.temporal.trials import METHODS
from station.training.data.dataset import Span, load_dataset
from station.training.train import find_recipe
from tests.support.whistles import HIGH, LOW, read_table, write_table


def test_a_quick_study_with_marked_patterns_reports_every_method_and_a_recipe(whistles, tmp_path):
    rows = [("file", "labels"), (whistles.with_name("0-900.wav"), LOW), (whistles.with_name("0-2600.wav"), HIGH)]
    patterns = write_table(tmp_path / "patterns.csv", rows)
    arguments = ["study", "temporal", whistles, "--output", tmp_path, "--quick", "--patterns", patterns]
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output

    methods = {row["Method"]: row for row in read_table(tmp_path / "methods_reduced.csv")}
    assert list(methods) == ["NTA18", *METHODS]
    assert all(float(methods[name]["AUC"]) == 100 for name in ("NTA", "LIQR", "SW", "HMM-ROI", "HMM-SW", "RNN", "VAR"))
    assert {"ACC", "PRC", "SNS", "SPC", "F1", "GM", "AUC low", "AUC high"} < set(methods["SW"])
    clips = read_table(tmp_path / "clips.csv")
    assert {row["Role"] for row in clips if row["Group"] == "site 0"} == {"pattern"}
    assert {row["Label"] for row in clips} == {LOW, f"'{HIGH}"}
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 5
    assert find_recipe(page.split("--recipe ")[1].split()[0])


def test_every_clip_is_tested_once_and_never_beside_its_own_group(whistles):
    sounds, patterns, _ = study_sounds(load_dataset(whistles))
    rounds = make_rounds(sounds, patterns, QUICK, 0, tqdm(disable=True))
    assert sorted(id(sound) for turn in rounds for sound in turn.test) == sorted(map(id, sounds))
    for turn in rounds:
        parts = [{sound.recording.group for sound in part} for part in (turn.patterns, turn.validation, turn.test)]
        assert all(parts)
        assert sum(map(len, parts)) == len(set.union(*parts))


def test_regions_of_interest_come_from_timed_labels_or_else_from_the_level(whistles):
    recordings = load_dataset(whistles)
    timed = [replace(r, spans=tuple(Span(label, 0.9, 1.25) for label in r.labels)) for r in recordings]
    by_level, by_label = (study_sounds(data)[0][0].classes > 0 for data in (recordings, timed))
    assert by_level[[20, 45, 80, 105, 165]].tolist() == [False, True, False, True, True]
    assert by_label[[20, 45, 80, 105, 165]].tolist() == [False, False, False, True, False]


def test_data_that_cannot_be_split_or_patterns_that_lack_a_label_are_refused(whistles):
    recordings = load_dataset(whistles)
    with pytest.raises(StationError, match="two labels that each come from 3 or more groups"):
        study_sounds([r for r in recordings if r.group in ("site 0", "site 1")])
    with pytest.raises(StationError, match="patterns hold no clip of Low whistler"):
        study_sounds(recordings, [next(r for r in recordings if r.labels == (HIGH,))])
