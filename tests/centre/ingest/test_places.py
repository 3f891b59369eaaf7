from datetime import date

import pytest
from sqlalchemy import select

from station.centre.database import queries, tables
from tests.centre.ingest.cards import MIDWIFE, replayed
from tests.support.centre import messages, opened_ingestor
from tests.support.records import clip, deployment
from tests.support.tallies import night_reviews, rows, seconds_by_site

DAY = 86_400


def sites_after(opened, *passes):
    for records in passes:
        opened[0].add_records("pond", records)
    return seconds_by_site(opened[1])


def test_a_station_that_moves_is_at_a_new_site_and_can_come_back(database):
    def run(boot, start, **place):
        sent = [record | {"boot": boot} for record in (deployment() | place, clip(start))]
        with opened_ingestor(database) as (ingestor, engine):
            ingestor.add(messages(sent, journal=boot))
            return seconds_by_site(engine)

    run("one", 0)
    assert run("two", DAY, latitude=37.001) == {"pond": 20}
    assert run("three", 2 * DAY, latitude=37.003) == {"pond": 20, "pond (2)": 10}
    assert run("four", 3 * DAY) == {"pond": 30, "pond (2)": 10}


def test_a_named_site_outlasts_a_change_of_station(on_sqlite):
    ingestor, engine = on_sqlite
    for day, name in enumerate(["old-box", "new-box"]):
        first, second = messages([deployment() | {"site": "Laguna / Dulce"}, clip(day * DAY)], name)
        ingestor.add([second])
        ingestor.add([first])
    assert seconds_by_site(engine) == {"Laguna / Dulce": 20}
    with engine.connect() as connection:
        assert [(site.name, site.latitude) for site in queries.list_sites(connection)] == [("Laguna / Dulce", 37.0)]


NOWHERE = {"latitude": None, "longitude": None}
TWO_RECORDERS = {
    "serials": ({"serial": "A"}, {"serial": "B"}),
    "folders": ({"file": "north/20270402.wav"}, {"file": "south/20270402.wav"}),
    "the release's records": ({"serial": "A", "released": True}, {"serial": "B", "released": True}),
}


@pytest.mark.parametrize("recorders", TWO_RECORDERS.values(), ids=TWO_RECORDERS)
def test_two_recorders_whose_files_overlap_are_two_sites_also_for_files_that_do_not(opened, recorders):
    first = [replayed(f"a{at}", at, **NOWHERE, **recorders[0]) for at in (0, 600)]
    second = [replayed(f"b{at}", at, **NOWHERE, **recorders[1]) for at in (-600, 590, 1200)]
    assert sites_after(opened, *first, *second) == {"pond": 40, "pond (2)": 60}


def test_two_cards_at_one_mount_point_are_two_sites(on_sqlite):
    cards = [
        replayed(f"{card}{at}", at, **NOWHERE)
        for card, times in [("a", (0, 600)), ("b", (0, 600, 1200))]
        for at in times
    ]
    assert sites_after(on_sqlite, *cards) == {"pond": 40, "pond (2)": 60}


def test_one_recorder_is_one_site_although_its_files_touch_or_its_clock_was_put_back(on_sqlite):
    passes = [replayed(str(at), at) for at in (0, 20, 38)] + [replayed(name, 100, serial="A") for name in "xy"]
    assert sites_after(on_sqlite, *passes) == {"pond": 100}


def test_a_corrected_time_zone_does_not_split_a_site(on_sqlite):
    passes = [replayed(str(at), at + shift) for shift in (0, 3600) for at in (0, 3600, 7200)]
    assert sites_after(on_sqlite, *passes) == {"pond": 60}


def test_a_pass_without_a_position_or_a_name_stays_at_its_site(on_sqlite):
    passes = replayed("a", site="dunes"), replayed("b", DAY, latitude=38.0), replayed("a", **NOWHERE)
    assert sites_after(on_sqlite, *passes) == {"dunes": 20, "pond": 20}


def confirm(engine, site):
    review = {"label": MIDWIFE, "verdict": "confirmed", "reviewer": "simulated", "time": 0}
    with engine.begin() as connection:
        connection.execute(tables.reviews.insert(), review | {"site": site, "night": date(2027, 4, 2)})


def test_a_review_never_goes_to_another_site_that_happens_to_gain_its_night(on_sqlite):
    sites_after(on_sqlite, replayed("a", site="dunes"))
    confirm(on_sqlite[1], 1)
    sites_after(on_sqlite, replayed("a", DAY, site="dunes") + replayed("b", site="marsh"))
    assert night_reviews(on_sqlite[1]) == [("dunes", MIDWIFE, "2027-04-02", "confirmed")]


def test_a_corrected_position_keeps_the_name_and_the_reviews(opened):
    engine = opened[1]
    sites_after(opened, replayed("a", 0, longitude=6.4), replayed("b", DAY, longitude=6.4))
    ((site, revision),) = rows(engine, select(*tables.sites.c["id", "revision"]))
    confirm(engine, site)
    assert sites_after(opened, replayed("a", 0), replayed("b", DAY)) == {"pond": 40}
    assert night_reviews(engine) == [("pond", MIDWIFE, "2027-04-02", "confirmed")]
    assert rows(engine, select(tables.sites.c.revision).filter_by(id=site))[0].revision > revision
    with engine.connect() as connection:
        assert [(site.name, site.longitude) for site in queries.list_sites(connection)] == [("pond", -6.4)]
