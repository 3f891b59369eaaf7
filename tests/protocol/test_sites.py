import pytest

from station.protocol.sites import Sites, metres_between


def test_distances_are_right_also_across_the_date_line():
    assert metres_between((0, 0), (1, 0)) == pytest.approx(111_195, abs=1)
    assert metres_between((60, 179.999), (60, -179.999)) == pytest.approx(111.2, abs=0.1)


def test_a_site_is_kept_within_200_m_of_its_first_position_and_cannot_creep():
    sites = Sites()
    names = [sites.locate("pond", latitude, -6.4).name for latitude in (37.0, 37.0015, 37.003, 37.0, 38.0)]
    assert names == ["pond", "pond", "pond (2)", "pond", "pond (3)"]


def test_a_site_takes_a_position_that_it_lacked():
    sites = Sites()
    assert sites.locate("pond", None, None) is sites.locate("pond", 37.0, -6.4) is sites.locate("pond", None, None)
    assert sites.locate("pond", 38.0, -6.4).name == "pond (2)"


def test_no_two_sites_have_one_name():
    sites = Sites()
    names = [sites.locate(*given).name for given in [("pond (2)", 1, 1), ("pond", 2, 2), ("pond", 3, 3)]]
    assert names == ["pond (2)", "pond", "pond (3)"]
