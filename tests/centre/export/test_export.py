import json
import math
import subprocess
import sys

import pytest
from click import UsageError
from click.testing import CliRunner
from dwca.read import DwCAReader
from hypothesis import given
from hypothesis import strategies as st

from station.centre.analysis.evidence import Site
from station.centre.export.darwin_core import _position
from station.centre.export.formats import SURVEY_TABLES, export, export_warnings
from station.centre.export.from_database import database_source
from station.centre.export.from_journal import journal_source
from station.centre.review.calls import read_calls
from station.centre.review.reviews import review_call, review_night
from station.cli.export import command
from station.errors import StationError
from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.link.settings import LinkSettings
from station.protocol.records import from_fields
from tests.support.centre import clock_record, exported, messages, one_pass, opened_ingestor
from tests.support.findings import CLEAR, FAINT, MIDWIFE, NATTERJACK, Pond, april, rows
from tests.support.records import BOOT, DUSK, call, clip, deployment

SITE = deployment() | {"latitude": 36.98765, "longitude": -6.44321}
DAY = 86_400
# Two nights of chorus, and a third with a few stray clips.
NIGHTS = [clip(night * DAY + 10 * i, calls=int(night < 2 or i < 2)) for night in range(3) for i in range(220)]


def occurrences(source, tmp_path, **options):
    path = tmp_path / "archive.zip"
    path.write_bytes(b"".join(export(source, "dwc", **options)))
    with DwCAReader(str(path)) as archive:
        assert archive.descriptor.core.type == "http://rs.tdwg.org/dwc/terms/Occurrence"
        assert "Calling nights" in archive.metadata.find("dataset/title").text
        return [{term.rpartition("/")[2]: value for term, value in row.data.items()} for row in archive]


def journal(folder, records, **settings):
    with Link(LinkSettings(station_id="pond", state_dir=folder, **settings)) as link:
        for record in records:
            link.send(from_fields(record), block=True)
    return folder


def test_the_archive_opens_in_an_independent_reader_and_hides_the_site(opened, tmp_path):
    pond = Pond(opened).nights(CLEAR, FAINT, FAINT, CLEAR).night(april(5), (0.999,), clips=3)
    pond.ask(review_night, "pond", MIDWIFE, april(2), "confirmed", "Ana")
    source = database_source(pond.engine)
    found, exact = occurrences(source, tmp_path), occurrences(source, tmp_path, exact_positions=True)
    assert [(row["eventDate"], row["identificationVerificationStatus"]) for row in found] == [
        ("2026-04-01/2026-04-02", "unverified"),
        ("2026-04-02/2026-04-03", "confirmed by a user"),
        ("2026-04-04/2026-04-05", "unverified"),
    ]
    expected = {"basisOfRecord": "MachineObservation", "scientificName": MIDWIFE, "organismQuantity": "6"}
    assert found[0].items() >= (expected | {"decimalLatitude": "36.95", "decimalLongitude": "-6.45"}).items()
    assert not any(secret in json.dumps(found) for secret in ("36.98", "6.44", "pond", "Ana"))
    assert (exact[0]["decimalLatitude"], exact[0]["locationID"]) == ("36.98765", "pond")
    assert len({row["occurrenceID"] for row in found + exact}) == 3
    assert occurrences(source, tmp_path, confirmed_only=True) == found[1:2]


def test_a_guessed_name_cannot_be_checked_at_another_centre(survey, tmp_path):
    with opened_ingestor(tmp_path / "guess.db") as guess:
        (ours,), (theirs,) = (
            occurrences(database_source(Pond(one).nights(CLEAR).engine), tmp_path) for one in (survey, guess)
        )
    assert {term for term in ours if ours[term] != theirs[term]} == {"occurrenceID", "locationID"}


def test_call_types_of_one_species_make_one_occurrence(survey, tmp_path):
    release = f"{NATTERJACK}: release"
    pond = Pond(survey, labels=(NATTERJACK, release)).night(april(1), CLEAR, NATTERJACK)
    pond.night(april(1), CLEAR, release, first=54)
    (found,) = occurrences(database_source(pond.engine), tmp_path)
    assert (found["scientificName"], found["behavior"]) == (NATTERJACK, "calling: release")
    assert (found["organismQuantity"], found["sampleSizeValue"]) == ("12", "108")


