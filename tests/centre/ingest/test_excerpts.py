from dataclasses import replace
from datetime import date

from sqlalchemy import select

from station.centre.database.tables import excerpts, records, reviews, sounds
from station.centre.ingest.ingestor import Message
from station.protocol.excerpts import Excerpt
from station.protocol.records import from_fields
from tests.centre.ingest.cards import TOAD, replayed
from tests.support.centre import clock_record, messages, opened_ingestor
from tests.support.records import BOOT, DUSK, call, deployment
from tests.support.tallies import at_sites, rows, station

# No more of an Ogg Vorbis file than the centre looks at.
AUDIO = (b"OggS".ljust(29, b"\0") + b"vorbis").ljust(1000, b"\xff")
NIGHT = date(2027, 4, 2)


def sent(start, **fields):
    excerpt = Excerpt(from_fields(call(start, id=f"call{start}", **fields)), 1.5, 4.0, AUDIO)
    return Message("anuran/v1/pond/excerpt", excerpt.encode())


def placed(engine):
    return rows(engine, at_sites(excerpts, *excerpts.c["night", "time", "counted"]))


def test_the_excerpt_of_a_call_that_was_kept_back_is_stored_once_and_confirmed_each_time(opened):
    ingestor, engine = opened
    ingestor.add(messages([deployment() | {"site": "dunes"}]))
    for batch in [sent(3), sent(3)], [sent(3)]:
        assert ingestor.add(batch).excerpts == {("pond", "call3")}
    assert placed(engine) == [("dunes", NIGHT, DUSK.timestamp() + 3, True)]
    assert rows(engine, select(sounds.c.audio)) == [(AUDIO,)]


def test_an_excerpt_follows_a_clock_and_a_deployment_that_come_later(on_sqlite):
    ingestor, engine = on_sqlite
    ingestor.add([sent(3, time="2026-11-01T03:00:00.000Z", clock_set=False)])
    assert placed(engine) == [("pond", None, None, True)]
    ingestor.add(messages([deployment() | {"site": "dunes"}, clock_record(BOOT, 200, DUSK.timestamp() - 100, True)]))
    assert placed(engine) == [("dunes", NIGHT, DUSK.timestamp() + 3, True)]


def test_a_malformed_excerpt_is_set_aside_and_not_asked_for_again(on_sqlite):
    ingestor, engine = on_sqlite
    good = sent(3)
    bad = [good._replace(payload=payload) for payload in (good.payload[:-990], b"[]\n", b'{"call": {"id": 3}}')]
    assert ingestor.add(bad).excerpts == {("pond", "call3")}
    assert (placed(engine), station(engine).set_aside) == ([], 3)


def test_an_excerpt_follows_its_recording_through_later_passes(opened):
    ingestor, engine = opened
    first = replayed()
    ingestor.add_records("pond", first, [Excerpt(first[2], 1, 4, AUDIO)])
    ingestor.add_records("pond", replayed(at=86_400, site="dunes"))
    assert placed(engine) == [("dunes", date(2027, 4, 3), DUSK.timestamp() + 86_401, True)]
    without_the_call = replayed(site="dunes")
    del without_the_call[2]
    ingestor.add_records("pond", [*without_the_call[:-1], replace(without_the_call[-1], records=3)])
    assert placed(engine) == [("dunes", NIGHT, DUSK.timestamp() + 1, False)]


def test_an_excerpt_that_comes_before_its_pass_finds_its_site(on_sqlite):
    ingestor, engine = on_sqlite
    made = replayed(site="dunes")
    ingestor.add_records("pond", [], [Excerpt(made[2], 1, 4, AUDIO)])
    ingestor.add_records("pond", made)
    assert placed(engine) == [("dunes", NIGHT, DUSK.timestamp() + 1, True)]


def test_a_call_of_the_release_gets_an_id_that_ties_it_to_its_excerpt(on_sqlite):
    ingestor, engine = on_sqlite
    made = [replace(record, id=None) if record.type == "call" else record for record in replayed()]
    ingestor.add_records("pond", made, [Excerpt(made[2], 1, 4, AUDIO)])
    assert rows(engine, select(records.c.label).join(excerpts, excerpts.c.call == records.c.call)) == [(TOAD,)]


def test_the_quota_keeps_what_was_reviewed_and_each_night_s_best(database):
    with opened_ingestor(database, sound_quota_bytes=4500) as (ingestor, engine):
        ingestor.add([*messages([deployment()]), sent(1, score=0.1), sent(86_400, score=0.2)])
        with engine.begin() as connection:
            worst = connection.scalar(select(excerpts.c.id).filter_by(call="call1"))
            review = {"label": TOAD, "verdict": "rejected", "reviewer": "simulated", "time": 0}
            connection.execute(reviews.insert(), review | {"excerpt": worst})
        for start in range(2, 10):
            ingestor.add([sent(start, score=start / 10)])
        assert sorted(score for (score,) in rows(engine, select(excerpts.c.score))) == [0.1, 0.2, 0.8, 0.9]
        assert sorted(rows(engine, select(sounds.c.excerpt))) == sorted(rows(engine, select(excerpts.c.id)))
