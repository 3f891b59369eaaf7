from pathlib import Path

import pytest

from station.survey.sites import SiteNames


def names(tmp_path, *files, serial=None):
    """The first part of each file's path is the folder that the user gave."""
    paths = [tmp_path / file for file in files]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    sites = SiteNames([tmp_path / Path(file).parts[0] for file in files], paths)
    return [sites.name(path, serial) for path in paths]


@pytest.mark.parametrize(
    "file",
    [
        "pond/a.wav",
        "card/pond/a.wav",
        "Doñana survey/pond/20270402/a.wav",
        "pond/Data/a.wav",
        "pond/April/card 2/a.wav",
        "2027-05-01/pond/a.wav",
        "pond 2027-05-01/a.wav",
        "pond_april2027/a.wav",
        "pond/visit_3/a.wav",
    ],
)
def test_a_site_is_named_for_its_folder_whenever_its_card_was_fetched(tmp_path, file):
    assert names(tmp_path, file, serial="24E1") == ["pond"]


def test_numbered_ponds_and_namesakes_in_two_areas_stay_apart(tmp_path):
    files = ["all/north/pond/a.wav", "all/south/pond/a.wav", "all/pond 1/a.wav", "all/pond 2/a.wav", "all/17/a.wav"]
    assert names(tmp_path, *files) == ["north/pond", "south/pond", "pond 1", "pond 2", "17"]
    assert names(tmp_path, "all/april/pond/a.wav", "all/may/pond/a.wav") == ["pond", "pond"]


def test_a_card_with_no_place_name_goes_by_its_recorder(tmp_path):
    assert names(tmp_path, "NO NAME/20270402/a.wav", serial="24E1") == ["24E1"]
    assert names(tmp_path, "card/Data/MARSH-2_20270402_210000.wav") == ["MARSH-2"]
    assert names(tmp_path, "card1/20270402_210000.wav", "card2/20270402_210000.wav") == ["card1", "card2"]
