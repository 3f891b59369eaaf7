"""From `send` to a subscriber, through a real Mosquitto."""

import json
import os
import threading
import time

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from station.link.delivery import connection, publisher, refill
from station.link.journal.reader import read_journal
from station.link.journal.tail import Tail
from station.link.sender import Link
from station.protocol.records import as_fields
from tests.link.records import call, clip, deployment
from tests.support.faults import RECORDS_A_SECOND, fault_run
from tests.support.minimal_centre import MinimalCentre
from tests.support.mosquitto import Mosquitto, Subscriber, until
from tests.support.relay import Relay

STORED = "anuran/v1/pond/stored"


def send(link, starts):
    """Commit a call for each start."""
    expected = link.figures()["last_seq"] + len(starts)
    for start in starts:
        link.send(call(start), block=True)
    until(lambda: link.figures()["last_seq"] >= expected or link.figures()["queued"] == 0)


def drained(link):
    return until(lambda: link.figures()["backlog"] == link.figures()["queued"] == 0)


def starts(records):
    return [record["start"] for record in records]


def test_records_status_and_health_reach_a_plain_subscriber_on_their_topics(settings, broker, state_dir):
    with Subscriber(broker.port) as heard:
        with Link(settings(broker)) as link:
            link.send(call(1))
            link.send(clip(0))
            link.publish_health({"frames": 1000})
            until(lambda: heard.json("clip") and heard.json("health"))
        until(lambda: len(heard.json("status")) == 2)
    assert heard.json("call") + heard.json("clip") == list(read_journal(state_dir))
    assert [status["status"] for status in heard.json("status")] == ["online", "offline"]
    assert {topic.rpartition("/")[0] for topic, _ in heard.messages} == {"anuran/v1/pond"}
    with Subscriber(broker.port) as late:
        until(lambda: len(late.messages) == 2)
    assert late.json("status") == [{"status": "offline"}]
    assert late.json("health")[0].items() >= {"frames": 1000, "first_seq": 1, "last_seq": 2, "backlog": 0}.items()


def test_a_live_network_thread_lowers_its_own_priority_and_not_the_detectors(settings, broker):
    before, others = os.nice(0), set(threading.enumerate())
    with Link(settings(broker)) as link:
        until(lambda: link.figures()["connected"])
        (network,) = (thread for thread in set(threading.enumerate()) - others if thread.name == "publisher")
        assert os.getpriority(os.PRIO_PROCESS, network.native_id) == min(before + 10, 19)
    assert os.nice(0) == before


def test_the_will_says_offline_when_the_link_is_cut_and_online_follows(settings, broker):
    with Subscriber(broker.port) as heard, Relay(broker.port) as relay, Link(settings(relay)):
        until(lambda: heard.json("status"))
        relay.cut()
        until(lambda: len(heard.json("status")) == 2)
        relay.mend()
        until(lambda: len(heard.json("status")) == 3)
        assert [status["status"] for status in heard.json("status")] == ["online", "offline", "online"]


def test_calls_made_while_the_broker_is_down_arrive_once_and_in_order(settings, broker):
    with Subscriber(broker.port) as heard, Relay(broker.port) as relay:
        relay.cut()
        with Link(settings(relay)) as link:
            send(link, range(300))
            until(lambda: link.figures()["broker_error"])
            assert link.figures().items() >= {"backlog": 300, "connected": False}.items()
            relay.mend()
            drained(link)
        until(lambda: {"status": "offline"} in heard.json("status"))
    assert starts(heard.json("call")) == list(range(300))


def test_a_broker_that_is_down_at_boot_is_tried_again(settings, broker):
    broker.kill()
    with Link(settings(broker)) as link:
        send(link, [1])
        assert "Connection refused" in until(lambda: link.figures()["broker_error"])
        broker.start()
        drained(link)
        assert link.figures()["broker_error"] is None


def test_in_a_chorus_the_network_thread_wakes_once_for_each_call_and_still_sends_it_at_once(
    settings, broker, monkeypatch
):
    monkeypatch.setattr(publisher, "DOZE_SECONDS", 600)
    monkeypatch.setattr(publisher, "CENTRE_SECONDS", 0)
    dozes, wait = [], connection.Wakeup.wait
    monkeypatch.setattr(connection.Wakeup, "wait", lambda *given: (dozes.append(True), wait(*given)))
    with Subscriber(broker.port) as heard, Link(settings(broker)) as link:
        for count in range(1, 6):
            link.send(call(count))
            until(lambda count=count: len(heard.json("call")) == count)
        until(lambda: len(dozes) >= 3)
    assert link.close().waiting == 0


def test_a_restart_sends_nothing_again_that_was_acknowledged(settings, broker):
    with Subscriber(broker.port) as heard:
        for run in range(2):
            with Link(settings(broker)) as link:
                send(link, [run])
                drained(link)
        until(lambda: heard.json("status").count({"status": "offline"}) == 2)
    assert starts(heard.json("call")) == [0, 1]


