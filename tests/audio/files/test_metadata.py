import json
from datetime import UTC, datetime

import pytest
import soundfile

from station.audio.files.metadata import parse_zone, start_time
from station.audio.files.reader import AudioFile
from station.errors import StationError
from tests.support.recordings import audiomoth, bext, comment, guano, tone, wav


def metadata(path):
    with AudioFile(path) as audio:
        return audio.metadata


def start(path, zone=None):
    time, note = start_time(metadata(path), zone and parse_zone(zone))
    assert time is None or time.tzinfo is UTC
    return time and f"{time:%Y-%m-%d %H:%M:%S.%f}".rstrip("0").rstrip("."), note


@pytest.mark.parametrize(
    ("chunks", "utc"),
    [
        (guano(Timestamp="2025-05-03T03:13:00Z"), "2025-05-03 03:13:00"),
        (guano(Timestamp="2025-05-03T03:13:00.250+02:00"), "2025-05-03 01:13:00.25"),
        (guano(Timestamp="2025-05-03 22:13:00-4:00"), "2025-05-04 02:13:00"),
        (audiomoth("03:13:00 03/05/2025 (UTC)"), "2025-05-03 03:13:00"),
        (audiomoth("00:13:00 03/05/2025 (UTC+2)"), "2025-05-02 22:13:00"),
        (audiomoth("03:13:00 03/05/2025 (UTC-3:30)"), "2025-05-03 06:43:00"),
        (audiomoth("03:13:00.500 03/05/2025 (UTC+5:45)"), "2025-05-02 21:28:00.5"),
        (audiomoth("03:13:00 03/05/2025 (UTC+1)") + guano(Timestamp="2025-05-03T03:13:00"), "2025-05-03 02:13:00"),
    ],
    ids=range(8),
)
def test_a_time_with_a_zone_is_taken_as_it_stands(tmp_path, chunks, utc):
    for place in "before", "after":
        path = wav(tmp_path / "a.wav", **{place: chunks})
        assert start(path) == start(path, "Asia/Tokyo") == (utc, None)


@pytest.mark.parametrize(
    ("name", "chunks"),
    [
        ("20250503_031300.WAV", b""),
        ("SITE_20250503_031300.wav", b""),
        ("20191234_20250503_031300_000.wav", b""),
        ("SM3__0__20250503$031300.wav", b""),
        ("pond 2025-05-03 03-13-00.wav", b""),
        ("20250503_031300-0100.wav", b""),
        ("a.wav", bext("2025-05-03", "03:13:00")),
        ("a.wav", bext("2025:05:03", "03.13.00")),
        ("a.wav", guano(Timestamp="2025-05-03T03:13:00")),
        ("20250503_031300.WAV", bext("0000-00-00", "00:00:00")),
        ("20250503_031300.WAV", audiomoth("00:00:09 01/01/1970 (UTC)")),
    ],
    ids=range(11),
)
def test_a_time_without_a_zone_needs_one_and_is_never_taken_as_utc(tmp_path, name, chunks):
    path = wav(tmp_path / name, before=chunks)
    time, note = start(path)
    assert time is None
    assert "--timezone" in note
    assert start(path, "Europe/Madrid") == start(path, "+02:00") == ("2025-05-03 01:13:00", None)
    assert start(path, "UTC-3") == ("2025-05-03 06:13:00", None)


@pytest.mark.parametrize(
    ("name", "utc"),
    [
        ("20250503T031300Z.wav", "2025-05-03 03:13:00"),
        ("20250503_031300_UTC.wav", "2025-05-03 03:13:00"),
        ("20250503T031300+1000_Pond.wav", "2025-05-02 17:13:00"),
        ("20250503T031300-0500.wav", "2025-05-03 08:13:00"),
    ],
)
def test_a_name_may_give_its_zone(tmp_path, name, utc):
    assert start(wav(tmp_path / name)) == (utc, None)


@pytest.mark.parametrize(
    "name", ["a.wav", "XC884836.wav", "20251399_031300.wav", "03052025_031300.wav", "20250503.wav"]
)
def test_a_file_that_gives_no_time_has_none_although_it_has_a_modification_time(tmp_path, name):
    assert start(wav(tmp_path / "20250503_031300" / name), "UTC") == (None, None)


