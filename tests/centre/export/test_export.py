import csv
import io
import json
import math
import subprocess
import sys
from datetime import date

import pytest
from dwca.read import DwCAReader
from hypothesis import given
from hypothesis import strategies as st

from station.centre.analysis.season import Night
from station.centre.database import queries
from station.centre.export.darwin_core import _position
from station.centre.export.formats import export
from station.centre.export.from_database import database_source
from station.centre.export.from_journal import journal_source
from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.link.settings import LinkSettings
from station.protocol.records import from_fields
from tests.support import station
from tests.support.centre import MIDWIFE, clock_record, exported, messages, one_pass, opened_ingestor
from tests.support.records import BOOT, DUSK, call, clip, deployment

SITE = deployment() | {"latitude": 36.98765, "longitude": -6.44321}
DAY = 86_400
# Two nights of chorus, and a third with a few stray clips.
NIGHTS = [clip(night * DAY + 10 * i, calls=int(night < 2 or i < 5)) for night in range(3) for i in range(220)]


def rows(source):
    return list(csv.DictReader(io.StringIO(b"".join(export(source, "csv")).decode())))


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
    ingestor, engine = opened
    ingestor.add(messages([SITE, *NIGHTS]))
    with engine.connect() as connection:
        found = occurrences(database_source(connection), tmp_path)
        exact = occurrences(database_source(connection), tmp_path, exact_positions=True)
    assert [row["eventDate"] for row in found] == ["2027-04-02/2027-04-03", "2027-04-03/2027-04-04"]
    expected = {"basisOfRecord": "MachineObservation", "scientificName": MIDWIFE, "organismQuantity": "220"}
    assert found[0].items() >= (expected | {"decimalLatitude": "36.95", "decimalLongitude": "-6.45"}).items()
    assert not any(secret in json.dumps(found) for secret in ("36.98", "6.44", "pond"))
    assert (exact[0]["decimalLatitude"], exact[0]["locationID"]) == ("36.98765", "pond")
    assert len({row["occurrenceID"] for row in found + exact}) == 2


@given(st.floats(-90, 90), st.floats(-180, 180))
def test_a_coarsened_position_is_valid_and_its_uncertainty_reaches_the_station(latitude, longitude):
    found = _position(Night(DUSK.date(), 10, 1, 1, 0, "calling", None, None, (), latitude, longitude), exact=False)
    north, east = found["decimalLatitude"] - latitude, found["decimalLongitude"] - longitude
    metres = 111_320 * math.hypot(north, east * math.cos(math.radians(latitude)))
    assert abs(found["decimalLatitude"]) < 90 and abs(found["decimalLongitude"]) < 180
    assert metres <= found["coordinateUncertaintyInMeters"] < 8000


def test_exports_follow_reviews_and_say_so(opened, tmp_path):
    ingestor, engine = opened
    ingestor.add(messages([SITE, call(3), call(DAY + 3), call(2 * DAY + 3), *NIGHTS]))
    with engine.connect() as connection:
        queries.write_review(connection, "pond", MIDWIFE, date(2027, 4, 2), "rejected")
        queries.write_review(connection, "pond", MIDWIFE, date(2027, 4, 4), "confirmed")
        table, found = rows(database_source(connection)), occurrences(database_source(connection), tmp_path)
    assert [(row["night"], row["label"], row["confirmed"], row["rejected"]) for row in table[:3]] == [
        ("2027-04-02", "", "", MIDWIFE),
        ("2027-04-03", MIDWIFE, "", ""),
        ("2027-04-04", MIDWIFE, MIDWIFE, ""),
    ]
    assert (table[3]["labels"], table[3]["rejected"], table[3][f"calls {MIDWIFE}"]) == ("", MIDWIFE, "0")
    assert exported(engine)[4].items() >= {"labels": [], "rejected": [MIDWIFE]}.items()
    assert [(row["eventDate"][:10], row["identificationVerificationStatus"]) for row in found] == [
        ("2027-04-03", "unverified"),
        ("2027-04-04", "confirmed by a user"),
    ]


def test_a_brief_recording_full_of_calling_is_in_the_archive_with_a_remark(tmp_path):
    (found,) = occurrences(journal_source(journal(tmp_path / "state", one_pass("a", 1, NIGHTS[:6]))), tmp_path)
    assert found["organismQuantity"] == "6" and "Too brief" in found["identificationRemarks"]


def test_names_stay_text_in_spreadsheets(tmp_path):
    label = '=SUM(1,"2"): año\nrelease'
    odd = {"labels": [label], "scores": {label: 1.0}, "file": "@a.wav", "model": "+m"}
    source = journal_source(journal(tmp_path / "state", [SITE, call(0, label=label), *(c | odd for c in NIGHTS)]))
    table, (first, *_) = rows(source), occurrences(source, tmp_path)
    assert (table[0]["label"], table[1]["labels"], table[1]["file"]) == (f"'{label}", f"'{label}", "'@a.wav")
    assert (table[1]["model"], table[1]["noise_db"], table[1]["longitude"]) == ("'+m", "-61.0", "-6.44321")
    assert (first["scientificName"], first["behavior"]) == ('\'=SUM(1,"2")', "calling: año release")


def test_a_journal_and_the_database_give_the_same_export(sqlite, tmp_path):
    unset = clip(-600) | {"time": "2026-01-01T00:00:00.000Z", "clock_set": False}
    records = [SITE, unset, clock_record(BOOT, 50, DUSK.timestamp() - 100, True), *NIGHTS]
    replays = one_pass("a", 1, [call(1), clip(0)]) + one_pass("b", 2, [call(1), clip(0)])
    folder = journal(tmp_path / "state", records + replays)
    raw = list(read_journal(folder, correct=False))
    with opened_ingestor(sqlite) as (ingestor, engine), engine.connect() as connection:
        ingestor.add(messages(raw, journal=raw[0]["journal"]))
        ours, theirs = journal_source(folder), database_source(connection)
        assert rows(ours) == rows(theirs)
        assert rows(ours)[0]["time"] == "2027-04-02T18:50:00.000Z"
        assert occurrences(ours, tmp_path) == occurrences(theirs, tmp_path) != []
        assert len(exported(engine)) + 2 == len(exported(engine, every_replay=True)) == len(raw)


def test_clips_kept_back_are_exported_but_not_counted_beside_their_summaries(tmp_path):
    source = journal_source(journal(tmp_path / "state", [SITE, *NIGHTS], send="summaries"))
    assert sum(row["type"] == "clip" and row["latitude"] == "36.98765" for row in rows(source)) == len(NIGHTS)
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
        ([], "either --db or --state-dir"),
        (["--db", "typo.db"], "no database at"),
        (["--state-dir", "."], "holds no journal"),
        (["--db", "centre.db", "--output", "centre.db"], "is a database"),
        (["--db", "centre.db", "--station-id", "pnod"], "no station 'pnod'"),
    ],
)
def test_a_mistake_is_named_and_harms_no_file(sqlite, tmp_path, options, message):
    done = station("export", *options, check=False, cwd=tmp_path)
    assert done.returncode != 0 and message in done.stderr
    assert [path.name for path in tmp_path.glob("*.db")] == ["centre.db"]
    assert (tmp_path / "centre.db").read_bytes().startswith(b"SQLite")
