import itertools
import socket
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, MQTTv311
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from station.centre.ingest import stream as module
from station.centre.ingest.stream import Stream
from station.link.client import BrokerError
from station.link.wire import MAX_BYTES
from tests.support.mosquitto import Mosquitto, Subscriber, until

SIZES = [0, 1, 100, 200, 20_000, MAX_BYTES, 3_000_000, 5]


def connected(port, protocol):
    client = Client(CallbackAPIVersion.VERSION2, protocol=protocol)
    client.connect("127.0.0.1", port)
    until(lambda: client.loop(0.1) == 0 and client.is_connected())
    return client


@pytest.mark.parametrize("protocol", [MQTTv5, MQTTv311])
def test_messages_of_any_size_pass_both_ways_through_mosquitto(tmp_path, protocol):
    with Mosquitto(tmp_path) as broker, Subscriber(broker.port, "out/#") as heard:
        broker.publish("in/kept", b"old", retain=True)
        client, sender = connected(broker.port, protocol), connected(broker.port, MQTTv5)
        stream, received = Stream(client.socket(), protocol == MQTTv5, window=3), []
        stream.subscribe("in/#")
        until(lambda: received.extend(stream.receive(0.1) or ()) or stream.subscribed)
        properties = Properties(PacketTypes.PUBLISH)
        properties.ContentType = "x" * 200
        sender.loop_start()
        for number, size in enumerate(SIZES):
            sender.publish("in/é", b"\x30" * size, qos=number % 2, properties=properties).wait_for_publish(30)
            stream.publish_retained("out/a", b"y" * min(size, 20_000))
        until(lambda: received.extend(stream.receive(0.1) or ()) or len(heard.messages) == len(SIZES) < len(received))
        sender.disconnect()
        sender.loop_stop()
        assert received[0][:3] == ("in/kept", b"old", True)
        expected = [("in/é", b"\x30" * min(size, MAX_BYTES + 1), bool(number % 2)) for number, size in enumerate(SIZES)]
        assert [(one.topic, one.payload[: MAX_BYTES + 1], bool(one.id)) for one in received[1:]] == expected
        assert max(len(one.payload) for one in received) < 300_000
        assert [len(payload) for _, payload in heard.messages] == [min(size, 20_000) for size in SIZES]
        broker.kill()
        with closing(stream), pytest.raises(BrokerError):
            until(lambda: stream.receive(0.1) and False)


@given(st.lists(st.integers(1, 400), min_size=1))
def test_messages_do_not_depend_on_how_the_bytes_are_cut(cuts):
    data = (b"\x32\x07\x00\x01a\x00\x09\x00x" + b"\xd0\x00" + b"\x31\x84\x01\x00\x01b\x00" + b"y" * 128) * 3
    ours, theirs = socket.socketpair()
    stream, received, sizes = Stream(ours, True, 1), [], itertools.cycle(cuts)
    with ours, theirs:
        while data:
            data = data[theirs.send(data[: next(sizes)]) :]
            received += stream.receive(10)
    assert received == [("a", b"x", False, b"\x00\x09"), ("b", b"y" * 128, True, b"")] * 3


def test_a_broker_that_answers_no_ping_is_given_up(monkeypatch):
    monkeypatch.setattr(module, "PING_SECONDS", 0.05)
    monkeypatch.setattr(module, "DEAD_SECONDS", 0.1)
    ours, theirs = socket.socketpair()
    stream = Stream(ours, True, 1)
    with ours, theirs:
        with pytest.raises(BrokerError, match="stopped answering"):
            until(lambda: stream.receive(0.03))
        assert theirs.recv(2) == b"\xc0\x00"
