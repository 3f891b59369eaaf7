from datetime import date

from hypothesis import given
from hypothesis import strategies as st

from station.centre.ingest.context import History, Received
from station.centre.ingest.tally import Tally
from station.protocol.bands import band_of, count_bands
from tests.support.records import LABELS, call, clip

MIDWIFE = LABELS[0]
NIGHT = date(2027, 4, 2)


def tallied(*signed):
    tally = Tally()
    for sign, record in signed:
        received = Received.of(record | {"station": "pond", "journal": "a", "seq": 1})
        tally.add(received, History().context(received), sign)
    return {name: {key[2:]: vars(sums) for key, sums in table.items()} for name, table in vars(tally).items()}


def summary(**fields):
    counts = {"clips": 720, "positive": {MIDWIFE: 101}, "calls": {MIDWIFE: 400}}
    return {"type": "summary", "time": call(1800)["time"], "seconds": 7200, "listened": 7200} | counts | fields


def test_a_summary_is_shared_among_the_hours_that_it_spans():
    found = tallied((1, summary()))
    assert [(key[1], sums["clips"], sums["seconds"]) for key, sums in found["listening"].items()] == [
        (19, 180, 1800),
        (20, 360, 3600),
        (21, 180, 1800),
    ]
    assert [(sums["clips"], sums["calls"]) for sums in found["positives"].values()] == [(25, 100), (50, 200), (26, 100)]


def test_a_summary_gives_the_same_evidence_as_its_clips():
    scores = [0.6, 0.96, 0.97, 0.999]
    clips = [(1, clip(1800, calls=0, labels=[MIDWIFE], scores={MIDWIFE: score})) for score in scores]
    evidence = {"best": {MIDWIFE: 0.999}, "bands": {MIDWIFE: count_bands(scores)}}
    of_summary = tallied((1, summary(positive={MIDWIFE: 4}, **evidence)))["detections"]
    assert {key: sums["clips"] for key, sums in of_summary.items()} == {
        key: sums["clips"] for key, sums in tallied(*clips)["detections"].items()
    }
    assert of_summary[MIDWIFE, NIGHT, band_of(0.999)] == {"clips": 1, "calls": 400, "best": 0.999}


def test_a_call_in_a_clip_that_its_species_did_not_win_is_a_detection():
    found = tallied((1, clip(0, calls=1, labels=[], scores={MIDWIFE: 0.3})))
    assert found["detections"] == {(MIDWIFE, NIGHT, 0): {"clips": 0, "calls": 1, "best": 0.3}}


def test_calls_give_their_pitch_to_their_night_and_score():
    found = tallied((1, call(0, peak_hz=1300)), (1, call(1, peak_hz=1400)), (1, call(2, peak_hz=None)))
    assert found["pitches"] == {(MIDWIFE, NIGHT, band_of(0.97)): {"calls": 2, "hz_sum": 2700}}


def test_the_tail_of_a_recording_adds_its_seconds_and_is_no_clip():
    (sums,) = tallied((1, clip(0)), (1, clip(10, calls=0, end=10.01)))["listening"].values()
    assert (sums["clips"], round(sums["seconds"], 3)) == (1, 10.01)


def test_inside_temperature_and_error_codes_are_never_pooled_with_air_temperature():
    readings = [{"temperature_c": 12.0}, {"temperature_c": None, "inside_temperature_c": 31.0}, {"temperature_c": 85.0}]
    (sums,) = tallied(*((1, clip(0, **reading)) for reading in readings))["listening"].values()
    assert (sums["temperature_sum"], sums["temperature_clips"]) == (12.0, 1)


@given(st.lists(st.floats(0, 10), max_size=5), st.integers(1, 9000))
def test_what_is_taken_back_leaves_exactly_nothing(lengths, seconds):
    records = [clip(0, end=length) for length in lengths] + [summary(seconds=seconds, listened=seconds)]
    found = tallied(*((sign, record) for sign in (1, -1) for record in records))
    left = [
        sums.get(name) for table in found.values() for sums in table.values() for name in ("seconds", "clips", "calls")
    ]
    assert left and not any(left)
