import shutil

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from station.centre.service import WebSettings, running_centre
from station.link.sender import Link
from station.link.settings import BrokerSettings, LinkSettings
from station.protocol.records import from_fields
from tests.support.centre import NATTERJACK, chromium, fill_with_a_fleet, opened_ingestor, resize
from tests.support.mosquitto import until
from tests.support.records import call, clip

PAGES = ["", "calls", "season", "exports", "api"]
MARSH = "stations/simulated-marsh?label=Epidalea+calamita"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def full(blank, tmp_path_factory):
    database = str(shutil.copy(blank, tmp_path_factory.mktemp("full")))
    with opened_ingestor(database) as (ingestor, engine):
        fill_with_a_fleet(ingestor, engine)
    with running_centre(database, BrokerSettings(), WebSettings()) as centre:
        yield centre


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())", selector
    )


def check_page(browser, centre, page):
    browser.get(centre.address + page)
    for width in 1280, 360:
        resize(browser, width)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width, page
    assets = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert assets and all(asset.startswith(centre.address) for asset in assets)
    assert browser.get_log("browser") == []
    assert "None" not in texts(browser, "main")[0]


def test_full_pages_fit_a_desk_and_a_phone_with_local_assets_and_no_errors(browser, full):
    for page in [*PAGES, MARSH, "stations/simulated-weir"]:
        check_page(browser, full, page)
    assert texts(browser, ".need") == ["clipping", "disk full"]
    assert "lost: the station no longer has them" in texts(browser, ".tag")


def test_the_map_tells_not_listening_from_hearing_nothing_and_marks_a_new_model(browser, full):
    browser.get(full.address + MARSH)
    cells = texts(browser, "#map rect[class^=level]")
    assert len(cells) == 1430 and not any(cell.startswith("Night of 2 Apr") for cell in cells)
    assert all(": 0 of 360" in cell for cell in texts(browser, "#map .level0")) and texts(browser, "#map .level0")
    assert len(texts(browser, "#map .change")) == 1
    assert "Model simulated-2 from 5 Jun" in texts(browser, "main")[0]


def test_rejecting_the_first_night_moves_it_on_every_page_until_undone(browser, full):
    def first_night():
        return texts(browser, ".facts dd")[0]

    resize(browser, 1280)
    browser.get(full.address + "stations/simulated-dunes?label=Epidalea+calamita")
    before = first_night()
    browser.find_element(By.CSS_SELECTOR, "tr:has(.calling) [data-review=rejected]").click()
    until(lambda: first_night() != before)
    after = first_night()

    browser.get(full.address + "season?label=Alytes+obstetricans&station=simulated-dunes")
    Select(browser.find_element(By.NAME, "label")).select_by_visible_text(NATTERJACK)
    until(lambda: texts(browser, "#seasons .tag") == ["1 rejected"])
    assert texts(browser, "[data-name=first]")[1] == after
    assert texts(browser, "#temperature h3") == ["2025", "2026"]

    browser.get(full.address + "stations/simulated-dunes?label=Epidalea+calamita")
    browser.find_element(By.CSS_SELECTOR, "[data-review='']").click()
    until(lambda: first_night() == before)


def test_an_empty_centre_explains_itself_then_shows_a_call_as_text_without_a_reload(browser, sqlite, tmp_path):
    label = '<img src=x onerror="document.title=1">' + "long" * 30
    with running_centre(sqlite, BrokerSettings(), WebSettings()) as centre:
        for page in PAGES:
            check_page(browser, centre, page)
            assert page in ("exports", "api") or texts(browser, ".empty")
        browser.get(centre.address + "calls")
        assert centre.subscribed.wait(30)
        with Link(LinkSettings(broker=centre.broker, station_id="pond", state_dir=tmp_path / "state")) as link:
            link.send(from_fields(clip(0, labels=[label], scores={label: 1.0})))
            link.send(from_fields(call(0, label=label)))
            until(lambda: texts(browser, "td i") == [label])
        for page in "calls", "season", "stations/pond":
            check_page(browser, centre, page)
            assert label in texts(browser, "main")[0] and not texts(browser, "main img")
        browser.get("about:blank")
