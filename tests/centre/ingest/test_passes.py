import shutil

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from station.centre.database import tables
from station.centre.ingest.ingestor import open_ingestor
from station.errors import StationError
from station.protocol.records import CallRecord, as_fields
from tests.centre.ingest.cards import MIDWIFE, TOAD, replayed
from tests.support.centre import messages, opened_ingestor
from tests.support.tallies import counted_calls, hours, rows, seconds_by_site, station

BOTH = {("pond", MIDWIFE): 1, ("pond", TOAD): 1}
ONE_HOUR = [(2, 21, 2, 1)]


def add(opened, *passes):
    for records in passes:
        opened[0].add_records("pond", records)
    return opened[1]


def test_a_pass_for_one_species_leaves_the_others_as_they_were(opened):
    first, second = replayed(), replayed(labels=(TOAD,))
    engine = add(opened, first, second)
    assert counted_calls(engine) == BOTH
    assert hours(engine, label=MIDWIFE) == hours(engine, label=TOAD) == ONE_HOUR
    toads = select(tables.records.c.body).filter_by(label=TOAD, counted=True)
    assert second[0].replay in rows(engine, toads)[0].body
    assert sorted(rows(engine, select(*tables.detections.c["label", "clips", "calls"]))) == [
        (MIDWIFE, 1, 1),
        (TOAD, 1, 1),
    ]


def test_a_model_with_call_types_replaces_the_species_that_it_knows(on_sqlite):
    engine = add(on_sqlite, replayed(), replayed(labels=(MIDWIFE, f"{TOAD}: release")))
    assert counted_calls(engine) == {("pond", MIDWIFE): 1, ("pond", f"{TOAD}: release"): 1}


@pytest.mark.parametrize("times", [(0, None), (None, 0)])
def test_an_undated_pass_never_replaces_a_dated_one(on_sqlite, times):
    engine = add(on_sqlite, *(replayed(at=at) for at in times))
    assert (hours(engine), counted_calls(engine), station(engine).untimed) == (ONE_HOUR, BOTH, 0)
    assert rows(engine, select(tables.undated_listening)) == rows(engine, select(tables.undated_detections)) == []


def test_undated_recordings_still_give_totals(on_sqlite):
    engine = add(on_sqlite, replayed("a", None), replayed("b", None))
    assert rows(engine, select(*tables.undated_listening.c["seconds", "clips"])) == [(40, 4)]
    found = select(*tables.undated_detections.c["clips", "calls", "best"]).filter_by(label=TOAD)
    assert (rows(engine, found), hours(engine)) == ([(2, 2, 0.99)], [])


def test_one_channel_replaces_the_mix_and_another_channel_is_another_site(on_sqlite):
    engine = add(on_sqlite, replayed(), replayed(channel=1))
    assert (counted_calls(engine), hours(engine)) == (BOTH, ONE_HOUR)
    add(on_sqlite, replayed(channel=2))
    assert seconds_by_site(engine) == {"pond": 20, "pond (2)": 20}
    add(on_sqlite, replayed())
    assert sum(counted_calls(engine).values()) == 2 and list(seconds_by_site(engine).values()) == [20]


def test_a_pass_that_was_cut_short_replaces_nothing(on_sqlite):
    engine = add(on_sqlite, replayed(), replayed(at=3600)[:-1])
    assert (hours(engine), counted_calls(engine)) == (ONE_HOUR, BOTH)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "poor", [{"sound": "damaged-b", "file": "x/a.wav"}, {"sound": "b", "file": "x/a.mp3", "released": True}]
)
def test_a_recording_counts_once_although_a_damaged_copy_or_the_release_gave_it_another_hash(on_sqlite, poor, order):
    engine = add(on_sqlite, *[replayed(**poor), replayed(file="y/a.mp3", seconds=30)][::order])
    assert (seconds_by_site(engine), counted_calls(engine)) == ({"pond": 30}, BOTH)


PASSES = st.fixed_dictionaries(
    {
        "at": st.sampled_from([None, 0, 86_400]),
        "labels": st.sampled_from([(MIDWIFE,), (TOAD,), (MIDWIFE, TOAD)]),
        "channel": st.sampled_from(["mix", 1]),
        "site": st.sampled_from([None, "dunes"]),
        "latitude": st.sampled_from([None, 37.0, 38.0]),
    }
)


@settings(max_examples=20, phases=[Phase.generate])
@given(st.lists(PASSES, min_size=2, max_size=4), st.randoms(use_true_random=True), st.integers(1, 9))
def test_any_passes_in_any_order_count_each_species_once(blank, tmp_path_factory, passes, random, size):
    sent = messages([as_fields(record) for one in passes for record in replayed(**one)])
    random.shuffle(sent)
    with opened_ingestor(shutil.copy(blank, tmp_path_factory.mktemp("passes"))) as (ingestor, engine):
        for start in range(0, len(sent), size):
            ingestor.add(sent[start : start + size])
        for label in MIDWIFE, TOAD:
            theirs = [one for one in passes if label in one["labels"]]
            dated = any(one["at"] is not None for one in theirs)
            assert sum(seconds_by_site(engine, label).values()) == 20 * dated
            assert sum(count for (_, name), count in counted_calls(engine).items() if name == label) == bool(theirs)
            for table, expected in (tables.detections, dated), (tables.undated_detections, theirs and not dated):
                assert rows(engine, select(table.c.clips).filter_by(label=label)) == [(1,)] * bool(expected)


def test_a_file_dated_years_ahead_is_on_no_night(on_sqlite):
    engine = add(on_sqlite, replayed(at=30 * 365 * 86_400))
    assert (hours(engine), station(engine).untimed) == ([], 4)


def test_records_can_be_added_with_no_broker_and_again_in_a_later_run(tmp_path):
    for at in 0, 3600:
        with open_ingestor(tmp_path / "new" / "survey.db") as ingestor:
            ingestor.add_records("pond", iter(replayed(at=-400 * 86_400 + at)))
            with pytest.raises(ValueError, match="score"):
                ingestor.add_records("pond", [CallRecord(label=TOAD, start=0, end=1, score=7)])
            with pytest.raises(StationError, match="in use"), open_ingestor(tmp_path / "new" / "survey.db"):
                pass
            engine = ingestor.connection.engine
            assert (counted_calls(engine), station(engine).backlog) == (BOTH, 0)
