"""The journal, through a link with no broker where that will do."""

import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest

from station.errors import StationError
from station.link.clock import clock_record
from station.link.journal import journal as journal_module
from station.link.journal import writer
from station.link.journal.journal import Journal
from station.link.journal.reader import read_journal
from station.link.journal.tail import Tail
from station.link.sender import Link
from station.protocol.records import as_fields
from tests.link.records import call, clip, deployment
from tests.support.faults import fill, small_disk
from tests.support.minimal_centre import MinimalCentre
from tests.support.mosquitto import Subscriber, until
from tests.support.records import BOOT, DUSK


def write(settings, records, **options):
    with Link(settings, **options) as link:
        for record in records:
            link.send(record, block=True)
    return link.close()


def of_type(state_dir, kind):
    return [record for record in read_journal(state_dir) if record["type"] == kind]


def calls(count, send=True):
    return [(call(start), send) for start in range(count)]


@pytest.fixture
def small_journal(state_dir):
    state_dir.mkdir()
    with closing(Journal(state_dir, "pond", 1_000_000)) as journal:
        journal.open()
        yield journal


def test_seq_runs_from_1_without_gaps_across_restarts(settings, state_dir):
    write(settings(), [call(1), clip(0)])
    write(settings(), [call(2)])
    records = list(read_journal(state_dir))
    identity = {"station": "pond", "journal": records[0]["journal"]}
    assert records == [
        as_fields(made) | identity | {"seq": seq} for seq, made in enumerate([call(1), clip(0), call(2)], 1)
    ]


def test_every_commit_is_synced_to_disk(small_journal):
    assert small_journal._open_db.execute("PRAGMA synchronous").fetchone() == (2,)


def test_a_live_station_syncs_every_few_seconds_and_commits_far_less_often(settings, state_dir, monkeypatch):
    monkeypatch.setattr(writer, "SYNC_SECONDS", 0.5)
    synced, sync = [], Journal.sync
    monkeypatch.setattr(Journal, "sync", lambda self: (sync(self), synced.append(self.position.last)))
    with Link(settings()) as link:
        log = state_dir / "journal-pond.sqlite-wal"
        size, began = log.stat().st_size, time.monotonic()
        for start in range(1, 11):
            link.send(call(start))
            until(lambda start=start: link.figures()["last_seq"] == start)
        until(lambda: 10 in synced)
        assert synced[0] == 1
        assert len(synced) <= 2 + (time.monotonic() - began) / 0.375
        assert log.stat().st_size == size
        assert len(list(read_journal(state_dir))) == 10


@pytest.mark.parametrize("torn_bytes", [0, 1, 2, 200, 700])
def test_a_crash_leaves_every_whole_batch_of_the_tail_once(small_journal, state_dir, torn_bytes):
    small_journal.commit(calls(1))
    small_journal.append([(call(1), True), (call(2), False)])
    small_journal.append([(call(3), True)], acked=2)
    small_journal._close_files()
    tail = state_dir / "journal-pond.sqlite-tail"
    whole = tail.read_bytes()
    tail.write_bytes(whole[: len(whole) - torn_bytes])
    expected = list(range(4 if torn_bytes < 2 else 3 if torn_bytes < 300 else 1))
    assert [record["start"] for record in read_journal(state_dir)] == expected
    for _ in range(2):
        small_journal.open()
        small_journal._close_files()
        tail.write_bytes(whole)  # As if the power had gone before the tail was cleared.
        assert [record["start"] for record in read_journal(state_dir)] == expected


def test_two_processes_cannot_share_a_state_folder(settings, state_dir):
    script = "import sys; from station.link.sender import *; Link(LinkSettings(state_dir=sys.argv[1], station_id='b'))"
    with Link(settings()):
        other = subprocess.run([sys.executable, "-c", script, state_dir], capture_output=True, text=True, check=False)
    assert f"Another station or replay is using {state_dir}" in other.stderr
    assert write(settings(), [call(1)]).waiting == 1


def test_a_backlog_never_goes_out_under_another_station_id(settings, broker, caplog):
    write(settings(), [call(1), call(2)])
    report = write(settings(broker, station_id="marsh"), [call(3)])
    assert report.sent == 1
    assert "holds 2 unsent records. They go out when the station id is pond" in caplog.text


def test_a_journal_from_a_newer_release_is_refused_and_left_alone(settings, state_dir):
    write(settings(), [call(1)])
    path = state_dir / "journal-pond.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 3")
    before = path.read_bytes()
    for use in (lambda: Link(settings()), lambda: list(read_journal(state_dir))):
        with pytest.raises(StationError, match="format 3, from a newer release"):
            use()
    assert path.read_bytes() == before


def test_a_record_that_cannot_be_sent_is_counted_and_blocks_nothing(settings, state_dir):
    report = write(settings(), [call(1, file="x" * 70_000), replace(call(2), score=object()), call(3)])
    assert report.lost == sum(loss["records"] for loss in of_type(state_dir, "loss")) == 2
    assert [record["start"] for record in of_type(state_dir, "call")] == [3]


