"""A card that is full or read-only, at a station that has a broker."""

import errno

import pytest

from station.link.journal import memory, writer
from station.link.journal.journal import Journal
from station.link.journal.reader import read_journal
from station.link.journal.tail import Tail
from station.link.sender import Link
from tests.link.centre import Centre
from tests.link.records import call, clip, deployment
from tests.support.mosquitto import Subscriber, until


@pytest.fixture
def card(monkeypatch):
    """While it holds "read-only", no journal on disk can be changed."""
    state, transaction, append = set(), Journal._transaction, Tail.append

    def refused(self, *given):
        if state and type(self) is Journal:
            raise OSError(errno.EROFS, "Read-only file system")
        return transaction(self, *given)

    monkeypatch.setattr(Journal, "_transaction", refused)
    monkeypatch.setattr(Tail, "append", lambda *given: not state and append(*given))
    monkeypatch.setattr(writer, "STUCK_SECONDS", 0.1)
    return state


def starts(records):
    return [record["start"] for record in records if record["type"] == "call"]


@pytest.mark.parametrize("from_the_start", [False, True])
def test_records_reach_the_centre_from_memory_and_the_card_gets_them_when_it_is_mended(
    settings, broker, state_dir, tmp_path, card, from_the_start
):
    def deliver(numbers):
        for number in numbers:
            link.send(call(number))
        until(lambda: link.publish_health({}) or len(centre.records("call")) >= numbers.stop)

    card.update(["read-only"] * from_the_start)
    with Centre(tmp_path / "centre.sqlite", broker.url) as centre, Link(settings(broker)) as link:
        link.send(deployment())
        deliver(range(5))
        card.add("read-only")
        deliver(range(5, 10))
        assert "Read-only file system" in link.figures()["journal_error"]
        card.clear()
        until(lambda: link.figures()["journal_error"] is None)
        deliver(range(10, 15))
        assert sorted(starts(centre.records())) == list(range(15))
        centre.lose_database()
        deliver(range(15, 16))
        assert sorted(starts(centre.records())) == starts(read_journal(state_dir)) == list(range(16))
        assert {record["journal"] for record in centre.records("deployment")} == {
            record["journal"] for record in centre.records("call")
        }
    assert link.close().lost == 0


def test_what_memory_cannot_hold_is_counted_and_the_rest_is_sent_later(settings, broker, state_dir, card, monkeypatch):
    monkeypatch.setattr(memory, "QUOTA_BYTES", 100_000)
    broker.kill()
    card.add("read-only")
    with Link(settings(broker)) as link:
        for start in range(600):
            link.send(call(start))
            until(lambda start=start: start % 200 or not link.figures()["queued"])
        until(lambda: link.figures()["lost"] and not link.figures()["queued"])
        card.clear()
    saved = starts(read_journal(state_dir))
    assert saved == list(range(600 - len(saved), 600))
    assert link.close().lost == next(read_journal(state_dir))["seq"] - 1 >= 600 - len(saved)
    broker.start()
    with Subscriber(broker.port) as heard, Link(settings(broker)):
        until(lambda: starts(heard.json("call")) == saved)


def test_a_stop_with_neither_card_nor_broker_says_what_is_lost(settings, broker, card):
    broker.kill()
    card.add("read-only")
    with Link(settings(broker)) as link:
        link.send(call(1))
        until(lambda: link.figures()["backlog"])
    assert (link.close().lost, link.close().waiting) == (1, 0)


def test_each_clip_is_in_one_summary_across_a_spell_in_memory(settings, broker, state_dir, card):
    with Link(settings(broker, send="summaries")) as link:
        for start, change in (0, lambda: card.add("read-only")), (10, card.clear), (20, card.clear):
            link.send(clip(start))
            until(lambda: not link.figures()["queued"])
            change()
    records = list(read_journal(state_dir))
    assert sum(record.get("clips", 0) for record in records) == 3
    assert [record["start"] for record in records if record["type"] == "clip"] == [0, 10, 20]
