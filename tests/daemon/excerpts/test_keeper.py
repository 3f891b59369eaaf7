import io
import subprocess
import threading
from datetime import UTC, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from station.audio.inputs.ring import Block
from station.audio.resample import resample
from station.daemon.config import Saved
from station.daemon.excerpts import keeper
from station.daemon.excerpts.cutter import ExcerptCutter
from station.daemon.excerpts.saved import SavedAudio
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.receipts import Receipt
from station.protocol.records import CallRecord, call_id
from tests.daemon.world import MIDWIFE, RATE, of
from tests.support import program
from tests.support.mosquitto import Mosquitto, Subscriber, until

EVENING = datetime(2027, 4, 2, 21, 30, tzinfo=UTC).timestamp()


def call(score, start):
    time = format_time(datetime.fromtimestamp(EVENING + start, UTC))
    return CallRecord("Bufo bufo", 0, 1, score, snr_db=12, id=call_id("", "", start), time=time, clock_set=True)


@pytest.mark.parametrize("block_samples", [10, 500])
def test_the_first_call_is_cut_at_once_and_then_the_best_of_each_pause(block_samples, monkeypatch):
    monkeypatch.setattr("station.daemon.excerpts.cutter.PAUSE_SECONDS", 15)
    kept, calls = [], {1.0: 0.6, 10.0: 0.7, 11.0: 0.9, 16.0: 0.8, 29.0: 0.6}
    cutter = ExcerptCutter(lambda cut: kept.append((cut.call.score, cut.offset, *cut.samples()[[0, -1]], now)))
    for samples in np.arange(30_000, dtype=np.float32).reshape(-1, block_samples):
        if (start := samples.item(0) / 1000 - 0.5) in calls:
            cutter.offer(call(calls[start], start), start)
        now = (samples[-1] + 1) / 1000
        cutter.hear(Block(samples, 1000, 0))
    cutter.finish()
    assert kept == [(0.6, 1, 0, 4999, 5), (0.9, 2, 9000, 14_999, 20), (0.6, 2, 27_000, 29_999, 30)]


@pytest.fixture
def hear(tmp_path, monkeypatch):
    """Starts a station that hears (hours after EVENING, score) pairs. Gives the scores sent, and those on disk."""
    monkeypatch.setattr(keeper, "make_excerpt", lambda call, *_: Excerpt(call, 0, 1, b"sound"))

    def hear(calls):
        sent, at_once = [], SimpleNamespace(submit=lambda task: task())
        saved = SavedAudio(tmp_path / "audio", Saved())
        excerpts = keeper.ExcerptKeeper(saved, 2, ZoneInfo("Europe/Madrid"), at_once, sent.append)
        for hours, score in calls:
            excerpts.cutter.hear(Block(np.ones(100, np.float32), 100, 0))
            excerpts.offer(call(score, 3600 * hours), 0)
            excerpts.cutter.finish()
        files = sorted((path.parts[-3][-2:], float(path.name.split("_")[1])) for path in tmp_path.glob("audio/*/*/*"))
        return [excerpt.call.score for excerpt in sent], files

    return hear


def test_a_night_keeps_its_best_and_a_sample_across_midnight_and_a_restart(hear):
    assert hear([(0, 0.91), (1, 0.95), (2, 0.55), (3, 0.56), (4, 0.6)])[0] == [0.91, 0.95, 0.55]
    sent, files = hear([(6, 0.57), (7, 0.97), (8, 0.75), (24, 0.5)])
    assert sent == [0.97, 0.75, 0.5]
    assert files == [("02", 0.55), ("02", 0.75), ("02", 0.91), ("02", 0.95), ("02", 0.97), ("03", 0.5)]