def test_the_quota_drops_confirmed_records_first_and_counts_no_loss(small_journal):
    small_journal.commit(calls(3700))
    assert small_journal.bytes > 1_000_000
    small_journal.commit([], acked=3000, confirmed=2000)
    assert small_journal.bytes <= 1_000_000
    assert 1 < small_journal.position.first_seq <= 2001
    assert small_journal.position.lost == 0


def test_the_quota_drops_acknowledged_records_before_any_that_are_unsent_or_kept(small_journal):
    small_journal.commit(calls(3000) + calls(800, send=False))
    small_journal.commit([], acked=2500, confirmed=10)
    assert 11 < small_journal.position.first_seq <= 2501
    assert small_journal.position.lost == 0


def test_the_quota_drops_kept_records_before_unsent_ones_and_says_so(small_journal, state_dir):
    small_journal.commit(calls(2000) + calls(2500, send=False))
    small_journal.commit([])
    (loss,) = of_type(state_dir, "loss")
    assert (loss["reason"], small_journal.position.first_seq) == ("kept", 1)
    assert loss["records"] == 4500 - len(of_type(state_dir, "call")) > 0


def test_unsent_records_dropped_for_the_quota_are_counted_and_published(settings, state_dir, broker):
    report = write(settings(journal_mb=1), [deployment(), *map(call, range(6000))])
    with MinimalCentre(broker.port) as centre, Link(settings(broker), live=False) as link:
        held = len(list(read_journal(state_dir)))
        until(lambda: centre.count >= held and not link.figures()["backlog"], 60)
        link.close(patience=0)
    arrived = centre.records()
    gone = [
        seq
        for loss in arrived
        if loss.get("reason") == "quota"
        for seq in range(loss["first_seq"], loss["last_seq"] + 1)
    ]
    assert gone == list(range(1, arrived[0]["seq"]))
    assert report.lost == len(gone) > 1000
    assert "deployment" in {record["type"] for record in arrived}


def test_replay_stops_rather_than_drop_a_record_for_the_quota(settings, state_dir, monkeypatch):
    monkeypatch.setattr(writer, "STUCK_SECONDS", 0.1)
    with pytest.raises(StationError, match="quota of 1 MB"):
        write(settings(journal_mb=1), map(call, range(20_000)), live=False)
    starts = [record["start"] for record in read_journal(state_dir)]
    assert starts == list(range(len(starts)))
    assert len(starts) > 3000


def test_near_a_full_disk_the_journal_reuses_the_room_of_confirmed_records(small_journal, monkeypatch):
    small_journal.commit(calls(1000), acked=1000, confirmed=900)
    size = small_journal.bytes
    monkeypatch.setattr(journal_module, "FLOOR_BYTES", 10**18)
    for _ in range(10):
        small_journal.commit(calls(20))
    assert small_journal.bytes <= size
    small_journal.commit(calls(1500))
    assert (small_journal.position.first_seq, small_journal.position.lost) == (901, 0)


def test_on_a_full_file_system_the_reserve_keeps_records_flowing(settings, state_dir):
    with small_disk(state_dir, 80) as mounted:
        if not mounted:
            pytest.skip("this user may not mount a file system")
        write(settings(), [call(0)])
        fill(state_dir)
        assert write(settings(), map(call, range(1, 2000))).lost == 0
        assert [record["start"] for record in read_journal(state_dir)] == list(range(2000))


def test_a_station_starts_on_a_disk_that_takes_nothing_and_saves_its_records_later(settings, state_dir, caplog):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        link = Link(settings())
        link.send(call(1))
        figures = link.figures()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert figures["journal_error"].startswith("Cannot write the journal")
    until(lambda: link.figures()["journal_error"] is None)
    assert link.close().lost == 0
    assert [record["seq"] for record in read_journal(state_dir)] == [1]


def test_a_station_on_a_card_that_turned_read_only_says_so_delivers_and_can_be_exported(
    settings, state_dir, broker, monkeypatch
):
    monkeypatch.setattr(writer, "STUCK_SECONDS", 0.1)
    with small_disk(state_dir, 80) as mounted, Subscriber(broker.port) as heard:
        if not mounted:
            pytest.skip("this user may not mount a file system")
        write(settings(), [call(0)])
        subprocess.run(["mount", "-o", "remount,ro", state_dir], check=True)
        with Link(settings(broker)) as link:
            link.publish_health({})
            assert until(lambda: heard.json("health"))[0]["journal_error"].startswith("Cannot write")
            link.send(call(1))
            assert until(lambda: heard.json("call"))[0]["start"] == 1
            link.close(patience=0)
        assert len(list(read_journal(state_dir))) == 1


