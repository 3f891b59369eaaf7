"""Copied and restored cards, and a centre that loses its database."""

import json
import shutil

import pytest

from station.link import identity
from station.link.delivery import publisher
from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.link.settings import LinkSettings
from tests.link.centre import Centre
from tests.link.records import call, clip, deployment
from tests.support.mosquitto import Subscriber, until
from tests.support.relay import Relay


@pytest.fixture
def centre(broker, tmp_path):
    with Centre(tmp_path / "centre.sqlite", broker.url) as running:
        yield running


@pytest.fixture
def reboot(tmp_path, monkeypatch):
    boots = iter(range(100))
    monkeypatch.setattr(identity, "BOOT_ID", tmp_path / "boot_id")
    return lambda: identity.BOOT_ID.write_text(f"{next(boots):08x}")


def run(settings, starts, **options):
    with Link(settings, live=False, **options) as link:
        for start in starts:
            link.send(call(start), block=True)
    return link.close()


def numbered(records):
    """Each journal id's seq."""
    found = {}
    for record in records:
        found.setdefault(record["journal"], []).append(record["seq"])
    return list(found.values())


def starts(centre):
    return sorted(record["start"] for record in centre.records("call"))


def test_a_reboot_begins_a_new_id_and_a_restart_does_not(settings, state_dir, reboot):
    for starts_made in ([1, 2], [], [3]):
        reboot()
        run(settings(), starts_made)
    run(settings(), [4])
    assert numbered(read_journal(state_dir)) == [[1, 2], [1, 2]]


def test_copies_of_a_card_never_share_a_seq_and_their_common_backlog_arrives_once(
    settings, broker, state_dir, tmp_path
):
    run(settings(), range(5))
    cards = [state_dir, *(shutil.copytree(state_dir, tmp_path / name) for name in "ab")]
    with Subscriber(broker.port, "anuran/v1/pond/call") as heard:
        for number, card in enumerate(cards, 1):
            with Link(settings(broker, state_dir=card)) as link:
                link.send(call(100 * number))
        until(lambda: len(heard.messages) >= 18)
    unique = {(record["journal"], record["seq"]): record["start"] for record in heard.json("call")}
    assert sorted(unique.values()) == [0, 1, 2, 3, 4, 100, 200, 300]


@pytest.mark.parametrize("restored", ["journal-pond.sqlite", "*"])
def test_a_restored_card_loses_and_doubles_nothing_though_the_backup_was_unconfirmed(
    settings, broker, centre, state_dir, tmp_path, restored
):
    run(settings(), range(10))
    backup = shutil.copytree(state_dir, tmp_path / "backup")
    run(settings(broker), range(10, 20))
    for path in backup.glob(restored):
        shutil.copy2(path, state_dir)
    run(settings(), range(20, 50))
    assert run(settings(broker), [50]).unconfirmed == 0
    assert starts(centre) == list(range(51))
    assert numbered(read_journal(state_dir)) == [list(range(1, 11)), list(range(1, 32))]


def test_a_copy_that_nothing_on_the_machine_betrays_learns_it_from_the_centre(
    settings, broker, centre, state_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(identity, "origin", lambda _: "as after a virtual machine's snapshot")
    run(settings(broker), range(3))
    copy = shutil.copytree(state_dir, tmp_path / "copy")
    run(settings(broker), range(3, 9))
    run(settings(state_dir=copy), [100, 101])
    run(settings(broker, state_dir=copy), [])
    run(settings(broker, state_dir=copy), [102])
    assert starts(centre) == [*range(9), 100, 101, 102]
    assert numbered(read_journal(copy)) == [[1, 2, 3, 4, 5], [1]]


@pytest.mark.parametrize("loss", ["lost", "lost while the station is off", "restored"])
def test_records_under_earlier_ids_return_to_a_centre_that_has_lost_them(settings, broker, centre, reboot, loss):
    def boot(number):
        reboot()
        assert run(settings(broker), range(10 * number, 10 * number + 10)).unconfirmed == 0

    run(settings(), range(10))
    boot(1)
    centre.lose_database((lambda: boot(2)) if loss == "restored" else boot(2))
    if "off" in loss:
        reboot()
    assert run(settings(broker), [30]).unconfirmed == 0
    assert starts(centre) == list(range(31))


def test_a_metered_station_refills_a_lost_centre_that_knows_none_of_its_layouts(settings, broker, centre, reboot):
    def boot(number):
        reboot()
        with Link(settings(broker, send="clips")) as link:
            for record in (deployment(), clip(10 * number)):
                link.send(record)
            link.publish_health({})
            until(lambda: len(centre.records("clip")) == number + 1)

    boot(0)
    centre.lose_database()
    boot(1)


def test_resend_sends_everything_again_with_or_without_a_centre(settings, broker, reboot):
    for start in (1, 2):
        reboot()
        run(settings(broker), [start])
    assert run(settings(broker), []).sent == 0
    assert run(settings(broker), [], resend=True).sent == 2


def test_what_the_quota_drops_of_an_earlier_id_is_shown_as_lost_and_not_awaited(settings, broker, centre, reboot):
    for _ in range(2):
        reboot()
        with Link(settings(journal_mb=1)) as link:
            for start in range(60):
                link.send(call(start, file="x" * 12_000))
    report = run(settings(broker), [0])
    assert (report.waiting, report.unconfirmed) == (0, 0)
    assert 0 < sum(lost for (lost,) in centre.rows("SELECT lost FROM journals")) == 121 - len(centre.records("call"))


def test_two_stations_under_one_id_say_so_and_stop_throwing_each_other_off(settings, broker, centre, tmp_path):
    with (
        Relay(broker.port) as relay,
        Link(settings(relay)) as one,
        Link(settings(relay, state_dir=tmp_path / "b")) as two,
    ):
        for link in (one, two):
            link.send(call(link is one))
            link.publish_health({})
        until(lambda: one.figures()["id_clash"] and two.figures()["id_clash"])
        until(lambda: starts(centre) == [0, 1])
        assert relay.connections <= 2 * (publisher.CLASH_AFTER + 2)
        with Subscriber(broker.port, "anuran/v1/pond/stored") as heard:
            until(lambda: any(json.loads(payload).get("clash") for _, payload in heard.messages))


def test_a_copy_on_other_hardware_takes_its_own_default_id_and_the_original_keeps_its(tmp_path, monkeypatch):
    def default_id(board, folder):
        serial.write_bytes(board + b"\0")
        return LinkSettings(state_dir=tmp_path / folder).station_id

    serial = tmp_path / "firmware/devicetree/base/serial-number"
    serial.parent.mkdir(parents=True)
    monkeypatch.setattr(identity, "SYSTEM", tmp_path)
    released = default_id(b"", "upgraded")
    run(LinkSettings(state_dir=tmp_path / "upgraded"), [1])
    assert default_id(b"1000001", "upgraded") == released
    run(LinkSettings(state_dir=tmp_path / "upgraded"), [2])
    assert default_id(b"1000001", "upgraded") == released
    others = [default_id(b"1000002", "upgraded"), default_id(b"1000003", "upgraded"), default_id(b"1000004", "fresh")]
    assert len({released, *others}) == 4