@pytest.mark.parametrize(
    ("name", "chunks"), [("19700101_000512.WAV", b""), ("a.wav", audiomoth("21:00:00 31/12/1969"))]
)
def test_1970_means_that_the_clock_was_not_set(tmp_path, name, chunks):
    time, note = start(wav(tmp_path / name, before=chunks), "UTC")
    assert time is None
    assert "clock was not set" in note


@pytest.mark.parametrize("name", ["20251026_023000.wav", "20250330_023000.wav"])
def test_a_time_that_the_change_of_clocks_repeats_or_skips_is_not_guessed(tmp_path, name):
    time, note = start(wav(tmp_path / name), "Europe/Madrid")
    assert time is None
    assert "twice or never" in note


def test_a_name_that_contradicts_the_header_is_noted_unless_they_are_a_zone_apart(tmp_path):
    assert start(wav(tmp_path / "20250503_051300.wav", before=audiomoth())) == ("2025-05-03 03:13:00", None)
    assert "differ" in start(wav(tmp_path / "20250503_031400.wav", before=audiomoth()))[1]


def test_an_excerpt_saved_by_opensoundscape_starts_where_it_was_cut(tmp_path):
    fields = {"comment": "Recorded at 03:13:00 03/05/2025 (UTC)", "recording_start_time": "2025-05-03T03:20:00+00:00"}
    path = wav(tmp_path / "a.wav", after=comment(f"opso_metadata{json.dumps(fields)}"))
    assert start(path) == ("2025-05-03 03:20:00", None)


def test_a_flac_that_kept_audiomoths_comment_has_its_time(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.flac", "w", 16000, 1) as sound:
        sound.comment = "Recorded at 03:13:00 03/05/2025 (UTC+1) by AudioMoth 24E144085F256163"
        sound.write(tone())
    assert start(tmp_path / "a.flac") == ("2025-05-03 02:13:00", None)


def test_audiomoths_temperature_is_that_of_its_inside(tmp_path):
    found = metadata(wav(tmp_path / "a.wav", before=audiomoth()))
    assert (found.inside_temperature_c, found.air_temperature_c) == (-1.5, None)


def test_guano_gives_position_serial_and_both_temperatures(tmp_path):
    fields = guano(Loc_Position="37.01 -6.44", Serial="SMA01234", Temperature_Ext=0.0, Temperature_Int=17.25)
    found = metadata(wav(tmp_path / "a.wav", after=fields))
    assert (found.position, found.serial) == ((37.01, -6.44), "SMA01234")
    assert (found.air_temperature_c, found.inside_temperature_c) == (0.0, 17.25)


@pytest.mark.parametrize("position", ["0.0 0.0", "97 10", "nan nan", "37.0", ""])
def test_a_position_that_is_no_place_is_dropped(tmp_path, position):
    assert metadata(wav(tmp_path / "a.wav", after=guano(Loc_Position=position))).position is None


@pytest.mark.parametrize("zone", ["Madrid", "Europe", "+25:00", "../etc/passwd", "2"])
def test_an_unknown_zone_is_refused_with_examples(zone):
    with pytest.raises(StationError, match="Europe/Madrid"):
        parse_zone(zone)


def test_real_recorders_give_their_times(data):
    folder = data / "formats" / "recorders"
    moth = metadata(folder / "242A2604603691DD_20250503_031300.WAV")
    assert moth.start == datetime(2025, 5, 3, 3, 13, tzinfo=UTC)
    assert (moth.position, moth.serial, moth.inside_temperature_c) == ((52.146196, 4.474776), "242A2604603691DD", 13.1)
    assert start(folder / "metadata.wav") == ("2020-04-04 10:25:00", None)
    assert start(folder / "audiomoth_gps.wav") == ("2024-05-28 10:00:00", None)
    assert start(folder / "A101_3.WAV", "America/Los_Angeles") == ("2018-12-31 20:40:06", None)
    assert start(folder / "STE-000.wav", "UTC") == ("2023-11-05 17:54:35", None)
