import io
import time
import zipfile
from contextlib import suppress

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station.errors import StationError
from station.tables import Faults, read_table

COLUMNS = {"site": ["site"], "count": ["count"]}


def rows(path):
    table = read_table(path, COLUMNS, COLUMNS, Faults())
    return table and [(row.text("site"), row.text("count")) for row in table.rows]


def workbook():
    book = openpyxl.Workbook()
    for name, cells in {"2026": [["Río", 1], [None, 2.5]], "2027": [["Dune", 3]], "old": [["Gone", 4]]}.items():
        sheet = book.create_sheet(name)
        for row in ["Site", "Count"], *cells:
            sheet.append(row)
    book["2026"].merge_cells("A2:A3")
    book["old"].sheet_state = "hidden"
    return book


def test_every_visible_sheet_with_the_header_is_read_whatever_the_extension(tmp_path):
    workbook().save(tmp_path / "a.csv")
    assert rows(tmp_path / "a.csv") == [("Río", "1"), ("Río", "2.5"), ("Dune", "3")]
    assert str(read_table(tmp_path / "a.csv", COLUMNS, COLUMNS, Faults()).rows[2]).endswith('sheet "2027", row 2')


def test_a_libreoffice_workbook_is_read(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    number = '<table:table-cell office:value-type="float" office:value="2.5"/>'
    body = "".join(
        f"<table:table-row>{row}</table:table-row>" for row in (cell("site") + cell("count"), cell("Río") + number)
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<office:spreadsheet><table:table table:name="a">{body}</table:table></office:spreadsheet>'
        )
    assert rows(tmp_path / "a.ods") == [("Río", "2.5")]


def test_a_stray_cell_far_away_is_refused_before_memory_is_taken(tmp_path):
    book = workbook()
    book["2027"]["XFD1000000"] = "oops"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(StationError, match="Delete its stray cells"):
        rows(tmp_path / "a.xlsx")


@pytest.fixture(scope="module")
def parts():
    workbook().save(content := io.BytesIO())
    with zipfile.ZipFile(content) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "theme" not in name}


@settings(max_examples=100)
@given(st.integers(0, 20), st.integers(0, 2000), st.binary(max_size=3) | st.just(b"99999"), st.integers(0, 40))
def test_a_scrambled_workbook_is_read_or_refused_at_once(parts, tmp_path_factory, choice, place, junk, cut):
    path = tmp_path_factory.getbasetemp() / "scrambled.xlsx"
    with zipfile.ZipFile(path, "w") as archive:
        for index, (name, body) in enumerate(parts.items()):
            at = place % len(body)
            archive.writestr(name, body[:at] + junk + body[at + 1 :] if index == choice % len(parts) else body)
    path.write_bytes(path.read_bytes()[: -100 if cut == 40 else None])
    began = time.process_time()
    with suppress(StationError):
        assert len(rows(path) or []) <= 5
    assert time.process_time() - began < 2