def test_the_archive_has_the_title_creator_and_licence_that_gbif_needs(survey, tmp_path):
    pond = Pond(survey, latitude=None, longitude=None).nights(FAINT)
    assert export_warnings(database_source(pond.engine), "dwc")[0].startswith("The archive is empty")
    source = database_source(pond.night(april(2), CLEAR).engine)
    no_position, no_licence = export_warnings(source, "dwc")
    assert "1 of 1 occurrences have no coordinates" in no_position and "no licence" in no_licence
    about = {"title": "Ranas & sapos <2026> {x}", "creator": "Estación\x01 Biológica", "licence": "CC-BY"}
    (tmp_path / "a.zip").write_bytes(b"".join(export(source, "dwc", **about)))
    with DwCAReader(str(tmp_path / "a.zip")) as archive:
        eml = archive.metadata
    assert (eml.get("scope"), eml.findtext("dataset/title")) == ("system", about["title"])
    assert eml.findtext("dataset/creator/organizationName") == "Estación Biológica"
    assert "/licenses/by/4.0/" in eml.find("dataset/intellectualRights/para/ulink").get("url")


@given(st.floats(-90, 90), st.floats(-180, 180))
def test_a_coarsened_position_is_valid_and_its_uncertainty_reaches_the_station(latitude, longitude):
    found = _position(Site(1, "pond", "pond", latitude, longitude, None), exact=False)
    north, east = found["decimalLatitude"] - latitude, found["decimalLongitude"] - longitude
    metres = 111_320 * math.hypot(north, east * math.cos(math.radians(latitude)))
    assert abs(found["decimalLatitude"]) < 90 and abs(found["decimalLongitude"]) < 180
    assert metres <= found["coordinateUncertaintyInMeters"] < 8000


def test_records_follow_reviews_and_only_a_call_that_was_heard_is_confirmed(opened):
    pond = Pond(opened).nights(CLEAR[:3], CLEAR[:3], clips=3)
    right, wrong, _ = (call.sound.excerpt for call in pond.ask(read_calls, "pond", MIDWIFE, april(1)).calls)
    pond.ask(review_call, right, "confirmed", "Ana")
    pond.ask(review_call, wrong, "rejected", "Ben", NATTERJACK)
    pond.ask(review_night, "pond", MIDWIFE, april(2), "rejected", "Ana")
    table = rows(database_source(pond.engine), "csv")
    names = "label", "confirmed", "rejected", "night_confirmed", "heard", "reviewer"
    assert [tuple(map(row.get, names)) for row in table if row["type"] == "call"][:4] == [
        (MIDWIFE, MIDWIFE, "", MIDWIFE, "", "Ana"),
        ("", "", MIDWIFE, MIDWIFE, NATTERJACK, "Ben"),
        (MIDWIFE, "", "", MIDWIFE, "", ""),
        ("", "", MIDWIFE, "", "", ""),
    ]
    assert (table[1]["labels"], table[1]["confirmed"], table[1]["site"]) == (MIDWIFE, "", "pond")
    assert (table[-1]["labels"], table[-1]["rejected"], table[-1][f"calls {MIDWIFE}"]) == ("", MIDWIFE, "0")
    assert exported(pond.engine)[-1].items() >= {"labels": [], "rejected": [MIDWIFE]}.items()


def test_a_download_that_is_broken_off_freezes_nothing(survey):
    pond = Pond(survey).night(april(1), clips=4500)
    download = export(database_source(pond.engine), "jsonl")
    next(download)
    pond.night(april(30), CLEAR).ask(review_night, "pond", MIDWIFE, april(30), "confirmed", "Ana")
    assert pond.verdicts()[-1] == "confirmed"
    download.close()
    assert pond.engine.pool.checkedout() == 1  # The writer's.


