import pytest

from station.spreadsheet import as_text


@pytest.mark.parametrize("value", ["=1+1", "+34", "-pond", "@SUM(A1)", "\t=1", "\r=1", "  =1"])
def test_what_a_spreadsheet_would_run_stays_text(value):
    assert as_text(value) == f"'{value}"


@pytest.mark.parametrize("value", ["", "Bufo bufo", "pond-1=a.wav", "2027-04-02T21:30:03.210Z"])
def test_other_text_is_left_alone(value):
    assert as_text(value) == value
