import os
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from station.audio.files import folders
from station.audio.files import reader as files
from station.audio.files.folders import is_audio, walk
from station.audio.files.reader import AudioFile, read_audio
from station.errors import StationError
from tests.support.recordings import audiomoth, chunk, guano, tone, wav, write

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
        ("OGG", "OPUS", 0.1),
        ("MP3", "MPEG_LAYER_III", 0.06),
    ],
)
def test_each_encoding_gives_the_samples_whatever_the_extension_says(tmp_path, form, subtype, error):
    samples = tone(2.5)
    heard, rate = read_audio(write(tmp_path / "Río Seco" / "año 1.Wav", samples, format=form, subtype=subtype))
    assert (rate, heard.dtype, heard.shape) == (16000, np.float32, samples.shape)
    assert np.abs(heard - samples)[500:-500].max() <= error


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
    np.testing.assert_allclose(read_audio(path)[0], soundfile.read(path)[0], atol=1e-6)


def test_a_cut_mp3_is_read_to_its_real_end_with_a_note(tmp_path):
    path = write(tmp_path / "a.mp3", noise(7))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with AudioFile(path) as audio:
        assert sum(map(len, audio.blocks())) / 16000 == pytest.approx(3.5, abs=0.2)
        assert "of the 7.0 s that it declares" in audio.notes[0]


@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3"])
def test_damage_in_the_middle_is_reported_after_the_sound_before_it(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", noise(20))
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(6000) + content[middle + 6000 :])
    heard = 0
    with AudioFile(path) as audio, pytest.raises(StationError, match="damaged"):
        for block in audio.blocks(seconds=60):
            heard += len(block)
    assert heard >= 8 * 16000


@pytest.mark.parametrize("suffix", ["ogg", "mp3"])
def test_joined_files_are_not_taken_for_their_first_part(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", noise(8))
    path.write_bytes(path.read_bytes() + write(tmp_path / f"b.{suffix}", noise(8)).read_bytes())
    assert "as when files are joined" in refusal(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", b"", "the file is empty"),
        ("a.wav", bytes(5000), "its header is blank"),
        ("a.wav", b"RIFF\0\0\0\0WAVEfmt ", "its header is damaged"),
        ("a.mp3", b"<html>Not found</html>", "not WAV, FLAC, Ogg, MP3 or AIFF"),
        ("a.mp3", b"x\xff\xfb" + b"junk" * 100_000, "damaged"),
        ("a.wac", b"WAac\4\1" + bytes(100), "WAC is not supported. Convert it to WAV first, with Wildlife"),
        ("a.W4V", b"RIFF\x70\0\0\0WAVE" + b"x" * 100, "W4V is not supported. Convert it to WAV first, with Wildlife"),
        ("a.m4a", b"\0\0\0\x18ftypM4A " + bytes(100), "M4A is not supported. Convert it first, as in: ffmpeg"),
        ("a.mp3", b"\0\0\0\x18ftypM4A \xff\xfb" + bytes(100), "M4A is not supported"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_so_are_a_missing_file_a_bare_header_a_pipe_and_a_missing_channel(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    assert "No such file" in refusal(tmp_path / "gone.wav")
    assert "holds no samples" in refusal(wav(tmp_path / "a.wav", np.zeros(0)))
    assert "not a regular file" in refusal(tmp_path / "pipe.wav")
    assert "no channel 2; it has 1" in refusal(wav(tmp_path / "b.wav"), channel=2)


@given(changes=st.lists(st.tuples(st.integers(0, 520), st.integers(0, 255)), min_size=1, max_size=40))
def test_a_scrambled_header_is_read_or_refused_and_leaves_no_file_open(tmp_path_factory, changes):
    path = wav(tmp_path_factory.getbasetemp() / "scrambled.wav", tone(0.1), before=guano(TE=1) + audiomoth())
    content = bytearray(path.read_bytes())
    for place, value in changes:
        content[place] = value
    path.write_bytes(content)
    open_before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    try:
        assert 0 < len(read_audio(path)[0]) <= len(content)
    except StationError as error:
        assert str(error).startswith(f"{path}: ")
    assert len(os.listdir("/dev/fd")) <= open_before  # noqa: PTH208


@pytest.mark.parametrize("name", ["20250503_031300T.WAV", "031300T.WAV", "24E144085F256163_20250503_031300t.wav"])
def test_a_triggered_audiomoth_recording_is_refused_with_the_way_out(tmp_path, name):
    assert "Expand AudioMoth T.WAV Files" in refusal(wav(tmp_path / name))


def test_so_is_a_renamed_one_but_not_an_expanded_one_nor_any_name_that_ends_in_t(tmp_path):
    header = audiomoth(rest=" Amplitude threshold was 512 with 0s minimum trigger duration.")
    start = (1024 - 44 - len(header)) // 2
    samples = tone()
    assert read_audio(wav(tmp_path / "NIGHT.WAV", samples, before=header))[1] == 16000
    samples[start : start + 256] = np.pad([1] + [-1] * 31, (0, 224)) * STEP
    assert "triggered" in refusal(wav(tmp_path / "pond.wav", samples, before=header))


def test_a_time_expanded_recording_is_refused(tmp_path):
    assert "time-expanded" in refusal(wav(tmp_path / "a.wav", after=guano(TE=10)))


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


def test_every_real_recording_is_read_to_its_length_or_refused_for_a_true_reason(data):
    refused = {}
    for path in walk(data, is_audio, pytest.fail):
        try:
            with AudioFile(path) as audio:
                seconds = sum(map(len, audio.frames())) / audio.rate
            assert not audio.notes
            if audio.length:
                assert seconds * audio.rate > audio.length - files.LAST_PACKET_SAMPLES
            else:  # for which libsndfile guesses
                assert seconds == pytest.approx(soundfile.info(path).duration, rel=0.01)
        except StationError as error:
            refused[path.name] = str(error).removeprefix(f"{path}: ")
    assert refused == {"empty_2c.wav": "the file holds no samples."}
