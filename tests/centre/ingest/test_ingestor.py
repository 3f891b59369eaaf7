import json
import shutil
import tempfile
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from station.centre.analysis import activity
from station.centre.analysis.season import Hour
from station.centre.database import queries, tables
from station.centre.ingest.ingestor import KEPT_ASIDE, NO_STATION, Message
from tests.support.centre import MIDWIFE, clock_record, exported, messages, notice, one_pass, opened_ingestor
from tests.support.records import BOOT, DUSK, LABELS, call, clip, deployment

KEY = "pond", "0000aaaa"
OFFSET = DUSK.timestamp() - 100


def hours(engine, station="pond", label=MIDWIFE):
    with engine.connect() as connection:
        found = activity.read_hours(connection, [station], label)[station]
    return [(hour.night.day, hour.hour, hour.clips, hour.positive) for hour in sorted(found, key=Hour.order)]


def station(engine, name="pond"):
    with engine.connect() as connection:
        return queries.list_stations(connection, name)[0]


def unset(record):
    return record | {"time": "2026-11-01T03:00:00.000Z", "clock_set": False}


def test_a_record_that_comes_again_is_stored_once_even_after_a_restart(database):
    sent = messages([deployment(), clip(0), call(3), clip(10, calls=0)])
    with opened_ingestor(database) as (ingestor, engine):
        ingestor.add(sent[:3] + sent[:2])
    with opened_ingestor(database) as (ingestor, engine):
        ingestor.add(sent)
        assert [record["seq"] for record in exported(engine)] == [1, 2, 3, 4]
        assert hours(engine) == [(2, 21, 2, 1)]


def test_both_encodings_give_the_same_tallies(opened):
    ingestor, engine = opened
    records = [deployment(), clip(0), call(3), clip(3600, calls=0)]
    ingestor.add(messages(records, "json") + messages(records, "compact", encoding="compact"))
    assert hours(engine, "compact") == hours(engine, "json") == [(2, 21, 1, 1), (2, 22, 1, 0)]


def test_a_packed_clip_that_outruns_its_deployment_is_asked_for_again(opened):
    ingestor, _ = opened
    first, second, third = messages([deployment(), clip(0), call(3)], encoding="compact")
    ingestor.add([second, third])
    assert ingestor.journals[KEY].receipt().missing == [(1, 2)]
    ingestor.add([first, second])
    assert ingestor.journals[KEY].receipt().through == 3


def test_stored_names_gaps_and_a_lost_tail_but_not_the_backlog(opened):
    ingestor, engine = opened
    sent = messages([call(i) for i in range(9)])
    ingestor.add([*sent[:2], sent[4], notice("health", journal=KEY[1], first_seq=1, last_seq=9, backlog=2)])
    stored = ingestor.journals[KEY].receipt()
    assert (stored.through, stored.missing, stored.last, stored.last_time) == (2, [(3, 4), (6, 7)], 5, call(4)["time"])
    assert station(engine).backlog == 6


def test_stored_names_the_last_record_before_a_reboot_until_the_station_has_seen_it(database):
    with opened_ingestor(database) as (ingestor, _):
        ingestor.add(messages([call(0), call(1), call(2, boot="second"), call(3, boot="third")]))
    with opened_ingestor(database) as (ingestor, _):
        ingestor.add([notice("health", journal=KEY[1], confirmed=1)])
        stored = ingestor.journals[KEY].receipt()
        assert (stored.earlier, stored.earlier_time) == (2, call(1)["time"])
        ingestor.add([notice("health", journal=KEY[1], confirmed=4)])
        assert b"earlier" not in ingestor.journals[KEY].receipt().encode()


@pytest.mark.parametrize("told_by", ["health", "loss"])
def test_a_gap_that_cannot_be_filled_is_shown_and_blocks_nothing(opened, told_by):
    ingestor, engine = opened
    loss = {"type": "loss", "reason": "quota", "records": 2, "first_seq": 2, "last_seq": 3}
    sent = messages([call(0), call(1), call(2), call(3), loss if told_by == "loss" else call(4)])
    ingestor.add([sent[0], *sent[3:]] + [notice("health", journal=KEY[1], first_seq=4)] * (told_by == "health"))
    assert (ingestor.journals[KEY].receipt().through, ingestor.journals[KEY].missing) == (5, [])
    with engine.connect() as connection:
        assert queries.station_faults(connection, "pond").gaps == [queries.Gap(KEY[1], 2, 3, True, DUSK)]
    assert station(engine).lost == 2
    ingestor.add(sent)
    assert station(engine).lost == 0


