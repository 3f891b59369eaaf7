import json
import shutil
import tempfile
from datetime import timedelta

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from station.centre.database import queries, tables
from station.centre.ingest.ingestor import KEPT_ASIDE, MAX_UNANNOUNCED_LABEL_SETS, NO_STATION, DatabaseRewound, Message
from station.centre.ingest.places import as_deployment
from station.centre.ingest.received import MAX_GAPS
from station.protocol.fields import format_time
from tests.support.centre import MIDWIFE, clock_record, messages, notice, one_pass, opened_ingestor
from tests.support.records import BOOT, DUSK, LABELS, call, clip, deployment
from tests.support.tallies import at_sites, bodies, counted_calls, hours, rows, seconds_by_site, station

KEY = "pond", "0000aaaa"
OFFSET = DUSK.timestamp() - 100


def unset(record):
    return record | {"time": "2026-11-01T03:00:00.000Z", "clock_set": False}


def test_a_record_that_comes_again_is_stored_once_even_after_a_restart(database):
    sent = messages([deployment(), clip(0), call(3), clip(10, calls=0)])
    with opened_ingestor(database) as (ingestor, engine):
        ingestor.add(sent[:3] + sent[:2])
    with opened_ingestor(database) as (ingestor, engine):
        ingestor.add(sent)
        assert [record["seq"] for record in bodies(engine)] == [1, 2, 3, 4]
        assert hours(engine) == [(2, 21, 2, 1)]


def test_both_encodings_give_the_same_tallies(on_sqlite):
    ingestor, engine = on_sqlite
    records = [deployment(), clip(0), call(3), clip(3600, calls=0)]
    ingestor.add(messages(records, "json") + messages(records, "compact", encoding="compact"))
    assert hours(engine, "compact") == hours(engine, "json") == [(2, 21, 1, 1), (2, 22, 1, 0)]


def test_a_packed_clip_that_outruns_its_deployment_is_asked_for_again(on_sqlite):
    ingestor, _ = on_sqlite
    first, second, third = messages([deployment(), clip(0), call(3)], encoding="compact")
    ingestor.add([second, third])
    assert ingestor.journals[KEY].receipt().missing == [(1, 2)]
    ingestor.add([first, second])
    assert ingestor.journals[KEY].receipt().through == 3


def test_stored_names_gaps_and_a_lost_tail_but_not_the_backlog(on_sqlite):
    ingestor, engine = on_sqlite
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
def test_a_gap_that_cannot_be_filled_is_shown_and_blocks_nothing(on_sqlite, told_by):
    ingestor, engine = on_sqlite
    loss = {"type": "loss", "reason": "quota", "records": 2, "first_seq": 2, "last_seq": 3}
    sent = messages([call(0), call(1), call(2), call(3), loss if told_by == "loss" else call(4)])
    ingestor.add([sent[0], *sent[3:]] + [notice("health", journal=KEY[1], first_seq=4)] * (told_by == "health"))
    assert (ingestor.journals[KEY].receipt().through, ingestor.journals[KEY].missing) == (5, [])
    with engine.connect() as connection:
        assert queries.station_faults(connection, "pond").gaps == [queries.Gap(KEY[1], 2, 3, True, DUSK)]
    assert station(engine).lost == 2
    ingestor.add(sent)
    assert station(engine).lost == 0


def test_a_station_is_its_topic_whatever_the_payload_claims(on_sqlite):
    ingestor, engine = on_sqlite
    ingestor.add([Message("anuran/v1/ditch/call", messages([call(0)])[0].payload)])
    assert [record["station"] for record in bodies(engine)] == ["ditch"]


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
    assert [record["seq"] for record in bodies(engine)] == [1, 2, 4]
    assert (station(engine).set_aside, ingestor.journals[KEY].missing, hours(engine)) == (1, [[3, 3]], [(2, 19, 2, 2)])


def test_clips_wait_for_the_clock_and_then_fall_on_their_true_night(opened):
    ingestor, engine = opened
    sent = messages([deployment(), unset(clip(0)), unset(call(3)), clock_record(BOOT, 200, OFFSET, True)])
    ingestor.add(sent[:3])
    assert (hours(engine), station(engine).untimed) == ([], 2)
    ingestor.add(sent[3:])
    assert (hours(engine), station(engine).untimed) == ([(2, 21, 1, 1)], 0)
    assert rows(engine, select(tables.records.c.time).filter_by(type="call")) == [(DUSK.timestamp() + 3,)]