def test_a_stalled_disk_never_holds_the_caller_and_overflow_is_counted_calls_first(settings, state_dir, monkeypatch):
    disk, append = threading.Event(), Tail.append
    monkeypatch.setattr(Tail, "append", lambda *given: disk.wait() and append(*given))
    with Link(settings()) as link, closing(sqlite3.connect(state_dir / "journal-pond.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        for record in [call(1)] * 15_100 + [clip(0)]:
            link.send(record)
        assert link.figures().items() >= {"last_seq": 0, "queued": 15_001, "lost": 100}.items()
        other.rollback()
        disk.set()
        until(lambda: link.figures()["queued"] == 0)
    assert [(loss["reason"], loss["records"]) for loss in of_type(state_dir, "loss")] == [("queue", 100)]
    assert len(of_type(state_dir, "clip")) == 1


def test_a_journal_that_is_no_database_is_set_aside_and_the_station_carries_on(settings, state_dir):
    state_dir.mkdir()
    for _ in range(2):
        (state_dir / "journal-pond.sqlite").write_bytes(b"\xff" * 9000)
        write(settings(), [call(1)])
    assert [path.read_bytes() for path in state_dir.glob("*.damaged")] == [b"\xff" * 9000] * 2
    assert [(record["type"], record.get("reason")) for record in read_journal(state_dir)] == [
        ("loss", "damage"),
        ("call", None),
    ]


@pytest.mark.parametrize(
    "damage",
    [
        "a page of zeros",
        "one changed digit",
        "a lost end",
        "lost marks",
        "first page",
        "first four pages",
        "garbled header",
    ],
)
def test_what_can_be_read_of_a_damaged_backlog_arrives_once_and_the_rest_is_counted(
    settings, state_dir, broker, damage
):
    write(settings(), map(call, range(600)))
    path = state_dir / "journal-pond.sqlite"
    content = bytearray(path.read_bytes())
    at = content.index(b'"start":300.0')
    if damage == "one changed digit":
        content[at + 8] = ord("9")
    elif damage == "a page of zeros":
        content[at // 4096 * 4096 : at // 4096 * 4096 + 4096] = bytes(4096)
    elif damage.startswith("first"):
        size = 4096 * (4 if "four" in damage else 1)
        content[:size] = b"\xa5" * size
    elif damage == "garbled header":
        content[60:64] = b"frog"
    elif damage == "lost marks":
        content[content.index(b'"acked"') + 1] = 0
    else:
        del content[at // 4096 * 4096 :]
    path.write_bytes(content)

    with MinimalCentre(broker.port) as centre, Link(settings(broker)) as link:
        until(lambda: any(record["type"] == "loss" for record in centre.records()))
        link.send(call(600))
        until(lambda: any(record.get("start") == 600 for record in centre.records()))
    starts = sorted(record["start"] for record in centre.records() if record["type"] == "call")
    (loss,) = (loss for loss in of_type(state_dir, "loss") if loss["reason"] == "damage")
    assert starts == sorted(set(starts)) == [record["start"] for record in of_type(state_dir, "call")]
    assert loss["records"] == (None if damage in ("lost marks", "first four pages") else 601 - len(starts))
    lost = {"a lost end": range(300, 320), "a page of zeros": range(1, 20), "one changed digit": [1]}
    assert 601 - len(starts) in lost.get(damage, [0])
    assert len(list(state_dir.glob("*.damaged"))) == 1


def test_a_card_with_a_damaged_first_page_exports_whole(small_journal, state_dir):
    made = [(call(start, file="x" * 700 * (start % 20)), start % 3 > 0) for start in range(90)]
    small_journal.commit(made[:40])
    small_journal._open_db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    small_journal.commit(made[40:80])
    small_journal.append(made[80:])
    whole = list(read_journal(state_dir))
    card = shutil.copytree(state_dir, state_dir.with_name("card"), ignore=shutil.ignore_patterns("*-shm", "reserve"))
    for name in ("journal-pond.sqlite", "journal-pond.sqlite-wal"):
        with (card / name).open("r+b") as file:
            file.write(bytes(8 if "wal" in name else 4096))
    assert [record["start"] for record in whole] == list(range(90))
    assert list(read_journal(card)) == whole


def test_the_journal_can_be_read_while_the_station_runs_with_times_corrected(settings, state_dir):
    with Link(settings()) as link:
        link.send(call(0, clock_set=False))
        link.send(clock_record(BOOT, 200.0, DUSK.timestamp() - 100 + 3600, True))
        until(lambda: link.figures()["last_seq"] == 2)
        assert next(read_journal(state_dir))["time"] == "2027-04-02T20:00:00.000Z"
        assert next(read_journal(state_dir, correct=False))["time"] == "2027-04-02T19:00:00.000Z"


def test_a_folder_without_a_journal_is_named(tmp_path):
    with pytest.raises(StationError, match="holds no journal"):
        read_journal(tmp_path)


def test_a_state_folder_that_cannot_be_made_is_named(settings, state_dir):
    state_dir.touch()
    with pytest.raises(StationError, match=r"Cannot use .*state as the state folder"):
        Link(settings())