def test_a_station_is_its_topic_whatever_the_payload_claims(opened):
    ingestor, engine = opened
    ingestor.add([Message("anuran/v1/ditch/call", messages([call(0)])[0].payload)])
    assert [record["station"] for record in exported(engine)] == ["ditch"]


def test_bad_messages_are_counted_and_set_aside_and_the_rest_are_stored(opened):
    ingestor, engine = opened
    good = messages([call(0), call(1)])
    changes = [{"seq": 0}, {"seq": 2**70}, {"label": "a\0b"}, {"time": "yesterday"}, {"pad": "x" * 70_000}]
    payloads = [json.dumps(json.loads(good[0].payload) | change).encode() for change in changes]
    bad = [Message(good[0].topic, payload) for payload in [*payloads, b"", b"[1]", b"\xff\0", b"[" * 9000]] * 3
    bad += [Message("anuran/v1/pond/c", b"\x01"), Message("anuran/v1/pond/health", b"3")]
    ingestor.add([good[0], *bad, Message("anuran/v1/a b/call", b"{}"), good[1]])
    assert (station(engine).records, station(engine).set_aside) == (2, len(bad))
    assert station(engine, NO_STATION).set_aside == 1
    with engine.connect() as connection:
        assert len(queries.station_faults(connection, "pond").set_aside) == KEPT_ASIDE


def test_a_message_that_the_database_rejects_takes_no_other_with_it(opened):
    ingestor, engine = opened
    sent = messages([call(0), clip(0), call(2), clip(10)])
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE UNIQUE INDEX one_call ON records (label)")
    ingestor.add(sent)
    assert [record["seq"] for record in exported(engine)] == [1, 2, 4]
    assert (station(engine).set_aside, ingestor.journals[KEY].missing, hours(engine)) == (1, [[3, 3]], [(2, 19, 2, 2)])


def test_clips_wait_for_the_clock_and_then_fall_on_their_true_night(opened):
    ingestor, engine = opened
    sent = messages([deployment(), unset(clip(0)), unset(call(3)), clock_record(BOOT, 200, OFFSET, True)])
    ingestor.add(sent[:3])
    assert (hours(engine), station(engine).untimed) == ([], 2)
    ingestor.add(sent[3:])
    assert (hours(engine), station(engine).untimed) == ([(2, 21, 1, 1)], 0)
    found = exported(engine)[2]
    assert (found["time"], found["recorded_time"], found["clock_set"]) == (call(3)["time"], unset({})["time"], True)


def test_a_step_of_the_clock_moves_the_clips_before_it(opened):
    ingestor, engine = opened
    ingestor.add(messages([clock_record(BOOT, 90, OFFSET, True), deployment(), clip(0)]))
    ingestor.add(messages([clock_record(BOOT, 200, OFFSET - 86_400, True)], first=4))
    assert hours(engine) == [(1, 21, 1, 1)]


def test_a_species_that_was_not_listened_for_has_no_hours(opened):
    ingestor, engine = opened
    ingestor.add(messages([clip(0), clip(3600, scores={MIDWIFE: 0.9})]))
    assert (len(hours(engine)), len(hours(engine, label=LABELS[1]))) == (2, 1)


def test_only_the_newest_complete_replay_counts(opened):
    ingestor, engine = opened
    first, second = one_pass("a", 1, [clip(0), call(3), clip(10)]), one_pass("b", 2, [clip(0), clip(10, calls=0)])
    ingestor.add(messages(first))
    ingestor.add(messages(second[:-1], journal="0000bbbb"))
    assert hours(engine) == [(2, 21, 2, 2)]
    ingestor.add(messages(second, journal="0000bbbb"))
    ingestor.add(messages(one_pass("c", 3, [clip(0), call(3), clip(10)])[:-1], journal="0000cccc"))
    assert hours(engine) == [(2, 21, 2, 1)]
    assert [record["replay"] for record in exported(engine) if record["type"] in ("call", "clip")] == ["b", "b"]
    with engine.connect() as connection:
        assert queries.recent_calls(connection, None, None, 50) == []


def test_a_replay_with_a_gap_does_not_replace_a_whole_one(opened):
    ingestor, engine = opened
    sent = messages(one_pass("a", 1, [clip(0), clip(10)]) + one_pass("b", 2, [clip(0, calls=0), clip(10, calls=0)]))
    ingestor.add(sent[:5] + sent[6:])
    assert hours(engine) == [(2, 21, 2, 2)]
    ingestor.add(sent)
    assert hours(engine) == [(2, 21, 2, 0)]


