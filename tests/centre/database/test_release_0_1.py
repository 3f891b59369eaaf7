import json
import shutil
from pathlib import Path

import psycopg
import pytest
from filelock import FileLock
from sqlalchemy import select

from station.centre.database import queries, tables
from station.centre.database.connection import open_database
from station.centre.ingest import upgrade
from station.errors import StationError
from tests.support.centre import exported, opened_ingestor
from tests.support.tallies import bodies, night_reviews

FROZEN = Path(__file__).parents[2] / "fixtures/release_0_1/centre"
EXPECTED = json.loads((FROZEN / "expected.json").read_text())


@pytest.fixture(params=["sqlite", "postgres"])
def released(request, tmp_path):
    if request.param == "sqlite":
        return shutil.copy(FROZEN / "centre.sqlite", tmp_path)
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as connection:
        connection.execute((FROZEN / "centre.postgres.sql").read_text())
    return url


def as_released(record):
    """Release 0.1 exported no site and no call's id, and called all of a confirmed night's records confirmed."""
    return {name.removeprefix("night_"): value for name, value in record.items() if name not in ("site", "id")}


def test_an_upgrade_that_is_interrupted_leaves_the_database_as_it_was(released, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(upgrade, "_sites_of", interrupt)
        open_database(released)
    with opened_ingestor(released) as (_, engine):
        assert (len(bodies(engine)), len(night_reviews(engine))) == (EXPECTED["rows"]["records"], 4)


def test_the_database_of_a_running_centre_is_not_upgraded(tmp_path):
    path = shutil.copy(FROZEN / "centre.sqlite", tmp_path)
    with FileLock(f"{path}.lock"), pytest.raises(StationError, match="in use"):
        open_database(path, create=False)


def test_a_released_database_opens_whole(released):
    with opened_ingestor(released) as (ingestor, engine), engine.connect() as connection:
        for name, options in ("export", {}), ("export-every-replay", {"every_replay": True}):
            lines = (FROZEN / f"{name}.jsonl").read_text().splitlines()
            assert list(map(as_released, exported(engine, **options))) == [json.loads(line) for line in lines]
        for stored in EXPECTED["stored"]:
            receipt = ingestor.journals[stored["station"], stored["journal"]].receipt()
            assert json.loads(receipt.encode()) | {"station": stored["station"]} == stored
        stations = {one.station: vars(one) for one in queries.list_stations(connection)}
        for was in EXPECTED["stations"]:
            for name in "records", "backlog", "lost", "untimed", "set_aside", "latitude", "timezone", "health":
                assert stations[was["station"]][name] == was[name]
        assert night_reviews(engine) == [
            ("pond (2)" if night == "2025-05-02" else name, label, night, verdict)
            for name, label, night, verdict in EXPECTED["reviews"]
        ]
        assert len(connection.scalar(select(tables.centre.c.secret))) == 64
        positive = connection.execute(
            select(*tables.positives.c["label", "hour", "clips"]).where(tables.positives.c.clips > 0)
        )
        assert sorted(positive) == sorted((row["label"], row["hour"], row["clips"]) for row in EXPECTED["positives"])