def test_names_stay_text_in_spreadsheets(tmp_path):
    label = '=SUM(1,"2"): año\nrelease'
    odd = {"labels": [label], "scores": {label: 1.0}, "file": "@a.wav", "model": "+m"}
    source = journal_source(journal(tmp_path / "state", [SITE, call(0, label=label), *(c | odd for c in NIGHTS)]))
    table, (first, *_) = rows(source, "csv"), occurrences(source, tmp_path)
    assert (table[0]["label"], table[1]["labels"], table[1]["file"]) == (f"'{label}", f"'{label}", "'@a.wav")
    assert (table[1]["model"], table[1]["noise_db"], table[1]["longitude"]) == ("'+m", "-61.0", "-6.44321")
    assert (first["scientificName"], first["behavior"]) == ('\'=SUM(1,"2")', "calling: año release")


def test_a_journal_and_the_database_give_the_same_export(sqlite, tmp_path):
    unset = clip(-600) | {"time": "2026-01-01T00:00:00.000Z", "clock_set": False}
    records = [deployment(), unset, clock_record(BOOT, 50, DUSK.timestamp() - 100, True), *NIGHTS]
    replays = one_pass("a", 1, [call(1), clip(0)]) + one_pass("b", 2, [call(1), clip(0)])
    folder = journal(tmp_path / "state", records + replays)
    raw = list(read_journal(folder, correct=False))
    with opened_ingestor(sqlite) as (ingestor, engine), engine.connect() as connection:
        ingestor.add(messages(raw, journal=raw[0]["journal"]))
        ours, theirs = journal_source(folder), database_source(connection)
        for name in "csv", *SURVEY_TABLES:
            assert rows(ours, name) == rows(theirs, name) != []
        assert rows(ours, "csv")[0]["time"] == "2027-04-02T18:50:00.000Z"
        assert occurrences(ours, tmp_path) == occurrences(journal_source(folder), tmp_path) != []
        assert len(exported(engine)) + 2 == len(exported(engine, every_replay=True)) == len(raw)


def test_clips_kept_back_are_exported_but_not_counted_beside_their_summaries(tmp_path):
    source = journal_source(journal(tmp_path / "state", [SITE, *NIGHTS], send="summaries"))
    assert sum(row["type"] == "clip" and row["latitude"] == "36.98765" for row in rows(source, "csv")) == len(NIGHTS)
    assert [row["sampleSizeValue"] for row in occurrences(source, tmp_path)] == ["220", "220"]


def test_a_journal_is_exported_without_the_centre_extra(tmp_path):
    folder = journal(tmp_path / "state", [SITE, call(3), *NIGHTS])
    blocked = ["sqlalchemy", "alembic", "fastapi", "jinja2", "amqtt", "psycopg", "uvicorn"]
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from station.cli import main; main()"

    def run(*options):
        return subprocess.run([sys.executable, "-c", code, "export", *options], capture_output=True, check=False)

    assert json.loads(run("--state-dir", folder).stdout.splitlines()[1])["label"] == MIDWIFE
    assert run("--state-dir", folder, "--output", tmp_path / "out.zip").returncode == 0
    with DwCAReader(str(tmp_path / "out.zip")) as archive:
        assert len(archive.rows) == 2
    assert b"[centre] extra" in run("--db", tmp_path / "centre.db").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "either --db or --state-dir"),
        ("--db typo.db", "no database at"),
        ("--state-dir .", "holds no journal"),
        ("--db centre.db --output centre.db", "is a database"),
        ("--db centre.db --output .", "is a folder"),
        ("--db centre.db --station-id pnod", "no station 'pnod'"),
        ("--db centre.db --site pnod", "no site 'pnod'"),
        ("--db centre.db --format nights --confirmed-only", "is for --format history or dwc"),
        ("--db centre.db --format training --output new", "nothing to train on"),
        ("--db centre.db --format training --output .", "would be overwritten"),
    ],
)
def test_a_mistake_is_named_and_harms_no_file(sqlite, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recordings.csv").write_text("file,labels")
    result = CliRunner().invoke(command, options.split(), standalone_mode=False)
    assert isinstance(result.exception, StationError | UsageError) and message in str(result.exception)
    assert [path.name for path in tmp_path.glob("*.db")] == ["centre.db"] and not (tmp_path / "new").exists()
    assert (tmp_path / "centre.db").read_bytes().startswith(b"SQLite")
    assert (tmp_path / "recordings.csv").read_text() == "file,labels"