def test_inside_temperature_and_error_codes_are_never_pooled_with_air_temperature(opened):
    ingestor, engine = opened
    inside = {"temperature_c": None, "inside_temperature_c": 31.0}
    ingestor.add(
        messages(
            [clip(0, temperature_c=12.0), clip(10, **inside), clip(20, temperature_c=85.0), clip(86_400, **inside)]
        )
    )
    with engine.connect() as connection:
        report = activity.read_seasons(connection, MIDWIFE, None, 1, None)
    assert [night.temperature_c for night in report.stations["pond"][0].nights] == [12.0, None]
    assert [band.from_c for band in report.temperature] == [12]


def test_a_change_of_model_is_marked_and_brings_its_own_false_clip_rate(opened):
    ingestor, engine = opened
    newer = deployment() | {"model": "new", "false_clip_rate": 0.5}
    ingestor.add(messages([deployment(), clip(0), newer, clip(86_400, model="new"), clip(2 * 86_400, model="new")]))
    with engine.connect() as connection:
        report = activity.read_activity(connection, "pond", MIDWIFE, None, None)
    assert report.model_changes == [activity.ModelChange(date(2027, 4, 3), "new")]
    assert report.season.nights[0].needed < report.season.nights[1].needed


def test_the_tail_of_a_recording_adds_its_seconds_and_is_no_clip(opened):
    ingestor, engine = opened
    ingestor.add(messages([clip(0), clip(10, calls=0, end=10.01)]))
    with engine.connect() as connection:
        (night,) = activity.read_activity(connection, "pond", MIDWIFE, None, None).season.nights
    assert (night.clips, night.listened_s) == (1, 10.01)


def test_each_label_is_judged_by_its_own_false_rate(opened):
    ingestor, engine = opened
    ingestor.add(messages([deployment() | {"false_clip_rate": 0.3, "false_rates": {MIDWIFE: 0.001}}, clip(0)]))
    with engine.connect() as connection:
        rates = [activity.read_hours(connection, ["pond"], label)["pond"][0].false_rate for label in LABELS[:2]]
    assert rates == [0.001, 0.3]


def test_a_retained_message_does_not_make_a_dead_station_look_alive(opened):
    ingestor, engine = opened
    old = "2020-01-01T00:00:00.000Z"
    ingestor.add([notice("status", retained=True, status="online"), notice("health", retained=True, time=old)])
    assert (station(engine).state, station(engine).last_heard.year) == ("silent", 2020)
    assert station(engine).needs == ["out of touch"]
    ingestor.add([notice("health", microphone=["odd"], clipped_percent="much", interval_s={})])
    assert (station(engine).state, station(engine).needs) == ("online", [])


EVENTFUL = messages(
    [
        clock_record(BOOT, 90, 1.7e9, False),
        unset(deployment()),
        unset(clip(0)),
        clock_record(BOOT, 115, OFFSET + 7200, True),
        clip(7220, mono=120.0),
        clock_record(BOOT, 135, OFFSET, True),
        clip(40),
        deployment() | {"timezone": "Asia/Tokyo", "mono": 150.0, "time": call(50)["time"]},
        clip(60, calls=0),
        *one_pass("a", 1, [clip(86_400), call(86_403)]),
        *one_pass("b", 2, [clip(86_400, calls=0)]),
    ]
)


@settings(max_examples=15)
@given(st.permutations(EVENTFUL + EVENTFUL[::3]), st.integers(1, 6))
def test_the_order_and_batching_of_messages_change_nothing(blank, shuffled, size):
    def outcome(batches):
        with tempfile.TemporaryDirectory() as folder, opened_ingestor(shutil.copy(blank, folder)) as (ingestor, engine):
            for batch in batches:
                ingestor.add(batch)
            with engine.connect() as connection:
                assert min(connection.scalars(select(tables.listening.c.clips))) >= 0
            return hours(engine), exported(engine), station(engine).untimed, ingestor.journals[KEY].receipt()

    found = outcome(shuffled[start : start + size] for start in range(0, len(shuffled), size))
    assert found[0] == [(2, 21, 3, 3), (2, 4, 1, 0), (3, 21, 1, 0)]
    assert found == outcome([EVENTFUL])
