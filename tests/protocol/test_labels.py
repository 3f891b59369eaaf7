import pytest

from station.protocol.labels import COMMON_NAMES, display_name, matching_labels

TOAD, RELEASE = "Epidalea calamita", "Epidalea calamita: release"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("epidalea_CALAMITA ", [TOAD, RELEASE]),
        ("natterjack", [TOAD, RELEASE]),
        ("Natterjack toad (Epidalea calamita)", [TOAD, RELEASE]),
        ("natterjack toad:Release", [RELEASE]),
        ("Mediterranean treefrog", ["Hyla meridionalis"]),
        ("sapo común", ["Sapo Común"]),
        ("toad", []),
        ("", []),
    ],
)
def test_a_species_is_found_by_any_of_its_names(name, expected):
    assert matching_labels(name, [TOAD, RELEASE, "Hyla meridionalis", "Sapo Común"]) == expected


def test_no_name_means_two_species():
    for species, names in COMMON_NAMES.items():
        assert all(matching_labels(name, COMMON_NAMES) == [species] for name in names)


def test_a_label_without_a_common_name_is_shown_alone():
    assert (display_name(RELEASE), display_name("Boana faber")) == (f"Natterjack toad ({RELEASE})", "Boana faber")