def test_a_step_of_the_clock_moves_the_clips_before_it(opened):
    ingestor, engine = opened
    ingestor.add(messages([clock_record(BOOT, 90, OFFSET, True), deployment(), clip(0)]))
    ingestor.add(messages([clock_record(BOOT, 200, OFFSET - 86_400, True)], first=4))
    assert hours(engine) == [(1, 21, 1, 1)]


def test_a_species_that_was_not_listened_for_has_no_hours(on_sqlite):
    ingestor, engine = on_sqlite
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
    assert counted_calls(engine) == {}


def test_a_replay_with_a_gap_does_not_replace_a_whole_one(on_sqlite):
    ingestor, engine = on_sqlite
    sent = messages(one_pass("a", 1, [clip(0), clip(10)]) + one_pass("b", 2, [clip(0, calls=0), clip(10, calls=0)]))
    ingestor.add(sent[:5] + sent[6:])
    assert hours(engine) == [(2, 21, 2, 2)]
    ingestor.add(sent)
    assert hours(engine) == [(2, 21, 2, 0)]


def test_a_change_of_model_brings_its_own_false_rate_for_each_label(on_sqlite):
    ingestor, engine = on_sqlite
    newer = deployment() | {"model": "new", "false_clip_rate": 0.3, "false_rates": {MIDWIFE: 0.001}}
    ingestor.add(messages([deployment(), clip(0), newer, clip(86_400, model="new")]))
    used = select(tables.deployments).join(tables.listening, tables.listening.c.deployment == tables.deployments.c.id)
    found = map(as_deployment, rows(engine, used.order_by(tables.listening.c.night)))
    assert [[one.false_rate(label) for label in LABELS[:2]] for one in found] == [[0.02, 0.02], [0.001, 0.3]]


@pytest.mark.parametrize("step", [timedelta(weeks=-1024), timedelta(days=3650)])
def test_a_right_clock_that_steps_wrong_moves_no_record_off_its_night(sqlite, step):
    wrong = clock_record(BOOT, 200, OFFSET + step.total_seconds(), True)
    late = clip(110, time=format_time(DUSK + step + timedelta(seconds=110)))
    with opened_ingestor(sqlite, clock=DUSK.timestamp) as (ingestor, _):
        ingestor.add(messages([clock_record(BOOT, 90, OFFSET, True), deployment(), clip(0)]))
    with opened_ingestor(sqlite, clock=lambda: DUSK.timestamp() + 120) as (ingestor, engine):
        ingestor.add(messages([wrong, late], first=4))
        assert (hours(engine), station(engine).untimed) == ([(2, 21, 2, 2)], 0)


def test_a_time_that_cannot_be_right_is_counted_and_is_on_no_night(sqlite):
    with opened_ingestor(sqlite, clock=DUSK.timestamp) as (ingestor, engine):
        ingestor.add(messages([clip(0, time="2037-04-02T19:00:00.000Z"), clip(10, time="2007-08-17T19:00:00.000Z")]))
        assert (hours(engine), station(engine).untimed, station(engine).records) == ([], 2, 2)


def test_a_centre_that_starts_a_week_behind_finds_the_nights_once_its_clock_is_set(database):
    now = [DUSK.timestamp() - 7 * 86_400]
    with opened_ingestor(database, clock=lambda: now[0]) as (ingestor, engine):
        ingestor.add(messages([deployment(), unset(clip(0)), clock_record(BOOT, 115, OFFSET, True), clip(20)]))
        assert (hours(engine), station(engine).untimed) == ([], 2)
        now[0] = DUSK.timestamp() + 60
        ingestor.add(messages([clip(30)], first=5))
        assert (hours(engine), station(engine).untimed) == ([(2, 21, 3, 3)], 0)


@pytest.mark.parametrize("batch", [1, 100])
def test_two_copies_of_a_card_lose_nothing_keep_their_own_sites_and_show_as_a_clash(opened, batch):
    ingestor, engine = opened
    original = [deployment(), clip(0), call(3)]
    copy = [record | {"boot": "copy"} for record in (deployment() | {"latitude": 38.0}, clip(0), call(3), clip(10))]
    sent = [notice("status", status="online"), *messages(original), *messages(copy)]
    sent += messages(original, encoding="compact") + messages(copy)
    for start in range(0, len(sent), batch):
        ingestor.add(sent[start : start + batch])
    assert seconds_by_site(engine) == {"pond": 10, "pond (2)": 20}
    assert (len(bodies(engine)), station(engine).records, station(engine).needs) == (7, 7, ["clash"])