def test_the_call_after_one_with_speech_goes_at_once_but_long_talk_is_looked_at_seldom(tmp_path, monkeypatch):
    tried, at_once = [], SimpleNamespace(submit=lambda task: task())
    monkeypatch.setattr(keeper, "make_excerpt", lambda *_: tried.append(second))
    excerpts = keeper.ExcerptKeeper(SavedAudio(tmp_path, Saved()), 3, UTC, at_once, pytest.fail)
    for second in range(100):
        excerpts.offer(call(0.9, second), second)
        excerpts.cutter.hear(Block(np.ones(100, np.float32), 100, 0))
    assert tried == [3, 7, 11, 71] and excerpts.held_back == 4


def test_what_release_0_1_saved_counts_among_the_nights_best(hear, tmp_path):
    (folder := tmp_path / "audio/2027-04-02/Bufo bufo").mkdir(parents=True)
    (folder / "20270402T200000.000Z_0.99_12dB.wav").touch()
    (folder / "20270402T201000.000Z_0.93_-2dB_clock-unset.wav").touch()
    assert hear([(0, 0.95), (1, 0.92)]) == ([0.95], [("02", 0.93), ("02", 0.95), ("02", 0.99)])


@pytest.mark.parametrize("send_audio", [True, False])
def test_a_calls_sound_is_saved_under_its_id_and_leaves_only_if_allowed(world, toads, tmp_path, send_audio):
    link = {"state_dir": tmp_path, "station_id": "pond", "send_audio": send_audio}

    def wait():
        until(lambda: heard.json("call") and list(tmp_path.glob("audio/*/*/*.ogg")))
        broker.publish("anuran/v1/pond/stored", Receipt(journal="0", through=0).encode())  # A centre is there.
        until(lambda: not send_audio or any(topic.endswith("/excerpt") for topic, _ in heard.messages))

    with Mosquitto(tmp_path) as broker, Subscriber(broker.port) as heard:
        world.run(toads, wait, link=link | {"broker": broker.url})
        until(lambda: heard.json("status")[-1]["status"] == "offline")
    sent = [Excerpt.decode(payload) for topic, payload in heard.messages if topic.endswith("/excerpt")]
    path = min(tmp_path.glob(f"audio/2027-04-02/{MIDWIFE}/*"))
    (record,) = [one for one in heard.json("call") if one["id"] in path.name]
    first = max(0, round(record["start"] * RATE) - 2 * RATE)
    sound, rate = soundfile.read(path)
    assert rate == RATE and correlate(toads, sound, "valid").argmax() == pytest.approx(first, abs=1)
    assert [(one.call.id, one.audio) for one in sent[:1]] == [(record["id"], path.read_bytes())] * send_audio


def test_a_call_with_speech_around_it_has_its_record_and_no_sound(world, toads, tmp_path):
    words = "Maria, the car is behind the farm, and I left the key under the seat, so come and find me by the gate"
    speech, rate = soundfile.read(io.BytesIO(subprocess.check_output([program("espeak-ng"), "--stdout", words])))
    speech = np.resize(resample(speech, rate, RATE), len(toads))
    records = world.run(toads + speech * toads.std() / speech.std(), link={"state_dir": tmp_path})
    assert of("call", records) and world.health["excerpts_held_back"] and not (tmp_path / "audio").exists()


def test_no_sound_reaches_the_disk_when_none_is_to_be_saved(world, toads, tmp_path):
    assert of("call", world.run(toads, link={"state_dir": tmp_path}, saved={"per_night": 0}))
    assert not (tmp_path / "audio").exists()


def test_a_disk_that_hangs_on_an_excerpt_holds_up_no_frame(world, toads, tmp_path, monkeypatch):
    hanging, released = threading.Event(), threading.Event()
    monkeypatch.setattr(SavedAudio, "add", lambda *_: hanging.set() or released.wait(60))
    script = toads, lambda: until(hanging.is_set), toads, released.set
    assert len(of("clip", world.run(*script, link={"state_dir": tmp_path}))) == 2
    assert (world.health["frames"], world.health["dropped_frames"]) == (2000, 0)
