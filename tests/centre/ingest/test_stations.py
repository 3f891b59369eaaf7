import time
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from station.centre.database import tables
from station.centre.ingest.ingestor import Message
from station.centre.ingest.stations import StationState
from station.protocol.fields import format_time
from tests.support.centre import notice, opened_ingestor
from tests.support.tallies import rows, station


@pytest.mark.parametrize(("fault", "need"), [({"microphone": "absent"}, "deaf"), ({"clipped_percent": 4}, "clipping")])
def test_a_need_outlasts_a_rest_and_a_restart_until_the_station_listens_well(sqlite, fault, need):
    def needs_after(**health):
        with opened_ingestor(sqlite) as (ingestor, engine):
            ingestor.add([notice("health", **{"microphone": "listening", "clipped_percent": 0} | health)])
            return station(engine).needs

    assert needs_after(**fault) == needs_after(microphone="resting") == needs_after(microphone="starting") == [need]
    assert needs_after() == []
    assert needs_after(microphone="resting", needs=["dull"]) == ["dull"]
    assert needs_after(microphone="resting", needs=[]) == []


def test_two_stations_under_one_id_clash_until_one_is_heard_alone_for_an_hour():
    state, now = StationState("pond"), time.time()

    def clashes_after(seconds, *journals):
        for journal in journals:
            state.note_health({"journal": journal}, False, now + seconds)
        return "clash" in state.all_needs()

    assert not clashes_after(0, "first-boot", "second-boot", "second-boot", "third-boot")
    assert clashes_after(60, "copy", "third-boot") and clashes_after(3000, "third-boot")
    assert not clashes_after(3700, "third-boot")


def test_a_clock_that_is_set_years_ahead_needs_a_visit(on_sqlite):
    ingestor, engine = on_sqlite
    ahead = format_time(datetime.fromtimestamp(time.time() + 3650 * 86_400, UTC))
    ingestor.add([notice("health", time=ahead, clock_set=True)])
    assert station(engine).needs == ["clock wrong"]


def test_a_retained_message_does_not_make_a_dead_station_look_alive(on_sqlite):
    ingestor, engine = on_sqlite
    old = "2020-01-01T00:00:00.000Z"
    ingestor.add([notice("status", retained=True, status="online"), notice("health", retained=True, time=old)])
    ingestor.add([Message("anuran/v1/pond/update", b"signed\0\xff"), Message("anuran/v1/pond/update-report", b"{}")])
    found = station(engine)
    assert (found.state, found.last_heard.year, found.needs) == ("silent", 2020, ["out of touch"])
    assert rows(engine, select(*tables.stations.c["update_pushed", "update_report"])) == [("signed\ufffd", "{}")]
    ingestor.add([notice("health", microphone=["odd"], clipped_percent="much", interval_s={})])
    assert (station(engine).state, station(engine).needs) == ("online", [])


def test_a_sender_of_nothing_but_malformed_messages_is_no_station_to_visit(on_sqlite):
    ingestor, engine = on_sqlite
    ingestor.add([Message("anuran/v1/pond/clip", b"{")])
    assert (station(engine).state, station(engine).needs) == ("malformed", [])
