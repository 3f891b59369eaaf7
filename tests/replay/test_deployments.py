from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station.audio.files.metadata import read_metadata
from station.errors import StationError
from station.link.journal.reader import read_journal
from station.replay.deployments import read_deployments
from station.replay.settings import Settings, context_of
from tests.support.recordings import audiomoth, wav
from tests.support.tables import SAVED_AS, saved

SHEET = """Folder,Serial,Site,Latitude,Longitude,Time zone,First day,Last day,Clock shift
,24E144085F256163,Doñana,37.012,-6.44,Europe/Madrid,2025-04-01,2025-05-03,
,24E144085F256163,Dune slack,36.9,-6.4,Europe/Madrid,2025-05-03,2025-05-20,
cards,,Anywhere,,,UTC,,,
cards/north,0042,North pond,40.5,-3.75,-3.5,,,+1h
"""


def placed(sheet, path, comment=None):
    metadata = read_metadata(Path(path).name, {b"ICMT": audiomoth(comment)[20:]} if comment else {}, {})
    context, notes = context_of(Path(path), metadata, Settings(None, "", (), deployments=read_deployments(sheet)))
    return context.site and context.site.capitalize(), context.position, context.time(0), " ".join(notes)


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_recording_gets_its_rows_site_position_and_clock_however_the_sheet_was_saved(tmp_path, way):
    sheet = saved(tmp_path / "sites.csv", SHEET, way)
    north = "North pond", (40.5, -3.75), "2025-05-04T02:00:00.000Z", ""
    assert placed(sheet, "/media/Cards/North/Data/20250503_213000.wav") == north
    assert placed(sheet, "/cards/south/20250503_213000.wav") == ("Anywhere", None, "2025-05-03T21:30:00.000Z", "")
    assert placed(sheet, "/cards/a.wav", "21:00:00 02/05/2025 (UTC)")[:2] == ("Doñana", (37.012, -6.44))


@pytest.mark.parametrize(
    ("utc", "site", "note"),
    [
        ("21:00:00 31/03/2025", None, "outside its recorder's days"),
        ("22:30:00 31/03/2025", "Doñana", ""),
        ("03:00:00 03/05/2025", "Doñana", ""),
        ("20:00:00 03/05/2025", "Dune slack", ""),
        ("01:00:00 04/05/2025", "Dune slack", ""),
        ("01:00:00 21/05/2025", "Dune slack", ""),
        ("20:00:00 21/05/2025", None, "outside its recorder's days"),
        ("00:00:00 01/01/1970", None, "fits several rows"),
    ],
)
def test_a_recorder_that_was_moved_gives_each_night_to_its_site(tmp_path, utc, site, note):
    found = placed(saved(tmp_path / "sites.csv", SHEET, "plain"), "/a.wav", f"{utc} (UTC)")
    assert found[0] == site
    assert note in found[3] if note else not found[3]


@pytest.mark.parametrize(
    "cells",
    [
        "37.5 N;6.25 W;2;25/04/2025;03/05/2025",
        "37°30'0\"N;6° 15' W;02:00:00;4/25/25;5/3/2025 11:00 PM",
        "+37,5;\N{MINUS SIGN}6,25;utc+2;25 Apr 2025;May 3, 2025",
        "N37.5;W6.25;'+02:00;45772;2025-05-03 00:00:00",
    ],
)
def test_positions_zones_and_days_are_read_as_people_type_them(tmp_path, cells):
    (tmp_path / "a.csv").write_text(f"folder;lat;lon;zone;from;to\nE:\\card\\;{cells}\n")
    (row,) = read_deployments(tmp_path / "a.csv")
    assert (row.folder, row.position, str(row.zone)) == (("card",), (37.5, -6.25), "UTC+02:00")
    assert f"{row.first:%F} {row.last:%F}" == "2025-04-25 2025-05-03"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2025-04-01", "01/04/2025", 'line 2: "01/04/2025" does not show which is the day'),
        ("2025-04-01", "2025-06-01", "last day is before its first"),
        ("37.012", "4100000", "is no position"),
        (",-6.44", ",", "is no position"),
        ("0042", "2.41E+15", "was rounded"),
        ("UTC", "Madrid", 'line 4: the zone "Madrid"'),
        ("cards,,", ",,", "neither a folder nor a serial"),
        ("Folder,Serial", "a,b", "needs a header with folder or serial"),
    ],
)
def test_a_sheet_that_could_be_misread_is_refused_with_the_cause(tmp_path, old, new, cause):
    with pytest.raises(StationError, match=cause):
        read_deployments(saved(tmp_path / "a.csv", SHEET.replace(old, new), "plain"))


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(60, len(SHEET)), st.text("0129-+.,:/ =NWdh\"'e٣", max_size=9)), max_size=4))
def test_a_scrambled_sheet_is_read_or_refused(tmp_path_factory, edits):
    text, sheet = SHEET, tmp_path_factory.getbasetemp() / "scrambled.csv"
    for place, junk in edits:
        text = text[:place] + junk + text[place + 1 :]
    sheet.write_text(text)
    with suppress(StationError):
        _, _, time, note = placed(sheet, "/cards/north/20250503_213000.wav")
        assert time or note


def test_the_site_reaches_the_results_and_the_centre_and_an_unlisted_file_is_noted(replay):
    sheet = saved(Path("sites.csv"), SHEET, "workbook")
    wav(Path("moth.wav"), before=audiomoth())
    run = replay(wav(Path("a.wav")), "moth.wav", "--deployments", sheet, "--format", "csv", "--state-dir", "state")
    assert "a.wav: no row of --deployments" in run.log
    assert ",2025-05-03T05:13:00.000+02:00,2025-05-02,Doñana," in run.out
    deployment = [record for record in read_journal(Path("state")) if record["type"] == "deployment"][-1]
    assert [deployment[name] for name in ("site", "timezone", "latitude")] == ["Doñana", "Europe/Madrid", 37.012]
