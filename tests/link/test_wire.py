import json
import math
import random
import time
import tracemalloc
from contextlib import suppress

import cbor2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station.link import wire
from station.link.journal.meter import meter, summary_record
from station.link.settings import LinkSettings
from station.protocol import topics
from station.protocol.bands import count_bands
from station.protocol.receipts import Receipt
from station.protocol.records import MAX_LABELS, as_fields, check_labels, from_fields, is_same
from tests.support.records import LABELS, call, clip, deployment

IDENTITY = {"station": "pond", "journal": "5f0c2a91", "seq": 7}
LAYOUTS = dict([wire.layout(deployment())])


def counts(most):
    return st.dictionaries(st.sampled_from(LABELS), st.integers(1, most))


@given(
    scores=st.tuples(*[st.integers(0, 100)] * 6),
    labels=st.sets(st.sampled_from(LABELS)),
    votes=counts(1000),
    calls=counts(254),
    seq=st.integers(1, 4_000_000_000),
    milliseconds=st.integers(0, 10**11),
    tenths=st.integers(-600, 0),
    clock_set=st.booleans(),
)
def test_a_six_species_clip_fits_51_bytes_and_comes_back_whole(
    scores, labels, votes, calls, seq, milliseconds, tenths, clock_set
):
    record = clip(milliseconds / 1000) | IDENTITY
    record |= {"scores": {label: score / 100 for label, score in zip(LABELS, scores, strict=True)}}
    record |= {"labels": sorted(labels), "votes": votes, "calls": calls, "seq": seq, "clock_set": clock_set}
    record |= {"noise_db": tenths / 10, "temperature_c": (tenths + 400) / 10}
    topic, payload = wire.encode(record, "compact")
    assert topic == "anuran/v1/pond/c"
    assert len(payload) <= 51
    assert wire.decode(topic, payload, LAYOUTS) == record | {"start": 0.0, "end": 10.0}


def test_an_hours_summary_fits_51_bytes_and_comes_back_whole():
    _, tally = meter(
        [from_fields(clip(start, calls=20)) for start in range(0, 3600, 10)], None, LinkSettings(send="summaries")
    )
    record = as_fields(summary_record(tally)) | IDENTITY
    topic, payload = wire.encode(record, "compact")
    assert len(payload) <= 51
    assert wire.decode(topic, payload, LAYOUTS) == record


@given(st.lists(st.lists(st.floats(0.5, 1), max_size=6), min_size=6, max_size=6), st.sampled_from([1, 60]))
def test_a_packed_summary_never_passes_51_bytes_nor_overstates_its_evidence(scores, repeats):
    heard = {label: each * repeats for label, each in zip(LABELS, scores, strict=True) if each}
    record = summary_record(meter([from_fields(clip(0))], None, LinkSettings(send="summaries"))[1])
    record = as_fields(record) | IDENTITY | {"clips": 6 * repeats}
    record["positive"] = {label: len(heard.get(label, ())) for label in LABELS}
    record["calls"] = {label: 10 * len(each) for label, each in heard.items()}
    record["best"] = {label: round(max(each), 2) for label, each in heard.items()}
    record["bands"] = {label: list(count_bands(each)) for label, each in heard.items()}
    topic, payload = wire.encode(record, "compact")
    decoded = wire.decode(topic, payload, LAYOUTS)
    assert len(payload) <= 51
    assert decoded | {"best": 0, "bands": 0} == record | {"best": 0, "bands": 0}
    if len(heard) <= 1:
        assert decoded == record
    if len(heard) <= 3:
        assert decoded["best"] == record["best"]
    for label, bands in decoded.get("bands", {}).items():
        assert sum(bands) == record["positive"][label]
        assert all(sum(bands[:top]) <= sum(record["bands"][label][:top]) for top in range(10))


def test_the_most_labels_that_a_model_may_have_fit_every_record_and_more_are_refused():
    labels = [f"{number:020}" for number in range(MAX_LABELS)]
    check_labels(labels)
    rates = dict.fromkeys(labels, 0.012345678901234567)
    counts = dict.fromkeys(labels, 1000)
    for record in (
        clip(0, labels=labels, scores=dict.fromkeys(labels, 0.9876), votes=counts) | {"calls": counts},
        deployment() | {"labels": labels, "false_rates": rates, "thresholds": rates},
    ):
        assert wire.decode(*wire.encode(record | IDENTITY))["labels"] == labels
        with pytest.raises(wire.Malformed, match="more than 500 labels"):
            wire.decode(*wire.encode(record | IDENTITY | {"labels": [*labels, "one more"]}))
    for wrong in (["é" * 101], [""], ["a\nb"], [*labels, "a"], [f"{number:0200}" for number in range(51)]):
        with pytest.raises(ValueError, match="bytes"):
            check_labels(wrong)


def test_seeded_garbage_on_the_compact_topic_is_refused_within_a_cap_on_time_and_memory():
    chance = random.Random(1)
    summary = as_fields(summary_record(meter([from_fields(clip(0))], None, LinkSettings(send="summaries"))[1]))
    sound = [wire.encode(record | IDENTITY, "compact")[1] for record in (call(1), clip(0), summary, deployment())]
    # Claims of huge lengths, endless nesting, big numbers and references.
    pieces = [
        b"\x9b" + b"\x7f" * 8,
        b"\x5a\x7f\xff\xff\xff",
        b"\xbb" + b"\x0f" * 8,
        b"\x81",
        b"\x9f",
        b"\xc2",
        b"\xd8\x1c",
        b"\0",
    ]
    slowest = 0
    tracemalloc.start()
    try:
        for _ in range(1500):
            payload = bytearray(chance.choice(sound))
            at = chance.randrange(len(payload))
            piece = chance.choice([*pieces, chance.randbytes(3)])
            payload[at : at + chance.choice([0, len(piece), 99])] = piece * chance.choice([1, 1, 5, 7000])
            began = time.thread_time()
            with suppress(wire.Malformed, wire.UnknownLayout):
                assert wire.decode("anuran/v1/pond/c", bytes(payload), LAYOUTS)["seq"] >= 1
            slowest = max(slowest, time.thread_time() - began)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert slowest < 2
    assert peak < 50e6


