import csv
import json
import time as clock
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from station.audio.files.clock import Clock, parse_shift, parse_start, parse_zone, start_time
from station.audio.files.metadata import read_metadata
from station.audio.files.names import NamePattern
from station.audio.files.reader import AudioFile
from station.errors import StationError
from tests.support.recordings import audiomoth, bext, comment, encode, guano, tone, wamd, wav


def metadata(path):
    with AudioFile(path) as audio:
        return audio.metadata


def start(path, zone=None, **options):
    found = metadata(path) if path.is_absolute() else read_metadata(path.name, {}, {})
    time, note = start_time(path, found, Clock(zone and parse_zone(zone), **options))
    assert time or note
    return time and f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}".rstrip("0").rstrip("."), note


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
        (audiomoth("03:13:00 03/05/2018"), "2018-05-03 03:13:00"),
        (wamd({5: "2025-05-03 22:13:00.500-04:00\0"}), "2025-05-04 02:13:00.5"),
    ],
    ids=range(10),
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
        ("2020_02_20250503_031300.wav", b""),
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
    time, note = start(wav(tmp_path / "20250503_031300" / name), "UTC")
    assert time is None
    assert "--name-pattern" in note


@pytest.mark.parametrize(
    ("name", "chunks"),
    [
        *((f"{year}0101_000512.WAV", b"") for year in (1970, 1980, 2000, 2099, 2106)),
        ("a.wav", audiomoth("21:00:00 31/12/1969")),
    ],
)
def test_a_year_in_which_clocks_start_or_one_far_ahead_gives_no_time(tmp_path, name, chunks):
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


def test_the_awkward_names_give_their_listed_times(data):
    for name, utc, _ in list(csv.reader((data / "formats/awkward/names.csv").read_text().splitlines()))[1:]:
        time, note = start(Path(name), "+02:00")
        assert (time and datetime.fromisoformat(f"{time}Z")) == (datetime.fromisoformat(utc) if utc else None), name
        assert bool(note) == (not utc)


@pytest.mark.parametrize(
    ("name", "local"),
    [
        ("Site2019-11-20200301-213005.wav", "2020-03-01 21:30:05"),
        ("20191105_20200301_213005.wav", "2020-03-01 21:30:05"),
        ("2020-03-01_20200301_213005.wav", "2020-03-01 21:30:05"),
        ("20250612_213005_20250612_223005.wav", "2025-06-12 21:30:05"),
        ("20250612_213005T.WAV", "2025-06-12 21:30:05"),
        ("20250612_213005-0330.wav", "2025-06-13 01:00:05"),
        ("20250612_213005.5-05.wav", "2025-06-13 02:30:05.5"),
        ("2025-06-12 21.30.05 +0545.wav", "2025-06-12 15:45:05"),
        ("20250612_213005+10_pond.wav", "2025-06-12 11:30:05"),
        ("20250612_213005_UTC-3.wav", "2025-06-13 00:30:05"),
        ("20250612_213005_+40.10000-075.20000.wav", "2025-06-12 21:30:05"),
        ("20250612_213005-27.4000+152.9000.wav", "2025-06-12 21:30:05"),
        ("20250612_213005-2230.wav", "2025-06-12 21:30:05"),
        ("20250612_213005_Zoom.wav", "2025-06-12 21:30:05"),
        ("Recording 2025-06-12 at 9.30.05\u202fPM.m4a", "2025-06-12 21:30:05"),
        ("2025-06-12 12.30.05 AM.m4a", "2025-06-12 00:30:05"),
        ("2025-06-12_21h30m05s.wav", "2025-06-12 21:30:05"),
        ("pond_20250612_2130.wav", "2025-06-12 21:30:00"),
        ("202506122130.wav", "2025-06-12 21:30:00"),
        ("20250612T2130-0400.wav", "2025-06-13 01:30:00"),
        ("pond 25.06.2025 21.30.05.wav", "2025-06-25 21:30:05"),
        ("5678.200612101005.wav", "2020-06-12 10:10:05"),
        ("dune_5E0C8A10.wav", "2020-01-01 12:01:20"),
        ("61234567.WAV", "2021-08-23 06:51:19"),
    ],
)
def test_other_recorders_names_give_their_times(name, local):
    assert start(Path(name), "UTC") == (local, None)


