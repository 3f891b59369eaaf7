"""What release 0.1 journalled and sent."""

import json
import shutil
from pathlib import Path

import pytest

from station.link import wire
from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.protocol.receipts import Receipt
from tests.link.centre import Centre
from tests.link.records import call
from tests.support.mosquitto import Subscriber, until

FROZEN = Path(__file__).parents[1] / "fixtures" / "release_0_1"


def lines(name):
    return [json.loads(line) for line in (FROZEN / name).read_text().splitlines()]


@pytest.mark.parametrize(("name", "station"), [("live", "pond"), ("metered", "marsh"), ("replay", "pond")])
def test_a_released_journal_opens_whole_and_sends_its_backlog(settings, broker, state_dir, name, station):
    shutil.copytree(FROZEN / "journals" / name, state_dir)
    exported = lines(f"journals/{name}.export.jsonl")
    for record in exported:  # The export adds these.
        record.pop("night", None)
        record.pop("superseded", None)
    position = json.loads((FROZEN / "journals" / f"{name}.expected.json").read_text())["marks"]
    assert list(read_journal(state_dir)) == exported
    with Subscriber(broker.port) as heard, Link(settings(broker, station_id=station), live=False) as link:
        until(lambda: len(heard.messages) >= position["last"] - position["acked"])
        link.close(patience=0)
    sent = [wire.decode(*message)["seq"] for message in heard.messages]
    assert set(sent) >= set(range(position["acked"] + 1, position["last"] + 1))
    after = list(read_journal(state_dir))
    assert after[: len(exported)] == exported
    assert [record["type"] for record in after[len(exported) :]] == ["summary"] * bool(position["summary"])


def test_every_released_message_decodes_as_it_did():
    layouts = {}
    for message in lines("messages.jsonl"):
        topic, payload, decoded = message["topic"], bytes.fromhex(message["payload"]), message["decoded"]
        if message["kind"] == "stored":
            assert json.loads(Receipt.decode(payload).encode()) == json.loads(payload)
        elif message["kind"] in ("status", "health"):
            assert wire.decode_notice(topic, payload) == decoded
        else:
            assert wire.decode(topic, payload, layouts) == decoded
            layouts.update([wire.layout(decoded)] if message["kind"] == "deployment" else [])


def test_the_released_messages_and_journals_reach_the_centre_once(settings, broker, tmp_path):
    with Centre(tmp_path / "centre.sqlite", broker.url) as centre:
        sent = [message for message in lines("messages.jsonl") if "seq" in message["decoded"]]
        with Subscriber(broker.port, "nothing") as station:
            for message in sent:
                station.client.publish(message["topic"], bytes.fromhex(message["payload"]), qos=1).wait_for_publish()
        expected = {identity(message["decoded"]) for message in sent}
        until(lambda: len(centre.records()) >= len(expected))
        for name, station_id in ("live", "pond"), ("metered", "marsh"), ("replay", "pond"):
            card = shutil.copytree(FROZEN / "journals" / name, tmp_path / name)
            with Link(settings(broker, station_id=station_id, state_dir=card), live=False) as link:
                link.send(call(1), block=True)
            assert link.close().unconfirmed == link.close().waiting == 0
            expected |= {identity(record) for record in read_journal(card) if "seq" in record}
        assert sorted(map(identity, centre.records())) == sorted(expected)


def identity(record):
    return record["station"], record["journal"], record["seq"]