def test_what_a_restored_card_sends_again_in_a_new_journal_counts_once(opened):
    def summary(clips):
        about = {name: call(20)[name] for name in ("time", "boot", "mono", "clock_set", "model")}
        counts = {"seconds": 10 * clips, "listened": 10 * clips, "clips": clips, "positive": {MIDWIFE: 1}, "calls": {}}
        return {"type": "summary"} | about | counts

    ingestor, engine = opened
    ingestor.add(messages([deployment(), clip(0), call(3), summary(6)]))
    ingestor.add(messages([deployment(), clip(0), call(3), call(4), clip(10), summary(2)], journal="0000bbbb"))
    assert (hours(engine), counted_calls(engine)) == ([(2, 21, 8, 3)], {("pond", MIDWIFE): 2})


def test_a_loss_can_close_a_gap_in_an_earlier_journal(on_sqlite):
    ingestor, engine = on_sqlite
    loss = {"type": "loss", "reason": "quota", "records": 5, "first_seq": 2, "last_seq": 6, "lost_journal": KEY[1]}
    overflow = {"type": "loss", "reason": "queue", "records": 500}
    ingestor.add(messages([call(0)]) + messages([loss, overflow], journal="0000bbbb"))
    assert (ingestor.journals[KEY].receipt().through, station(engine).lost) == (6, 505)
    with engine.connect() as connection:
        assert queries.station_faults(connection, "pond").unlisted == 500


def test_a_timestamp_as_seq_is_refused_and_gaps_are_limited_without_loss(on_sqlite):
    ingestor, engine = on_sqlite
    ingestor.add(messages([call(0)], first=int(DUSK.timestamp())))
    assert (station(engine).records, station(engine).set_aside) == (0, 1)
    sent = messages([call(start) for start in range(3 * MAX_GAPS + 300)])
    ingestor.add(sent[2::3])
    assert len(ingestor.journals[KEY].held) == MAX_GAPS
    ingestor.add(sent)
    assert ingestor.journals[KEY].held == [[1, len(sent)]]


def test_a_station_cannot_name_a_new_model_in_every_clip(on_sqlite):
    ingestor, engine = on_sqlite
    ingestor.add(messages([clip(0, model=str(number)) for number in range(100)]))
    assert len(rows(engine, select(tables.deployments))) == MAX_UNANNOUNCED_LABEL_SETS


def test_sets_of_labels_that_no_deployment_announces_are_limited_without_loss(on_sqlite):
    ingestor, engine = on_sqlite
    clips = messages([clip(0, calls=0, scores={f"frog {number}": 0.1}) for number in range(100)])
    ingestor.add(clips)
    assert len(rows(engine, select(tables.deployments))) == station(engine).records == MAX_UNANNOUNCED_LABEL_SETS
    ingestor.add([*messages([deployment() | {"labels": ["frog 99"]}], first=101), clips[-1]])
    assert ingestor.journals[KEY].held[-1] == [100, 101]


def test_nothing_is_confirmed_from_memory_after_the_database_is_put_back(opened):
    ingestor, engine = opened
    ingestor.add(messages([call(0)]))
    with engine.begin() as connection:
        connection.execute(tables.centre.update().values(commits=0))
    with pytest.raises(DatabaseRewound):
        ingestor.add(messages([call(1)], first=2))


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


PLACED = at_sites(tables.records, *tables.records.c["seq", "time", "counted"], tables.deployments.c.timezone)


@settings(max_examples=15, phases=[Phase.generate])
@given(st.permutations(EVENTFUL + EVENTFUL[::3]), st.integers(1, 6))
def test_the_order_and_batching_of_messages_change_nothing(blank, shuffled, size):
    def outcome(batches):
        with tempfile.TemporaryDirectory() as folder, opened_ingestor(shutil.copy(blank, folder)) as (ingestor, engine):
            for batch in batches:
                ingestor.add(batch)
            with engine.connect() as connection:
                assert min(connection.scalars(select(tables.listening.c.clips))) > 0
            return (
                hours(engine),
                sorted(rows(engine, PLACED), key=str),
                station(engine).untimed,
                ingestor.journals[KEY].receipt(),
            )

    found = outcome(shuffled[start : start + size] for start in range(0, len(shuffled), size))
    assert found[0] == [(2, 21, 3, 3), (2, 4, 1, 0), (3, 21, 1, 0)]
    assert found == outcome([EVENTFUL])
