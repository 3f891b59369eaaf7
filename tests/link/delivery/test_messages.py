"""Messages that are no records, and settings that change while the link runs."""

from station.link.delivery.messages import Message
from station.link.journal.reader import read_journal
from station.link.sender import Link
from tests.link.records import call, clip
from tests.support.mosquitto import Mosquitto, Subscriber, until

TOPIC = "anuran/v1/pond/update"


def test_a_subscription_outlasts_a_broker_restart_and_a_callback_that_fails(settings, broker):
    heard = []
    broker.publish(TOPIC, b"left for you", retain=True)
    with Link(settings(broker)) as link:
        link.subscribe("anuran/v1/pond/update/#", lambda message: (heard.append(message), 1 / 0))
        assert until(lambda: heard) == [Message(TOPIC, b"left for you", True)]
        broker.publish(f"{TOPIC}/1", b"now")
        assert until(lambda: heard[1:]) == [Message(f"{TOPIC}/1", b"now", False)]
        assert link.figures()["broker_error"] is None
        broker.restart()
        broker.publish(TOPIC, b"later", retain=True)
        assert until(lambda: heard[2:])[0].payload == b"later"


def test_the_newest_retained_message_is_published_on_every_connection_and_a_passing_one_is_not(settings, broker):
    broker.kill()
    with Link(settings(broker)) as link:
        for state in (b"1", b"2"):
            link.publish("anuran/v1/pond/state", state, retain=True)
        link.publish("anuran/v1/pond/levels", b"0")
        for _ in range(2):
            broker.restart()
            with Subscriber(broker.port) as heard:
                assert until(lambda heard=heard: heard.json("state")) == [2]
                link.publish("anuran/v1/pond/levels", b"3")
                assert until(lambda heard=heard: heard.json("levels")) == [3]


def test_a_message_that_the_broker_refuses_holds_up_no_record(settings, tmp_path, caplog):
    (tmp_path / "acl").write_text("topic readwrite anuran/#\n")
    with Mosquitto(tmp_path, f"acl_file {tmp_path / 'acl'}") as broker, Link(settings(broker)) as link:
        link.publish("homeassistant/device/pond/config", b"{}", retain=True)
        until(lambda: "refuses homeassistant/device/pond/config" in caplog.text)
        link.send(call(1))
        until(lambda: link.figures()["unheard"] == 1)
        assert link.figures()["broker_error"] is None


def test_the_sending_mode_changes_while_running_but_never_the_leave_to_send_sound(settings, broker, state_dir):
    with Subscriber(broker.port) as heard, Link(settings(broker)) as link:
        link.send(call(1))
        until(lambda: heard.json("call"))
        link.configure(settings(broker, send="clips", send_audio=True))
        link.send(call(2))
        link.send(clip(0))
        until(lambda: "anuran/v1/pond/c" in dict(heard.messages))
        assert link.figures()["interval_s"] == 900
        assert not link.send_excerpt(None)
    assert ["seq" in record for record in read_journal(state_dir)] == [True, False, True]