@pytest.mark.parametrize(
    ("name", "has_time", "cause"),
    [
        ("61234567.mp3", False, "--name-pattern"),
        ("250612_213005.wav", False, "--name-pattern"),
        ("20250612_0003.wav", False, "may count the files"),
        ("20190101_120000_20250612_213005.wav", False, "several times"),
        ("20250612_213005-01.wav", True, "not as a UTC offset"),
        ("19950612_213005.wav", True, "dated 1995"),
    ],
)
def test_a_name_that_leaves_doubt_gets_a_note(name, has_time, cause):
    time, note = start(Path(name), "UTC")
    assert bool(time) == has_time
    assert cause in note


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("pond 12.06.2025 21.30.05.wav", "%d.%m.%Y %H.%M.%S"),
        ("pond 06.12.2025 21.30.05.wav", "pond %m.%d.%Y %H.%M.%S.wav"),
        ("A7_250612_213005.wav", "%y%m%d_%H%M%S"),
        ("2025-06-12/dune-213005.wav", "%Y-%m-%d/*%H%M%S"),
        ("(12JUN25) 9-30-05pm.wav", "(%d%b%y) %I-%M-%S%p"),
        ("20190101_120000_20250612_213005.wav", "_%Y%m%d_%H%M%S."),
    ],
)
def test_a_pattern_reads_any_name(path, pattern):
    assert start(Path(path), "+02:00", pattern=NamePattern(pattern)) == ("2025-06-12 19:30:05", None)


def test_a_wrong_clock_can_be_shifted_and_a_start_given():
    for name, shift in [
        ("20250612_093005.wav", "+12h"),
        ("20250613_230005.wav", "-1d 1h30min"),
        ("20250612_223035.wav", "-01:00:30"),
        ("20000102_000505.wav", "2000-01-01T00:05=2025-06-11 21:30"),
    ]:
        assert start(Path(name), "UTC", shift=parse_shift(shift)) == ("2025-06-12 21:30:05", None)
    given_start = parse_start("1980-06-12 21:30+02:00")
    assert start(Path("20250612_093005.wav"), start=given_start) == ("1980-06-12 19:30:00", None)


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_shift, "2"), (parse_shift, "1y"), (parse_start, "2025-06-12"), (NamePattern, "%H%M"), (NamePattern, "%Q")],
)
def test_a_clock_option_that_is_unclear_is_refused(parse, text):
    with pytest.raises(StationError, match=f'"{text}"'):
        parse(text)


@pytest.mark.parametrize(
    ("name", "position"),
    [
        ("S20250612T213005.250000-0400_E20250612T213105.250000-0400_+40.10000-075.20000.wav", (40.1, -75.2)),
        ("20250612T213005+1000_Dusk [-27.4000 152.9000].flac", (-27.4, 152.9)),
        ("20250612T213005+1000_Dusk_-27.4000 152.9000_.flac", (-27.4, 152.9)),
        ("20250612T213005+1000_Dusk [00.0000 000.0000].flac", None),
    ],
)
def test_frontier_labs_names_give_positions(name, position):
    assert read_metadata(name, {}, {}).position == position


@pytest.mark.parametrize(
    "place", [{6: "WGS84,27.4,S,75.2,W,12"}, {20: "WGS84, 27.40,S, 75.20,W"}, {6: "WGS84,-27.4,-75.2"}]
)
def test_a_song_meter_gives_position_serial_and_temperatures(tmp_path, place):
    found = metadata(wav(tmp_path / "a.wav", after=wamd({2: "S4A01234\0", 21: "17.25C", 22: "50.0F", **place})))
    assert (found.position, found.serial) == ((-27.4, -75.2), "S4A01234")
    assert (found.inside_temperature_c, found.air_temperature_c) == (17.25, 10)


def test_frontier_labs_and_phones_tags_give_time_and_place(tmp_path):
    tags = {"RecordingStart": "2025-06-12T21:30:05+1000", "SensorLocation": "-27.4000+152.9000", "SensorUid": "00012"}
    path = encode(tmp_path / "a.flac", codec="flac", tags=tags)
    assert (metadata(path).position, metadata(path).serial) == ((-27.4, 152.9), "00012")
    assert start(path) == ("2025-06-12 11:30:05", None)
    path = encode(tmp_path / "a.mp4", tags={"creation_time": "2025-06-12T19:30:05Z", "location": "+37.0100-006.4400/"})
    assert (start(path)[0], metadata(path).position) == ("2025-06-12 19:30:05", (37.01, -6.44))
    assert "Some phones write the end" in start(path)[1]


PARTS = "2025 0612 21 30 05 99 0 9999 - + _ . : T Z UTC PM h [ ] 5E0C8A10 %Y %m %d %H %z * % d = ٣ ² .wav".split(" ")  # noqa: SIM905


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*PARTS, " ", "20250612_213005"]) | st.text(max_size=2), max_size=60).map("".join))
def test_any_name_tag_or_option_gives_a_time_a_note_or_a_clear_error_at_once(text):
    began = clock.process_time()
    chunks = dict.fromkeys([b"wamd", b"ICMT", b"bext"], text.encode()) | {b"guan": f"Timestamp:{text}".encode()}
    for found in read_metadata(text, {}, {}), read_metadata("", chunks, {"location": text, "creation_time": text}):
        assert any(start_time(Path("a.wav"), found, Clock(UTC)))
    for field, parse in {"shift": parse_shift, "start": parse_start, "pattern": NamePattern}.items():
        with suppress(StationError):
            assert any(start_time(Path(text), found, Clock(UTC, **{field: parse(text)})))
    assert clock.process_time() - began < 1
