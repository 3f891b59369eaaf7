import shutil
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile

from station.audio.inputs.ring import Block
from station.daemon.config import Saved
from station.daemon.excerpts.cutter import Cut, ExcerptCutter
from station.daemon.excerpts.saved import SavedAudio
from station.protocol.records import Call
from tests.support.mosquitto import until

EVENING = datetime(2027, 4, 2, 21, 30, tzinfo=UTC)
NOISE = np.random.default_rng(0).uniform(-1, 1, 8000).astype(np.float32)  # 16 kB as WAV


def call(score, start=0.0, label="Bufo bufo"):
    return Call(label, start, start + 0.2, score, 900, 12.0)


def save(folder, offers, label="Bufo bufo", **settings):
    """Offer (hours after EVENING, score) pairs, and return the files kept as (night, score)."""
    audio = SavedAudio(folder / "audio", Saved(**settings), ZoneInfo("Europe/Madrid"))
    for hours, score in offers:
        excerpt = Cut(call(score, label=label), 0, 8000, [NOISE], slice(None))
        audio.offer(excerpt, EVENING + timedelta(hours=hours), True)
    audio.close(60)
    return sorted((path.parts[-3][-2:], float(path.name.split("_")[1])) for path in folder.glob("audio/*/*/2*.wav"))


@pytest.mark.parametrize("block_samples", [10, 500])
def test_an_excerpt_surrounds_the_best_of_neighbouring_calls(block_samples):
    kept, calls = [], {15.0: 0.7, 16.0: 0.9, 17.0: 0.8, 29.0: 0.6}
    excerpts = ExcerptCutter(kept.append)
    for samples in np.arange(30_000, dtype=np.float32).reshape(-1, block_samples):
        if (start := samples[0] / 1000 - 0.5) in calls:
            excerpts.offer(call(calls[start]), start, 0)
        excerpts.hear(Block(samples, 1000, 0))
    excerpts.finish()
    assert [(one.call.score, *one.samples()[[0, -1]]) for one in kept] == [(0.9, 14_000, 19_999), (0.6, 27_000, 29_999)]


def test_each_night_keeps_its_best_calls_across_midnight_and_a_restart(tmp_path):
    save(tmp_path, [(0, 0.7), (1, 0.9), (2, 0.6)], per_night=2)
    assert save(tmp_path, [(6, 0.8), (7, 0.5), (24, 0.5)], per_night=2) == [("02", 0.8), ("02", 0.9), ("03", 0.5)]
    samples, rate = soundfile.read(tmp_path / "audio/2027-04-02/Bufo bufo/20270402T223000.000Z_0.90_12dB.wav")
    assert rate == 8000 and np.allclose(samples, NOISE, atol=1e-4)


def test_under_the_quota_second_bests_go_before_any_nights_best(tmp_path):
    offers = [(0, 0.9), (1, 0.8), (24, 0.7), (25, 0.6), (48, 0.5)]
    assert save(tmp_path, offers, quota_mb=0.055) == [("02", 0.9), ("03", 0.7), ("04", 0.5)]


def test_a_filling_disk_loses_its_audio_but_not_a_users_files(tmp_path, monkeypatch):
    assert save(tmp_path, [(0, 0.9), (24, 0.8)])
    mine = tmp_path / "audio/2027-04-02/Bufo bufo/checked.wav"
    mine.touch()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=400e6))
    audio = SavedAudio(tmp_path / "audio", Saved(), UTC)
    audio.free_space()
    until(lambda: list(tmp_path.rglob("*.wav")) == [mine])
    audio.close()
    assert save(tmp_path, [(48, 1.0)]) == []


def test_a_label_cannot_lead_out_of_the_folder(tmp_path):
    assert save(tmp_path, [(0, 0.9)], label="../../Bufo: release") == [("02", 0.9)]