def test_a_stalled_link_is_given_one_window_and_then_replaced(settings, broker, monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 0.5)
    with MinimalCentre(broker.port) as centre, Relay(broker.port) as relay, Link(settings(relay)) as link:
        until(lambda: link.figures()["connected"])
        relay.stall()
        send(link, range(500))
        until(lambda: "has not answered" in (link.figures()["broker_error"] or ""))
        relay.mend()
        until(lambda: link.figures()["confirmed"] == 500)
    assert starts(centre.records()) == list(range(500))
    assert centre.repeats <= connection.WINDOW


def test_nothing_is_sent_before_it_is_written(settings, broker, monkeypatch):
    disk, append = threading.Event(), Tail.append
    monkeypatch.setattr(Tail, "append", lambda *given: disk.wait() and append(*given))
    with Subscriber(broker.port) as heard, Link(settings(broker)) as link:
        link.send(call(1))
        time.sleep(0.1)
        link.publish_health({})
        until(lambda: heard.json("health"))
        assert (heard.json("call"), heard.json("health")[0]["queued"]) == ([], 1)
        disk.set()
        until(lambda: heard.json("call"))


def test_what_the_broker_acknowledged_to_nobody_reaches_a_centre_that_comes_later(settings, broker, state_dir):
    with Link(settings(broker)) as link:
        send(link, range(1200))
        drained(link)
        assert link.figures()["unheard"] == 1200
        with MinimalCentre(broker.port) as centre:
            link.publish_health({})
            until(lambda: link.figures()["confirmed"] == 1200)
    assert centre.records() == list(read_journal(state_dir))


def test_only_the_missing_ranges_are_sent_again_however_often_the_centre_asks(settings, broker):
    with Link(settings(broker)) as link, Subscriber(broker.port) as heard:
        send(link, range(10))
        until(lambda: len(heard.json("call")) == 10)
        stored = {"journal": link.figures()["journal"], "through": 1, "missing": [[2, 3], [3, 3], [7, 7], [11, 2**50]]}
        for _ in range(30):
            heard.client.publish(STORED, json.dumps(stored))
        until(lambda: len(heard.json("stored")) == 30 and len(heard.json("call")) >= 13)
    again = [record["seq"] for record in heard.json("call")[10:]]
    assert set(again) == {2, 3, 7}
    assert len(again) < 15


def test_a_centre_that_asks_for_dropped_records_is_told_that_they_are_gone(settings, broker):
    with Link(settings(broker, journal_mb=1)) as link:
        while link.figures()["first_seq"] <= 100:
            for start in range(60):
                link.send(call(start, file="x" * 3000))
            drained(link)
        figures = link.figures()
        with Subscriber(broker.port, "anuran/v1/pond/loss") as heard:
            broker.publish(STORED, json.dumps({"journal": figures["journal"], "through": 0, "missing": [[1, 100]]}))
            (loss,) = until(lambda: heard.json("loss"))
    assert loss.items() >= {"reason": "expired", "first_seq": 1, "last_seq": 100}.items()
    assert link.close().lost == 0


def test_a_malformed_stored_message_harms_nothing(settings, broker):
    with Subscriber(broker.port) as heard, Link(settings(broker)) as link:
        send(link, [0])
        drained(link)
        journal = link.figures()["journal"]
        faults = [{"through": -1}, {"through": "9"}, {"through": 1e99}, {"through": None}, {"missing": [[5, 1]]}]
        faults += [{"missing": [1]}, {"missing": [[1, 1]] * 5000}, {"last_time": "soon"}, {"journal": "another"}]
        payloads = [json.dumps({"journal": journal, "through": 99} | fault) for fault in faults]
        for payload in [*payloads, b"", b"\xff\x00", b"[]", b"[" * 60_000, b" " * 1_000_000]:
            broker.publish(STORED, payload)
        broker.publish(STORED, json.dumps({"journal": journal, "through": 1}))
        until(lambda: link.figures()["confirmed"] == 1)
        send(link, [1])
        until(lambda: len(heard.json("call")) == 2)
        assert [(record["journal"], record["seq"]) for record in heard.json("call")] == [(journal, 1), (journal, 2)]
        assert len(heard.json("status")) == 1


def test_replay_goes_on_without_a_broker_and_the_next_one_sends_the_backlog(settings, broker, state_dir):
    broker.kill()
    link = Link(settings(broker), live=False)
    send(link, range(5))
    assert str(link.close()) == f"Records sent: 0. Still waiting in {state_dir}: 5; the next run sends them."
    broker.start()
    with Subscriber(broker.port) as heard, MinimalCentre(broker.port):
        link = Link(settings(broker), live=False)
        link.publish_health({})
        link.send(call(5), block=True)
        assert str(link.close(patience=30)) == "Records sent: 6."
        until(lambda: len(heard.json("call")) >= 6)
    assert starts(heard.json("call"))[:6] == list(range(6))
    assert heard.json("status") == heard.json("health") == []


