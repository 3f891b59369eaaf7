"""Excerpts on their way to the centre."""

import time

import pytest

from station.errors import StationError
from station.link.delivery import excerpts
from station.link.sender import Link
from station.link.settings import LinkSettings, checked
from station.protocol.excerpts import Excerpt
from station.protocol.receipts import ExcerptReceipt, Receipt
from tests.link.records import call
from tests.support.mosquitto import Subscriber, until
from tests.support.relay import Relay

STORED = "anuran/v1/pond/stored"


def excerpt(name, label="Bufo bufo", score=0.9):
    audio = b"OggS".ljust(29) + b"vorbis".ljust(20_000)
    return Excerpt(call(1, id=name, label=label, score=score), 1.0, 3.0, audio)


class Centre(Subscriber):
    """Lists the ids of excerpts and the starts of calls as they come, and confirms excerpts while it is `awake`."""

    def __init__(self, port):
        self.came, self.awake = [], True
        super().__init__(port)
        self.show_life()

    def show_life(self):
        self.client.publish(STORED, Receipt(journal="other", through=0).encode(), qos=1, retain=True).wait_for_publish()

    def receive(self, topic, payload):
        if topic.endswith("/excerpt"):
            self.came.append(Excerpt.decode(payload).call.id)
            if self.awake:
                self.client.publish(STORED, ExcerptReceipt(excerpts=self.came[-1:]).encode())
        elif topic.endswith("/call"):
            self.came.append("call")


def waiting(state_dir):
    return len(list(state_dir.glob("*/*.excerpt")))


def test_excerpts_outlast_a_restart_and_follow_all_records_each_labels_first_ones_first(settings, broker, state_dir):
    with Relay(broker.port) as relay, Centre(broker.port) as centre:
        relay.cut()
        with Link(settings(relay, send_audio=True)) as link:
            for number, score in enumerate([0.6, 0.7, 0.8, 0.9, 0.99]):
                assert link.send_excerpt(excerpt(f"toad{number}", score=score))
            link.send_excerpt(excerpt("frog", "Hyla arborea", 0.5))
            for start in range(100):
                link.send(call(start))
        relay.mend()
        with Link(settings(relay, send_audio=True)):
            until(lambda: not waiting(state_dir))
    assert centre.came == ["call"] * 100 + ["toad0", "frog", "toad1", "toad2", "toad4", "toad3"]


def test_the_daily_budget_holds_across_restarts_and_opens_again_the_next_day(settings, broker, state_dir, monkeypatch):
    mine = settings(broker, send_audio=True, audio_mb_per_day=0.05)
    with Centre(broker.port) as centre:
        for run in range(2):
            with Link(mine) as link:
                for number in range(3):
                    link.send_excerpt(excerpt(f"{run}-{number}"))
                until(lambda run=run: waiting(state_dir) == 1 + 3 * run and link.figures()["connected"])
                link.send(call(run))
                until(lambda run=run: centre.came.count("call") == run + 1)
        assert len(centre.came) == 2 + 2
        tomorrow = time.time() + 86_400
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        with Link(mine) as link:
            until(lambda: waiting(state_dir) == 2)
            link.configure(settings(broker, audio_mb_per_day=1))
            until(lambda: not waiting(state_dir))


def test_an_unconfirmed_excerpt_is_kept_and_repeated_only_when_the_centre_shows_life(
    settings, broker, state_dir, monkeypatch
):
    monkeypatch.setattr(excerpts, "ANSWER_SECONDS", 0.01)
    with Centre(broker.port) as centre, Link(settings(broker, send_audio=True)) as link:
        centre.awake = False
        link.send_excerpt(excerpt("toad"))
        until(lambda: centre.came)
        time.sleep(0.2)
        assert (centre.came, waiting(state_dir)) == (["toad"], 1)
        centre.awake = True
        centre.show_life()
        until(lambda: not waiting(state_dir))
    assert centre.came == ["toad", "toad"]


def test_a_damaged_excerpt_blocks_no_other_and_a_full_store_drops_the_least_wanted(
    settings, broker, state_dir, monkeypatch
):
    monkeypatch.setattr(excerpts, "MAX_WAITING_BYTES", 70_000)
    with Link(settings(broker, send_audio=True)) as link:
        for number in range(5):
            link.send_excerpt(excerpt(str(number)))
        min(state_dir.glob("*/*.excerpt")).write_bytes(b"")
        with Centre(broker.port) as centre:
            until(lambda: not waiting(state_dir))
    assert centre.came == ["1", "2"]


def test_no_sound_leaves_unless_the_configuration_says_so(settings, broker, state_dir):
    with Link(settings(broker, send_audio=True)) as link:
        link.send_excerpt(excerpt("earlier"))
    with Centre(broker.port) as centre, Link(settings(broker)) as link:
        assert not link.send_excerpt(excerpt("toad"))
        for run in (1, 2):
            link.send(call(run))
            until(lambda run=run: len(centre.came) >= run)
    assert (centre.came, waiting(state_dir)) == (["call", "call"], 1)


def test_sound_never_travels_unencrypted():
    remote = {"broker": "mqtt://broker.invalid", "send_audio": True, "allow_plain_password": True}
    with pytest.raises(StationError, match="Sound would travel unencrypted"):
        checked(LinkSettings, **remote)
    assert checked(LinkSettings, **remote | {"broker": "mqtts://broker.invalid"}).send_audio
