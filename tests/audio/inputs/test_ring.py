import numpy as np
import pytest

from station.audio.inputs.ring import RING_SECONDS, AudioInput, Ring

RATE = 8000


def put(ring, frames, **options):
    ring.put(np.ascontiguousarray(frames, np.float32).tobytes(), 0.0, **options)


def through(frames, **options):
    """What a reader gets of `frames`, of shape (samples, channels), in blocks of 10 ms."""
    source = AudioInput()
    ring = Ring(source, RATE, frames.shape[1], 10, **options)
    heard = []
    for block in frames.reshape(-1, 80, frames.shape[1]):
        put(ring, block)
        heard.append(source.read(0).samples)
    return source, np.concatenate(heard)


def tone(seconds):
    return (0.5 * np.sin(2 * np.pi * 1310 * np.arange(seconds * RATE) / RATE)).astype(np.float32)


def test_samples_come_out_unchanged_after_the_ring_has_wrapped():
    samples = np.random.default_rng(0).uniform(-1, 1, (25 * RATE, 1)).astype(np.float32)
    assert np.array_equal(through(samples)[1], samples[:, 0])


def test_a_reader_that_falls_behind_costs_a_marked_gap_and_no_memory():
    source = AudioInput()
    ring = Ring(source, RATE, 1, 500)
    for number in range(1000):
        put(ring, np.full(4000, number))
    kept = list(iter(lambda: source.read(0), None))
    put(ring, np.full(4000, 1000))
    after = source.read(0)
    assert [block.samples[0] for block in kept] == list(range(2 * RING_SECONDS))
    assert not any(block.overrun for block in kept)
    assert after.overrun and after.samples[0] == 1000


def test_a_reader_that_is_always_a_block_behind_loses_nothing():
    source = AudioInput()
    ring = Ring(source, RATE, 1, 500)
    put(ring, np.zeros(4000))
    for number in range(10 * RING_SECONDS):
        put(ring, np.full(4000, number + 1))
        assert source.read(0).samples[0] == number


@pytest.mark.parametrize("gains", [(1, 0), (0, 1), (1, -1)])
def test_a_dead_or_inverted_channel_does_not_make_the_station_deaf(gains):
    _, heard = through(tone(3)[:, None] * gains)
    assert heard[-RATE:].std() == pytest.approx(tone(1).std(), rel=0.01)


def test_one_channel_can_be_chosen():
    _, heard = through(tone(1)[:, None] * (1, 0.25), channel=2)
    assert np.array_equal(heard, tone(1) / 4)


def test_clipping_on_one_channel_is_counted_although_the_mix_hides_it():
    loud = np.clip(4 * tone(3), -1, 1)
    source, _ = through(np.column_stack([loud, tone(3)]))
    assert source.clipped_samples / source.samples == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize("level", [0.0, -0.25])
def test_a_second_of_constant_samples_is_reported_as_digital_silence(level):
    source, _ = through(np.concatenate([tone(1), np.full(RATE + 80, level)])[:, None])
    assert source.condition[0] == "silent"
    source, _ = through(np.concatenate([np.full(2 * RATE, level), 1e-5 * tone(1)])[:, None])
    assert source.condition == ("listening", None)