def test_replay_does_not_leave_before_a_lost_tail_is_refilled(settings, broker, monkeypatch):
    monkeypatch.setattr(refill, "CENTRE_SECONDS", 0.2)
    link = Link(settings(broker), live=False)
    with MinimalCentre(broker.port):
        send(link, range(3))
        until(lambda: link.figures()["confirmed"] == 3)
    send(link, range(3, 6))
    drained(link)
    with MinimalCentre(broker.port) as centre:
        assert link.close(patience=30).unconfirmed == 0
    assert starts(centre.records()) == list(range(6))


def test_a_broker_that_allows_few_messages_in_flight_gets_no_more(settings, tmp_path, monkeypatch):
    published, publish = [], connection.Connection.publish

    def counted(self, topic, *given, **options):
        published.extend([topic] * topic.endswith("call"))
        publish(self, topic, *given, **options)

    monkeypatch.setattr(connection.Connection, "publish", counted)
    with Mosquitto(tmp_path, "max_inflight_messages 2") as broker, Relay(broker.port) as relay:
        link = Link(settings(relay))
        send(link, [0])
        drained(link)
        relay.stall()
        send(link, range(1, 50))
        until(lambda: len(published) >= 3)
        time.sleep(0.1)
        assert len(published) == 1 + 2
        relay.mend()
        assert link.close(patience=30).waiting == 0


@pytest.mark.parametrize(("send_only", "kind"), [("clips", "clip"), ("summaries", "summary")])
def test_a_metered_link_sends_one_kind_in_compact_form_and_journals_the_rest(
    settings, broker, state_dir, send_only, kind
):
    made = [deployment(), call(1), clip(0), call(11), clip(10)]
    with Subscriber(broker.port, "anuran/v1/pond/c") as heard, MinimalCentre(broker.port) as centre:
        with Link(settings(broker, send=send_only)) as link:
            for record in made:
                link.send(record)
        until(lambda: len(centre.records()) == len(heard.messages) == link.figures()["last_seq"])
    assert {record["type"] for record in centre.records()[1:]} == {kind}
    assert {len(payload) for _, payload in heard.messages[1:]} == {51 if kind == "clip" else 36}
    journal = list(read_journal(state_dir))
    assert [record["time"] for record in journal[:5]] == [record.time for record in made]
    assert [record["seq"] for record in journal if "seq" in record] == [record["seq"] for record in centre.records()]


def test_a_clip_that_the_centre_cannot_unpack_is_refilled_in_full(settings, broker):
    with MinimalCentre(broker.port) as centre, Link(settings(broker, send="clips")) as link:
        link.send(clip(0))
        link.send(deployment(model="the-next-one"))
        until(lambda: link.figures()["confirmed"] == 2)
    assert centre.records()[0].items() >= as_fields(clip(0)).items()


def test_a_metered_link_sends_health_seldom_but_a_new_problem_at_once(settings, broker):
    with Subscriber(broker.port) as heard, Link(settings(broker, send="clips")) as link:
        link.publish_health({"minute": 0, "problems": []})
        until(lambda: heard.json("health"))
        link.publish_health({"minute": 1, "problems": []})
        link.send(clip(0))
        drained(link)
        link.publish_health({"minute": 2, "problems": ["No audio."]})
        until(lambda: heard.json("health")[-1]["minute"] == 2)
    assert 1 not in {health["minute"] for health in heard.json("health")}


def test_a_broker_over_its_quota_is_sent_less_and_not_blamed_on_its_acl(settings, broker, monkeypatch, caplog):
    """Mosquitto cannot be made to say 0x97 at will, so its first answers are replaced."""
    refusals, flying, exchange = (
        [ReasonCode(PacketTypes.PUBACK, "Quota exceeded")] * 20,
        [],
        connection.Connection.exchange,
    )

    def over_quota(self, seconds):
        flying.append((len(refusals), len(self.in_flight)))
        exchange(self, seconds)
        self._answers = [(mid, refusals.pop() if refusals else reason) for mid, reason in self._answers]

    monkeypatch.setattr(connection.Connection, "exchange", over_quota)
    with Link(settings(), live=False) as link:
        send(link, range(100))
    with Link(settings(broker), live=False) as link:
        drained(link)
    assert "over its quota" in caplog.text
    assert "ACL" not in caplog.text
    assert link.close().sent == 100
    assert max(count for left, count in flying if not left) < connection.WINDOW


def test_no_record_is_lost_or_doubled_in_a_seeded_run_of_faults(tmp_path):
    outcome = fault_run(tmp_path, rounds=1, seed=7)
    assert outcome.owed > 100
    assert (outcome.lost, outcome.doubled, outcome.changed, outcome.holes) == (0, 0, 0, 0)
    assert outcome.worst_kill_records <= RECORDS_A_SECOND
