import os
import struct
import time
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from station.audio.files import folders
from station.audio.files.folders import is_audio, walk
from station.audio.files.reader import AudioFile, Damaged, read_audio, read_stretches
from station.errors import StationError
from tests.support.recordings import audiomoth, chunk, encode, guano, tone, triggered, wamd, wav, write

STEP = 2**-15


def noise(seconds, rate=16000, seed=0):
    return np.random.default_rng(seed).uniform(-0.4, 0.4, round(seconds * rate)).astype(np.float32)


def refusal(path, channel=None):
    with pytest.raises(StationError) as caught:
        read_audio(path, channel)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


@pytest.mark.parametrize(
    ("form", "subtype", "error"),
    [
        ("WAV", "PCM_U8", 2**-7),
        ("WAV", "PCM_16", STEP),
        ("WAV", "PCM_24", 2**-23),
        ("WAV", "PCM_32", 1e-7),
        ("WAV", "FLOAT", 0),
        ("WAV", "DOUBLE", 0),
        ("WAV", "ULAW", 0.01),
        ("WAVEX", "PCM_24", 2**-23),
        ("WAVEX", "FLOAT", 0),
        ("RF64", "PCM_16", STEP),
        ("RF64", "PCM_24", 2**-23),
        ("FLAC", "PCM_16", STEP),
        ("FLAC", "PCM_24", 2**-23),
        ("AIFF", "PCM_16", STEP),
        ("AIFF", "PCM_24", 2**-23),
        ("OGG", "VORBIS", 0.06),
        ("MP3", "MPEG_LAYER_III", 0.06),
    ],
)
def test_each_encoding_gives_the_samples_whatever_the_extension_says(tmp_path, form, subtype, error):
    samples = tone(2.5)
    heard, rate = read_audio(write(tmp_path / "Río Seco" / "año 1.Wav", samples, format=form, subtype=subtype))
    assert (rate, heard.dtype, heard.shape) == (16000, np.float32, samples.shape)
    assert np.abs(heard - samples)[500:-500].max() <= error


@pytest.mark.parametrize("quality", [0, 0.7, 1])
@pytest.mark.parametrize("count", [3000, 16000, 40_000])
def test_a_short_ogg_file_has_its_length_and_starts_on_time(tmp_path, count, quality):
    path = write(tmp_path / "a.ogg", tone(count / 16000), compression_level=quality)
    heard, expected = read_audio(path)[0], soundfile.read(path)[0]
    assert len(heard) == count
    np.testing.assert_allclose(heard[:-600], expected[:-600], atol=1e-5)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 250_000, 384_000])
def test_rates_from_8_to_384_khz_are_read(tmp_path, rate):
    heard, found = read_audio(wav(tmp_path / "a.wav", rate=rate))
    assert (len(heard), found) == (rate, rate)


@pytest.mark.parametrize("rate", [7999, 500_000])
def test_other_rates_are_refused(tmp_path, rate):
    assert "outside 8 to 384 kHz" in refusal(wav(tmp_path / "a.wav", rate=rate))


def test_24_bits_are_read_as_libsndfile_reads_them_and_no_further_than_the_samples(tmp_path):
    samples = np.stack([noise(2.3), noise(2.3, seed=1), np.resize([1, -1, 0], 36800)], axis=1)
    path = write(tmp_path / "a.wav", samples, subtype="PCM_24")
    expected = soundfile.read(path, dtype="float32")[0]
    path.write_bytes(path.read_bytes() + guano(Serial="A"))
    for channel in 1, 2, 3:
        np.testing.assert_array_equal(read_audio(path, channel)[0], expected[:, channel - 1])