def test_the_bytes_of_a_packed_clip_never_change():
    payload = wire.encode(clip(0) | IDENTITY, "compact")[1]
    assert (
        payload.hex()
        == "15f0c2a91000000070b00710dadd16d25769bdda4a7423b8000000c3507d0e2104140200000040000008000001000000200000"
    )


@pytest.mark.parametrize(
    "record",
    [
        call(1),
        deployment(),
        clip(0, calls=255),
        clip(0, temperature_c=300.0),
        clip(0, boot="not-hex"),
        clip(0) | {"time": None},
        clip(0, source="ab12:1", replay="r1", file="étang/a.wav"),
    ],
)
@pytest.mark.parametrize("encoding", ["json", "compact"])
def test_what_the_bit_fields_cannot_hold_is_sent_in_full(record, encoding):
    assert wire.decode(*wire.encode(record | IDENTITY, encoding)) == record | IDENTITY


def test_a_packed_clip_is_never_read_with_another_deployments_labels():
    other = dict([wire.layout(deployment() | {"labels": ["Bufo spinosus", *LABELS[1:]]})])
    with pytest.raises(wire.UnknownLayout):
        wire.decode(*wire.encode(clip(0) | IDENTITY, "compact"), other)


def test_a_packed_clip_is_the_same_record_as_its_whole_form_and_any_other_difference_counts():
    whole = clip(30.123, scores=dict.fromkeys(LABELS, 0.1249)) | IDENTITY
    packed = wire.decode(*wire.encode(whole, "compact"), LAYOUTS)
    assert packed != whole
    assert is_same(packed, whole)
    assert is_same(whole, packed)
    for change in ({"scores": dict.fromkeys(LABELS, 0.2)}, {"labels": []}, {"calls": {}}, {"time": call(31)["time"]}):
        assert not is_same(packed, whole | change)
    assert not is_same(whole, call(30.123) | IDENTITY)
    assert not is_same(call(1), call(1, score=0.5))


def test_the_station_is_the_topics_and_not_the_payloads():
    assert wire.decode("anuran/v1/marsh/call", wire.to_json(call(1) | IDENTITY))["station"] == "marsh"


def test_odd_values_still_make_strict_json():
    text = wire.to_json({"a": math.nan, "b": -math.inf, "c": np.float32(0.5), "d": np.int64(3), "file": "caf\udce9"})
    assert text == b'{"a":null,"b":null,"c":0.5,"d":3,"file":"caf?"}'


@pytest.mark.parametrize(
    "change",
    [
        {"seq": 0},
        {"seq": "7"},
        {"seq": True},
        {"seq": 2**63},
        {"journal": None},
        {"type": "clip"},
        {"type": ["call"]},
        {"time": "2027-02-30T00:00:00.000Z"},
        {"time": "2027-04-02T21:30:00"},
        {"score": 1.5},
        {"score": math.nan},
        {"label": "a\x00b"},
        {"file": "x" * 70_000},
    ],
    ids=lambda change: str(change)[:40],
)
def test_a_record_with_a_wrong_field_is_malformed(change):
    with pytest.raises(wire.Malformed):
        wire.decode("anuran/v1/pond/call", json.dumps(call(1) | IDENTITY | change).encode())


def test_shared_references_in_cbor_cannot_blow_a_small_message_up():
    nest = [0]
    for _ in range(60):
        nest = [nest, nest]
    with pytest.raises(wire.Malformed):
        wire.decode("anuran/v1/pond/c", b"\xa1\x61a" + cbor2.dumps(nest, value_sharing=True))


@settings(max_examples=300)
@given(st.sampled_from([call(1), clip(0)]), st.sampled_from(["json", "compact"]), st.data())
def test_a_garbled_message_decodes_or_is_refused_and_raises_nothing_else(record, encoding, data):
    topic, payload = wire.encode(record | IDENTITY, encoding)
    start = data.draw(st.integers(0, len(payload)))
    garbled = payload[:start] + data.draw(st.binary(max_size=4)) + payload[start + data.draw(st.integers(0, 400)) :]
    try:
        assert wire.decode(topic, garbled, LAYOUTS)["seq"] >= 1
    except (wire.Malformed, wire.UnknownLayout) as refusal:
        assert "\n" not in str(refusal)


def test_health_is_checked_and_keeps_its_other_fields():
    assert wire.decode_notice("anuran/v1/pond/health", b'{"frames": 3}') == {"frames": 3, "station": "pond"}
    with pytest.raises(wire.Malformed, match="last_seq"):
        wire.decode_notice("anuran/v1/pond/health", b'{"last_seq": -1}')


def test_stored_comes_back_as_it_was_sent():
    stored = Receipt(journal="5f0c2a91", through=3, missing=[(4, 6)], last=9, last_time=call(1)["time"])
    assert Receipt.decode(stored.encode()) == stored


@pytest.mark.parametrize("station", ["", "a/b", "+", "#", "a/../b", "..", "$SYS", "a b", "a\n", "é", "x" * 65])
def test_a_station_id_cannot_reach_into_another_topic(station):
    with pytest.raises(ValueError, match="cannot be a station id"):
        topics.topic(station, "call")
    with pytest.raises(ValueError, match="cannot be a station id"):
        LinkSettings(station_id=station)
