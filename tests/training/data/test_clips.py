from pathlib import Path

import numpy as np
import pytest
import soundfile

from station.training.data.clips import at_level, band_power, cut, excerpt, read
from station.training.data.dataset import Recording, Span


def test_timed_labels_hold_only_their_own_clips_and_a_sliver_is_unsure():
    spans = (Span("toad", 9.0, 10.05), Span("frog", 20.0, 20.0))
    clips = cut([Recording(Path("a.wav"), ("frog", "toad"), spans=spans, seconds=44)])
    assert [(set(clip.labels), set(clip.unsure)) for clip in clips] == [
        ({"toad"}, set()),
        (set(), {"toad"}),
        ({"frog"}, set()),
        (set(), set()),
    ]


def test_a_files_label_holds_a_short_file_but_not_a_short_tail():
    recording = Recording(Path("a.wav"), ("toad",), seconds=11)
    assert excerpt(recording, 0, 1).labels == {"toad"}
    assert excerpt(recording, 10, 11).unsure == {"toad"}


def test_a_clip_is_read_from_its_own_time_at_the_wanted_rate(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.repeat([0.1, 0.2, 0.3], 80_000)[:-20_000], 8000)
    clips = cut([Recording(tmp_path / "a.wav", seconds=27.5)])
    found = [(clip.start, len(samples), round(float(samples[999]), 2)) for clip, samples in read(clips[:0:-1], 16_000)]
    assert found == [(10, 160_000, 0.2), (20, 120_000, 0.3)]


def test_a_level_is_the_power_in_the_call_band():
    time = np.arange(16_000) / 16_000
    call, rumble = np.sin(2 * np.pi * 1300 * time), np.sin(2 * np.pi * 100 * time)
    scaled = at_level(np.float32(call + rumble), 16_000, -20)
    assert np.median(band_power(scaled, 16_000)) == pytest.approx(0.01, rel=0.03)
    assert np.mean(scaled**2) == pytest.approx(0.02, rel=0.03)