def test_blocks_are_whole_and_memory_does_not_grow_with_the_file(tmp_path):
    path = wav(tmp_path / "a.wav", tone(605, 8000), 8000)
    tracemalloc.start()
    with AudioFile(path) as audio:
        lengths = [len(block) for block in audio.blocks()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lengths == [80_000] * 60 + [40_000]
    assert peak < 1_000_000  # of 19 MB of samples


@pytest.mark.parametrize("form", ["RF64", "WAV"])
def test_a_file_past_4_gb_has_its_whole_length(tmp_path, form):
    """A plain WAV's sizes have wrapped round by then."""
    path = write(tmp_path / "a.wav", tone(), format=form, subtype="PCM_16")
    content = bytearray(path.read_bytes())
    if form == "RF64":
        struct.pack_into("<QQQ", content, 20, len(content) + 2**32 - 8, 32000 + 2**32, 16000 + 2**31)
    path.write_bytes(content + b"\1\0" * 100)
    os.truncate(path, len(content) + 2**32)  # sparse
    with AudioFile(path) as audio:
        assert audio.length == 16000 + 2**31
    assert "minutes that can be held in memory" in refusal(path)


@pytest.mark.parametrize(
    ("riff_size", "data_size"), [(0, 0), (36, 0), (8, 0), (2**32 - 1, 2**32 - 1), (10**8, 10**8), (8036, 8000)]
)
def test_a_wav_left_by_a_power_cut_is_read_to_its_real_end(tmp_path, riff_size, data_size):
    samples = noise(3)
    samples[3000:9000] = 0  # where a stale size points
    path = wav(tmp_path / "a.wav", samples, before=audiomoth(), after=b"\1", riff_size=riff_size, data_size=data_size)
    np.testing.assert_allclose(read_audio(path)[0], samples, atol=STEP)
    with AudioFile(path) as audio:
        assert (audio.seconds, audio.metadata.serial) == (3, "24E144085F256163")
        assert "power cut" in audio.notes[0]


@pytest.mark.parametrize(("form", "subtype"), [("WAVEX", "PCM_24"), ("WAV", "FLOAT"), ("RF64", "PCM_16")])
def test_so_is_one_of_any_depth_that_ends_inside_a_frame(tmp_path, form, subtype):
    samples = np.stack([noise(2), noise(2, seed=1)], axis=1)
    path = write(tmp_path / "a.wav", samples, format=form, subtype=subtype)
    path.write_bytes(path.read_bytes()[:-1])
    np.testing.assert_allclose(read_audio(path, 2)[0], samples[:-1, 1], atol=STEP)


@pytest.mark.parametrize(
    "after", [guano(Serial="A"), chunk(b"wamd", b"odd"), bytes(9000), b"TAG" + b"x" * 125, b"ID3\x03" + b"x" * 300]
)
def test_chunks_tags_and_padding_after_the_samples_are_not_heard(tmp_path, after):
    assert len(read_audio(wav(tmp_path / "a.wav", after=after))[0]) == 16000


def test_an_mp3_without_a_length_header_is_read_past_what_its_first_frame_suggests(tmp_path):
    path = write(tmp_path / "a.mp3", np.concatenate([noise(1), np.zeros(20 * 16000)]), bitrate_mode="VARIABLE")
    content = path.read_bytes()
    loud_frame = content.index(content[:2], 1500)
    cover = b"ID3\x03\0\0\0\x08\0\0" + b"\xff\xfb" * 2**16
    path.write_bytes(content[loud_frame:])
    assert soundfile.info(path).duration < 10
    path.write_bytes(cover + content[loud_frame:])
    with AudioFile(path) as audio:
        assert 20 < audio.seconds < 21.2
        assert sum(map(len, audio.blocks())) == audio.length


def test_an_mp3_read_in_blocks_is_the_same_as_read_at_once(tmp_path):
    path = write(tmp_path / "a.mp3", noise(12))
    np.testing.assert_allclose(read_audio(path)[0], soundfile.read(path)[0], atol=1e-5)


def test_a_cut_mp3_is_read_to_its_real_end_with_a_note(tmp_path):
    path = write(tmp_path / "a.mp3", noise(7))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with AudioFile(path) as audio:
        assert sum(map(len, audio.blocks())) / 16000 == pytest.approx(3.5, abs=0.2)
        assert "shorter than it declares" in audio.notes[0]


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("memo.m4a", "aac", 44100, {}),
        ("lossless.m4a", "alac", 48000, {}),
        ("video.MOV", "aac", 48000, {"video": True}),
        ("video.mp4", "aac", 48000, {"video": True}),
        ("memo.3gp", "aac", 16000, {}),
        ("memo.aac", "aac", 32000, {"form": "adts"}),
        ("wma.mp3", "wmav2", 22050, {"form": "asf"}),
        ("m4a.wav", "aac", 16000, {"form": "ipod"}),
        ("mp3.wav", "libmp3lame", 16000, {}),
        ("memo.opus", "libopus", 48000, {}),
        ("video.webm", "libopus", 48000, {}),
        ("memo.caf", "pcm_s16be", 16000, {}),
    ],
)
def test_what_phones_and_cameras_write_is_found_and_heard_on_time(tmp_path, name, codec, rate, options):
    samples = np.concatenate([np.zeros(rate), tone(1, rate), np.zeros(rate)])
    path = encode(tmp_path / name, np.outer(samples, [1, 1]), rate, codec, **options)
    assert list(walk(tmp_path, is_audio, pytest.fail)) == [path]
    heard, found = read_audio(path)
    loud = np.flatnonzero(np.abs(heard) > 0.1) / rate
    assert (found, loud[0], loud[-1]) == (rate, pytest.approx(1, abs=0.08), pytest.approx(2, abs=0.08))
    assert np.std(heard[rate * 5 // 4 : rate * 7 // 4]) == pytest.approx(0.25 / 2**0.5, rel=0.1)
    with AudioFile(path) as audio:
        assert audio.seconds == pytest.approx(len(heard) / rate, abs=0.07)


def test_the_awkward_samples_are_two_seconds_of_tone(data):
    for name in "voice-memo.m4a", "wma-named.mp3", "doubled-count.flac":
        with AudioFile(data / "formats/awkward" / name) as audio:
            assert audio.seconds == pytest.approx(2, abs=0.1)
            heard = np.concatenate(list(audio.blocks()))
        assert (len(heard) / audio.rate, audio.notes) == (pytest.approx(2, abs=0.1), [])
        assert np.abs(np.fft.rfft(heard)).max() > 0.5 * np.linalg.norm(heard) * (len(heard) / 2) ** 0.5


@pytest.mark.parametrize(("factor", "is_whole"), [(2, True), (1.5, False), (3, False)])
def test_a_flac_that_declares_twice_its_samples_is_whole_and_no_other_is(tmp_path, factor, is_whole):
    content = bytearray(write(tmp_path / "a.flac", noise(3)).read_bytes())
    content[22:26] = int(48000 * factor).to_bytes(4)
    (tmp_path / "a.flac").write_bytes(content)
    with AudioFile(tmp_path / "a.flac") as audio:
        assert audio.seconds == 3
    if is_whole:
        assert len(read_audio(tmp_path / "a.flac")[0]) == 48000
    else:
        assert "cut off after 3.0 s" in refusal(tmp_path / "a.flac")


@pytest.mark.parametrize(("suffix", "error"), [("flac", 0.001), ("ogg", 0.05), ("mp3", 0.3)])
def test_damage_is_stepped_over_with_later_times_kept_and_is_reported_at_the_end(tmp_path, suffix, error):
    samples = noise(20) / 4
    samples[18 * 16000 :][:4000] += tone(0.25, level=0.8)
    content = write(tmp_path / f"a.{suffix}", samples).read_bytes()
    middle = len(content) // 2
    (tmp_path / f"a.{suffix}").write_bytes(content[:middle] + bytes(6000) + content[middle + 6000 :])
    blocks = []
    with AudioFile(tmp_path / f"a.{suffix}") as audio, pytest.raises(Damaged, match=r"damaged at (8|9|10) s"):
        blocks.extend(audio.recorded_blocks(seconds=60))
    position, last = blocks[-1]
    assert 16 < sum(len(block) for _, block in blocks) / 16000 < 20
    assert (position + np.flatnonzero(last > 0.6)[-1]) / 16000 == pytest.approx(18.25, abs=error)


def test_a_lost_beginning_does_not_shift_times_in_silence(tmp_path):
    for name, start in ("a.flac", 200), ("a.ogg", 5000):
        content = write(tmp_path / name, noise(6)).read_bytes()
        (tmp_path / name).write_bytes(content[:start] + bytes(9000) + content[start + 9000 :])
    with AudioFile(tmp_path / "a.flac") as audio, pytest.raises(Damaged, match="at 0 s"):
        for position, block in audio.recorded_blocks():
            assert position + len(block) == 6 * 16000
    with AudioFile(tmp_path / "a.ogg") as audio:
        assert "its beginning is missing" in audio.notes[0]


@pytest.mark.parametrize("suffix", ["ogg", "mp3"])
def test_files_that_were_joined_are_heard_to_the_end(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", noise(8))
    path.write_bytes(path.read_bytes() + write(tmp_path / f"b.{suffix}", noise(8)).read_bytes())
    assert len(read_audio(path)[0]) / 16000 == pytest.approx(16, abs=0.3)
    with AudioFile(path) as audio:
        assert audio.seconds == pytest.approx(16, abs=0.3)


def test_mp3s_of_different_rates_that_were_joined_keep_their_pitch(tmp_path):
    path = write(tmp_path / "a.mp3", tone(3, 44100), 44100)
    path.write_bytes(
        path.read_bytes() + write(tmp_path / "b.mp3", np.outer(tone(3, 32000), [1, 1]), 32000).read_bytes()
    )
    heard, rate = read_audio(path)
    assert len(heard) / rate == pytest.approx(6, abs=0.2)
    assert {np.abs(np.fft.rfft(heard[second * rate :][:rate])).argmax() for second in (1, 4)} == {1300}


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.flac", "a.mp3", "a.ogg", "a.m4a", "031300T.WAV"])
def test_stretches_are_the_samples_at_their_times_in_any_format(tmp_path, name):
    path, samples = tmp_path / name, tone(30, hz=701.3) * np.linspace(0.2, 1, 480_000, dtype=np.float32)
    if name.endswith("T.WAV"):
        triggered(path, samples, [(2, 11), (20, 29)])
    else:
        (encode if name.endswith("m4a") else write)(path, samples)
    whole = read_audio(path)[0]
    wanted = [(21.5, 3), (-1, 3), (9.25, 4), (10, 1), (28, 5), (0, 1), (40, 1)]
    sounds, rate = read_stretches(path, wanted)
    for (start, seconds), sound in zip(wanted, sounds, strict=True):
        expected = np.pad(whole, (rate, 0))[round((start + 1) * rate) :][: seconds * rate]
        np.testing.assert_allclose(sound, expected, atol=0.01, err_msg=str(start))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", b"", "the file is empty"),
        ("a.wav", bytes(5000), "its header is blank"),
        ("a.wav", b"RIFF\0\0\0\0WAVEfmt ", "its header is damaged"),
        ("a.mp3", b"<html>Not found</html>", "not sound in a known format"),
        ("a.mp3", b"x\xff\xfb" + b"junk" * 100_000, "damaged"),
        ("a.wac", b"WAac\4\1" + bytes(100), "WAC is not supported. Convert it to WAV first, with Wildlife"),
        ("a.W4V", b"RIFF\x70\0\0\0WAVE" + b"x" * 100, "W4V is not supported. Convert it to WAV first, with Wildlife"),
        ("a.m4a", b"\0\0\0\x18ftypM4A " + bytes(100), "its header is damaged"),
        ("a.mp3", b"ffconcat version 1.0\nfile b.wav\n", "not sound in a known format"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    wav(tmp_path / "b.wav")
    assert cause in refusal(tmp_path / name)


def test_so_are_a_missing_file_a_bare_header_a_pipe_and_a_missing_channel(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    assert "No such file" in refusal(tmp_path / "gone.wav")
    assert "holds no samples" in refusal(wav(tmp_path / "a.wav", np.zeros(0)))
    assert "not a regular file" in refusal(tmp_path / "pipe.wav")
    assert "no channel 2; it has 1" in refusal(wav(tmp_path / "b.wav"), channel=2)


@pytest.fixture(scope="module")
def specimens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specimens")
    chunks = guano(TE=1, Timestamp="2025-05-03T03:13:00Z") + wamd({5: "2025-05-03 03:13:00+02:00", 6: "WGS84,1,N,2,W"})
    wav(folder / "a.wav", tone(0.1), before=chunks + audiomoth())
    triggered(folder / "031300T.WAV", tone(1), [(0.02, 0.03)])
    for name in "a.flac", "a.ogg", "a.mp3", "a.aiff", "a.rf64":
        write(folder / name, tone(0.3))
    encode(folder / "a.m4a", tone(0.3))
    return folder


@settings(max_examples=400)
@given(
    choice=st.sampled_from([0, 0, 1, 2, 3, 4, 5, 6, 7, 7, 7]),
    changes=st.lists(
        st.tuples(st.integers(0, 900), st.sampled_from([0, 1, 127, 255]) | st.integers(0, 255)), min_size=1
    ),
    length=st.none() | st.integers(1, 1500),
)
def test_a_scrambled_file_is_read_or_refused_in_bounded_time_and_memory(specimens, choice, changes, length):
    specimen = sorted(specimens.glob("*.*"))[choice]
    path, content = specimens / "scrambled" / specimen.name, bytearray(specimen.read_bytes())
    path.parent.mkdir(exist_ok=True)
    for place, value in changes:
        content[place % len(content)] = value
    path.write_bytes(content[:length])
    open_before, began = len(os.listdir("/dev/fd")), time.process_time()  # noqa: PTH208
    tracemalloc.start()
    try:
        with AudioFile(path, 1) as audio:
            assert audio.pieces()
            assert sum(len(block) for _, block in audio.recorded_blocks()) <= audio.seconds * audio.rate + 1
    except StationError as error:
        assert str(error).startswith(f"{path}: ")
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert time.process_time() - began < 2
    assert peak < 50_000_000
    assert len(os.listdir("/dev/fd")) <= open_before  # noqa: PTH208


@pytest.mark.parametrize("name", ["20250503_031300T.WAV", "renamed.wav"])
@pytest.mark.parametrize("heard", [[(0, 1), (40.5, 42), (70, 80)], [(3, 4)], []], ids=str)
def test_a_triggered_recording_has_its_true_times_and_gaps_as_has_its_expanded_copy(tmp_path, name, heard):
    expanded = triggered(tmp_path / name, noise(80), heard)
    np.testing.assert_allclose(read_audio(tmp_path / name)[0], expanded, atol=STEP)
    wav(tmp_path / "expanded.wav", expanded, before=audiomoth(rest=" Amplitude threshold was 512."))
    for path in tmp_path / name, tmp_path / "expanded.wav":
        with AudioFile(path) as audio:
            edges = [(start / 16000, (start + len(block)) / 16000) for start, block in audio.recorded_blocks(60)]
        np.testing.assert_allclose(edges, heard, atol=0.02)
        assert "triggered" in audio.notes[0]


def test_silence_in_an_ordinary_recording_was_listened_to(tmp_path):
    with AudioFile(wav(tmp_path / "NIGHT.WAV", np.zeros(16000), before=audiomoth())) as audio:
        assert [len(block) for _, block in audio.recorded_blocks()] == [16000]


def test_a_time_expanded_recording_is_refused(tmp_path):
    assert "time-expanded" in refusal(wav(tmp_path / "a.wav", after=guano(TE=10)))
    assert "time-expanded" in refusal(wav(tmp_path / "a.wav", after=wamd({15: "\n\0"})))


def test_a_chosen_channel_is_the_only_one_heard(tmp_path):
    samples = np.stack([tone(hz=500 * number) for number in range(1, 13)], axis=1)
    np.testing.assert_allclose(read_audio(write(tmp_path / "a.wav", samples), 11)[0], samples[:, 10], atol=STEP)


@pytest.mark.parametrize("gains", [(1, 0), (0, 1), (1, -1), (1, 1), (0, 1, -1, 0.0001), (1, 1, -1, -1, 0, 0)], ids=str)
def test_dead_and_inverted_channels_leave_the_sound_as_it_is(tmp_path, gains):
    samples = tone(3) + noise(3) / 100
    heard = read_audio(write(tmp_path / "a.wav", np.outer(samples, gains) + 0.1 * (np.array(gains) == 0)))[0]
    np.testing.assert_allclose(heard * np.sign(heard @ samples), samples, atol=2 * STEP)


def test_a_late_call_in_opposite_polarity_survives_wind_that_both_channels_share(tmp_path):
    call = np.concatenate([np.zeros(16000 * 12), tone(0.2, level=0.05), np.zeros(12800)])
    wind = tone(13, hz=20, level=0.5)
    samples = np.stack([wind + call + noise(13) / 500, wind - call + noise(13, seed=1) / 500], axis=1)
    heard = read_audio(write(tmp_path / "a.wav", samples))[0]
    assert abs(heard @ call) / (call @ call) > 0.9
    assert np.abs(np.diff(heard)).max() < 0.04  # no click where the polarity turns


def test_a_call_on_one_of_two_live_channels_is_heard_at_half_its_level(tmp_path):
    samples = np.stack([noise(2) / 4, noise(2, seed=1) / 4 + tone(2)], axis=1)
    assert read_audio(write(tmp_path / "a.wav", samples))[0] @ tone(2) / (tone(2) @ tone(2)) == pytest.approx(0.5, 0.02)


def test_a_folder_gives_its_audio_at_any_depth_and_once(tmp_path):
    wanted = ["B.WAV", "a.Flac", "x.wac", "deep/er/c.mp3"]
    passed_over = ["CONFIG.TXT", "wav", "._a.wav", ".hidden.wav", ".Trashes/d.wav", "$RECYCLE.BIN/e.wav"]
    for name in wanted + passed_over:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "deep")
    assert list(walk(tmp_path, is_audio, pytest.fail)) == [tmp_path / name for name in wanted]


def test_a_folder_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MAX_FILES", 2)
    for name in "abc":
        (tmp_path / f"{name}.wav").touch()
    with pytest.raises(StationError, match="more than 2 files"):
        list(walk(tmp_path, is_audio, pytest.fail))


def test_real_recordings_are_read_to_their_length_or_refused_for_a_true_reason(data):
    refused = {}
    everything = list(walk(data, is_audio, pytest.fail))
    for path in [path for path in everything if "formats" in path.parts or "upland" in path.name] + everything[::40]:
        try:
            with AudioFile(path) as audio:
                seconds = sum(len(frames) for _, frames in audio.recorded()) / audio.rate
            assert not audio.notes, path
            if "awkward" not in path.parts:
                assert seconds == pytest.approx(soundfile.info(path).duration, rel=0.01), path
        except StationError as error:
            refused[path.name] = str(error).removeprefix(f"{path}: ")
    assert refused == {"empty_2c.wav": "the file holds no samples."}
