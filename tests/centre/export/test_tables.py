import zipfile
from datetime import date

import numpy as np
import pandas as pd
from click.testing import CliRunner

from station.centre.export.formats import write_tables
from station.centre.export.from_database import database_source
from station.centre.review.calls import read_calls
from station.centre.review.reviews import review_call, review_night
from station.cli.export import command
from station.excerpts.sound import make_excerpt
from station.protocol.records import CallRecord
from station.training.data.dataset import load_dataset
from tests.support.centre import messages, one_pass
from tests.support.findings import CLEAR, FAINT, MIDWIFE, NATTERJACK, Pond, april, rows
from tests.support.records import LABELS, clip

NORA = "Charca de la Ñora"


def test_the_tables_follow_the_verdicts_and_open_with_their_accents(opened, tmp_path):
    pond = Pond(opened, site=NORA).nights(CLEAR, FAINT, (), FAINT, FAINT).night(None, FAINT)
    Pond(opened, "weir", labels=(NATTERJACK,)).night(april(7), clips=3).night(date(2026, 9, 1), clips=3)
    pond.ask(review_night, NORA, MIDWIFE, april(4), "confirmed", "=Iñaki")
    pond.ask(review_night, NORA, MIDWIFE, april(5), "rejected", "Ana")
    write_tables(database_source(pond.engine), tmp_path / "out")
    paths = {path.stem: path for path in (tmp_path / "out").iterdir()}
    assert all(path.read_bytes().startswith(b"\xef\xbb\xbfsite,") for path in paths.values())
    assert paths["history"].read_text("utf-8-sig").splitlines() == [
        f"site,species,{','.join(str(april(day)) for day in range(1, 8))},2026-09-01",
        f"{NORA},{MIDWIFE},1,NA,0,1,0,NA,NA,NA",
        f"{NORA},{NATTERJACK},0,0,0,0,0,NA,NA,NA",
        f"weir,{MIDWIFE},NA,NA,NA,NA,NA,NA,NA,NA",
        f"weir,{NATTERJACK},NA,NA,NA,NA,NA,NA,0,0",
    ]
    nights, history, effort, hours, species = (
        pd.read_csv(paths[name]) for name in ("nights", "history", "effort", "hours", "species")
    )
    assert list(effort.columns[1:]) == list(history.columns[2:])
    assert effort.values.tolist() == [[NORA, *[540] * 5, 0, 0, 0], ["weir", *[0] * 6, 30, 30]]
    assert nights.iloc[0, :8].to_dict() == {
        **{"site": NORA, "night": "2026-04-01", "species": MIDWIFE, "verdict": "calling"},
        **{"listened_s": 540, "positive_clips": 6, "calls": 6, "best_score": 0.995},
    }
    assert len(nights) == 12 and nights.reviewer.dropna().tolist() == ["'=Iñaki", "Ana"]
    assert (hours.positive_clips.sum(), hours.rejected_clips.sum()) == (8, 1)
    assert hours.listened_s.sum() == nights.listened_s.sum()
    assert species.loc[:1, ["year", "verdict", "calls", "first_night", "first_confirmed"]].fillna(
        ""
    ).values.tolist() == [
        ["2026", "confirmed", 8, "2026-04-01", "2026-04-04"],
        ["undated", "possible", 1, "", ""],
    ]
    heard = rows(database_source(pond.engine, site=NORA), "history", confirmed_only=True)
    assert (len(heard), heard[0]["2026-04-01"], heard[0]["2026-04-04"]) == (2, "NA", "1")


def test_a_recording_replayed_again_for_one_species_counts_once(survey):
    ingestor, engine = survey
    again = one_pass("b", 2, [clip(0, scores={MIDWIFE: 0.98})])
    again[0]["labels"] = [MIDWIFE]
    ingestor.add(messages(one_pass("a", 1, [clip(0)]) + again))
    source = database_source(engine)
    assert rows(source, "effort") == [{"site": "pond", "2027-04-02": "10.0"}]
    assert [row["listened_s"] for row in rows(source, "nights") + rows(source, "hours")] == ["10.0"] * 2 * len(LABELS)
    assert [(row["labels"], row[f"calls {MIDWIFE}"]) for row in rows(source, "csv")] == [("", ""), (MIDWIFE, "5")]


def test_reviewed_excerpts_are_a_data_set_that_train_reads(survey, sqlite, tmp_path):
    whistle = np.sin(0.5 * np.arange(16_000)) * np.hanning(16_000)
    audio = make_excerpt(CallRecord(MIDWIFE, 0.4, 0.6, 0.9, 1300, id="1"), whistle, 16_000, 0.4).audio
    pond = Pond(survey, audio=audio).nights(CLEAR).night(april(1), CLEAR, NATTERJACK, first=54)
    ids = [call.sound.excerpt for call in pond.ask(read_calls, "pond", MIDWIFE, april(1)).with_sound]
    for excerpt, (verdict, heard) in zip(
        ids, [("confirmed", None), ("rejected", None), ("rejected", NATTERJACK), ("unsure", None)], strict=False
    ):
        pond.ask(review_call, excerpt, verdict, "Ana", heard)
    for output in "set", "set.zip":
        options = ["--db", sqlite, "--format", "training", "--output", str(tmp_path / output)]
        assert CliRunner().invoke(command, options).exit_code == 0
    found = load_dataset(tmp_path / "set")
    assert [(one.labels, one.unsure, one.group) for one in found] == [
        ((MIDWIFE,), (NATTERJACK,), "pond"),
        ((), (NATTERJACK,), "pond"),
        ((NATTERJACK,), (), "pond"),
    ]
    assert np.abs(found[0].read()[0]).max() > 0.5
    with zipfile.ZipFile(tmp_path / "set.zip") as archive:
        assert len(archive.namelist()) == 4
        assert all(archive.read(name) == (tmp_path / "set" / name).read_bytes() for name in archive.namelist())
