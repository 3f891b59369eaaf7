import io
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from station.audio.resample import resample
from station.demo import pond
from station.excerpts.reading import read_sound
from station.excerpts.sound import make_excerpt
from station.protocol.excerpts import Excerpt
from station.protocol.records import CallRecord
from tests.support import program

CALL = CallRecord(pond.MIDWIFE, 12.0, 12.1, 0.97, 1310, 20.0, id="0123456789abcdef", time="2027-04-02T21:30:03.210Z")


@pytest.fixture(scope="module")
def toads():
    return pond.pond()[10 * pond.RATE : 16 * pond.RATE]


def strongest_hz(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def test_a_faint_toad_arrives_loud_small_and_at_its_pitch(toads):
    sent = make_excerpt(CALL, toads / 1000 + 0.02, pond.RATE, 2)
    received = Excerpt.decode(sent.encode())
    samples, rate = read_sound(received.audio)
    assert (received, received.call, received.seconds) == (sent, CALL, 6)
    assert len(sent.encode()) < 30_000
    assert len(samples) == 6 * rate
    assert np.abs(samples).max() > 0.5
    assert strongest_hz(samples, rate) == pytest.approx(strongest_hz(toads, pond.RATE), abs=10)


def test_a_call_too_high_for_16_khz_is_still_heard():
    whistle = np.sin(2 * np.pi * 9000 * np.arange(96_000) / 48_000) + np.random.default_rng(0).normal(0, 0.1, 96_000)
    excerpt = make_excerpt(replace(CALL, peak_hz=9000), whistle, 48_000, 1)
    assert strongest_hz(*read_sound(excerpt.audio)) == pytest.approx(9000, abs=10)


@pytest.mark.parametrize(("voice", "gain"), [("en+m3", 1), ("es+f2", 0.003)])
def test_a_synthetic_voice_among_the_toads_leaves_no_excerpt(toads, voice, gain):
    command = [program("espeak-ng"), "--stdout", "-v", voice, "Maria, vamos, the car is behind the farm"]
    words, rate = soundfile.read(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    words = resample(words, rate, pond.RATE)
    mixed = toads.copy()
    mixed[pond.RATE :][: len(words)] += words * toads.std() / words.std()
    assert make_excerpt(CALL, mixed * gain, pond.RATE, 2) is None


@pytest.fixture(scope="module")
def payload(toads):
    return make_excerpt(CALL, toads[: pond.RATE], pond.RATE, 0.5).encode()


@given(st.integers(0, 600), st.binary(min_size=1, max_size=4), st.integers(0, 9000))
def test_a_damaged_excerpt_is_read_or_refused_with_a_value_error(payload, at, junk, length):
    try:
        excerpt = Excerpt.decode((payload[:at] + junk + payload[at + len(junk) :])[:length])
        samples, rate = read_sound(excerpt.audio)
    except ValueError:
        return
    assert excerpt.call.id
    assert len(samples) <= rate
