from datetime import date

import httpx
import pytest
from fastapi.testclient import TestClient
from jinja2 import DictLoader
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from station.centre.analysis.findings import read_activity, read_overview, read_seasons
from station.centre.database.connection import open_database
from station.centre.review.sample import read_precision
from station.centre.web.app import make_app
from station.centre.web.rendering import environment, stylesheet
from tests.support.browser import DESKTOP, PHONE
from tests.support.centre import MIDWIFE, NATTERJACK, messages, notice, one_pass, opened_ingestor
from tests.support.mosquitto import until
from tests.support.records import call, clip, deployment
from tests.support.simulated_sites import COMMON_TOAD, LONG_ID, Site, nights

PAGES = ["", "review", "season", "precision", "calls", "stations", "exports", "api"]
MARSH = "site?site=simulated-marsh&species=Epidalea+calamita"
WINTER = f"site?site={LONG_ID}&species=Epidalea+calamita"
SMALL_CONTROLS = """return [...document.querySelectorAll('header nav a, button, select, input, .button')]
    .filter(e => e.offsetHeight && Math.min(e.offsetHeight, e.offsetWidth) < 44).map(e => e.outerHTML)"""


def check_page(browser, address, axe_at=DESKTOP):
    browser.open(address)
    for size in DESKTOP, PHONE:
        browser.resize(*size)
        assert browser.script("return document.documentElement.scrollWidth") <= size[0], address
        assert size != axe_at or browser.serious_barriers() == [], address
    assert browser.script(SMALL_CONTROLS) == [], address
    assets = browser.script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert assets and all(asset.startswith(browser.script("return location.origin")) for asset in assets)
    assert browser.errors() == []
    assert not {"None", "nan", "Undefined"} & set(browser.text().replace("None chosen", "").split()), address


def test_full_pages_fit_a_desk_and_a_phone_and_have_no_serious_barrier(browser, serve, full, live):
    more = [WINTER, "site?site=simulated-weir", "stations/simulated-weir", f"stations/{LONG_ID}"]
    more += ["night?site=simulated-marsh&species=Epidalea+calamita&night=2026-03-18", "season?page=7"]
    with serve(full, live) as address:
        for number, page in enumerate([*PAGES, *more]):
            check_page(browser, address + page, [DESKTOP, PHONE][number % 2])


def test_empty_pages_explain_themselves(browser, serve, sqlite, live):
    with serve(sqlite, live) as address:
        for number, page in enumerate(PAGES[:-1]):
            check_page(browser, address + page, [PHONE, DESKTOP][number % 2])
            assert browser.texts(".empty, .ending, .notice"), page


def test_a_survey_speaks_of_no_fleet(full, sqlite):
    for database in full, sqlite:
        client = TestClient(make_app(open_database(database)), "http://127.0.0.1")
        for page in "", "review", "season", "precision", "exports", *([MARSH] if database == full else []):
            shown = client.get(f"/{page}").raise_for_status().text
            assert not [word for word in ("/stations", "/calls", "broker", "visit", "data-live") if word in shown], page
        assert client.get("/stations").status_code == client.get("/api/stations").status_code == 404


def test_the_charts_need_no_server(full):
    report = """{% import "charts.html" as charts %}{{ charts.hatching() }}{{ charts.species_cards(overview) }}
        {{ charts.heard_table(overview.sites) }}{{ charts.season_table(seasons) }}{{ charts.night_map(activity) }}
        {{ charts.temperature(seasons.temperature) }}{{ charts.precision(precision[0]) }}"""
    with open_database(full).connect() as connection:
        page = (
            environment(DictLoader({"report": report}))
            .get_template("report")
            .render(
                overview=read_overview(connection),
                seasons=read_seasons(connection),
                activity=read_activity(connection, "simulated-cape"),
                precision=read_precision(connection),
            )
        )
    assert "Natterjack toad" in page and "href" not in page and "src=" not in page and "url(" not in stylesheet()


def test_each_site_has_its_own_year_on_the_page_and_in_the_api(browser, serve, full):
    with serve(full) as address:
        browser.open(f"{address}season?species={NATTERJACK}")
        assert browser.texts(".year") == ["2025/26", "2025", "2026", "2025/26", "2026"]
        calling = browser.texts("[data-name=calling]")
        assert (calling[0], calling[3]) == ("15 Oct or earlier to 10 Feb or later", "31 Dec to 2 Jan")
        seasons = httpx.get(f"{address}api/seasons", params={"species": NATTERJACK}).json()["stations"]
        assert [(one["first"], one["last"]) for one in seasons["simulated-cape"]] == [("2025-10-15", "2026-02-10")]
        assert [one["name"] for theirs in seasons.values() for one in theirs] == browser.texts(".year")

        browser.open(address + WINTER)
        assert browser.text(".who [aria-current] small") == "3 nights calling"
        assert browser.texts("#dates dd") == ["none", "31 Dec to 2 Jan", "31 Dec to 2 Jan", "31 Dec", "3 of 7"]


def test_what_a_replay_found_shows_at_a_glance_and_opens_its_calls(browser, serve, sqlite):
    undated = [record | {"time": None} for record in one_pass("0000bbbb", 1, [clip(60), call(63)])]
    toad = clip(0, labels=[COMMON_TOAD]) | {"calls": {COMMON_TOAD: 1}}
    toad["scores"] |= {MIDWIFE: 0.01, COMMON_TOAD: 0.9}
    with opened_ingestor(sqlite) as (ingestor, _):
        ingestor.add(messages([*undated, *one_pass("0000cccc", 1, [toad], "def:1")]))
    with serve(sqlite) as address:
        browser.open(address)
        assert sorted(browser.texts(".who .possible small")) == ["1 night possible", "5 calls, undated"]
        assert browser.texts(".who .quiet small") == ["not detected"] * 4
        browser.find("td[data-name='Midwife toad'] a").click()
        assert until(lambda: browser.text(".who [aria-current] small")) == "5 calls, undated"
        browser.find("#undated a").click()
        assert until(lambda: browser.texts("#calls tbody td"))[:5:4] == ["0.97", "pond/a.wav at 1:03.0"]


def test_the_map_fits_what_was_listened_to_and_opens_calls_by_key_or_thumb(browser, serve, full):
    with serve(full) as address:
        browser.open(address + WINTER)
        cells, (whole,) = (browser.each(one, "e.getBoundingClientRect()") for one in (".map a rect", ".map .scroll"))
        assert len(cells) == 7 * (1 + 4) and cells[-1]["right"] - cells[0]["left"] > 0.99 * whole["width"]
        browser.script("document.querySelector('.map [tabindex=\"0\"]').focus()")
        browser.press(Keys.RIGHT, Keys.DOWN, Keys.DOWN)
        assert browser.text("#cell") == "Night of 1 Jan, 22:00: 310 of 360 clips"
        browser.press(Keys.UP, Keys.ENTER)
        until(lambda: browser.text("h1") == "Night of 1 Jan 2026")
        assert "530 of 1,440 clips were positive" in browser.text("#verdict")
        assert browser.texts("#with-sound tbody th") == ["21:12:00"] and "21:00" in browser.text(
            ".hours [aria-current]"
        )

        browser.resize(*PHONE)
        browser.open(address + MARSH)
        (first,) = browser.each(".map [tabindex='0'] rect", "e.getBoundingClientRect()")
        assert first["width"] >= 24 and 44 < first["left"] < 200
        assert browser.find(".map .count").value_of_css_property("display") != "none"
        titles = browser.texts(".map title")
        assert not [title for title in titles if title.startswith("Night of 5 Apr")]
        assert all(" 0 of 360" in title for title in browser.texts(".map a:has(.level0) title"))
        assert "Model simulated-2 from 6 May" in browser.text()


@pytest.fixture
def pond(sqlite):
    site = Site("pond")
    for night in nights(date(2026, 4, 1), 4):
        site.listen(night, {NATTERJACK: [60], MIDWIFE: [2]})
    with opened_ingestor(sqlite) as (ingestor, _):
        site.store(ingestor)
        Site("weir").listen(date(2026, 4, 1)).store(ingestor)
    return sqlite


def test_a_review_of_a_night_tells_all_that_it_changed_and_survives_double_clicks(browser, serve, pond):
    def verdicts():
        return browser.texts(".nights .tag")

    def double_click(button, expected):
        browser.double_click(f"#night-2026-04-01 [data-review='{button}']")
        until(lambda: verdicts() == expected)

    with serve(pond) as address:
        browser.open(f"{address}site?site=pond&species={NATTERJACK}")
        double_click("rejected", ["rejected", *["possible"] * 3])
        assert "3 nights (2 Apr 2026, 3 Apr 2026, 4 Apr 2026) went from calling to possible" in browser.text("#toast")
        assert len(browser.texts(".map .mistaken")) == 1 and len(browser.texts(".map .level0")) == 12
        double_click("confirmed", ["confirmed", *["calling"] * 3])
        double_click("", ["calling"] * 4)
        assert "You took back the review of 1 Apr" in browser.text("#toast")

        browser.script("document.querySelector('#night-2026-04-02 [data-review=confirmed]').focus()")
        browser.press(Keys.DOWN, Keys.ENTER)
        until(lambda: verdicts() == ["calling", "calling", "confirmed", "calling"])
        assert browser.each(":focus", "e.closest('tr').id + ' ' + e.textContent") == ["night-2026-04-03 Confirm"]
        assert browser.serious_barriers() == []
        browser.find("#night-2026-04-03 th a").click()
        assert until(lambda: browser.texts("#with-sound tbody tr")) and not browser.texts("#with-sound .tag")


def test_a_filter_keeps_the_focus_and_agrees_with_the_page_after_back(browser, serve, pond):
    def shown():
        return browser.each("[name=species], [name=site]", "e.value"), browser.text("#seasons h2 i"), sites()

    def sites():
        return browser.texts("#seasons th a")

    with serve(pond) as address:
        browser.open(address + "season")
        browser.script("window.loadedOnce = true; document.querySelector('[name=species]').focus()")
        browser.press(Keys.UP)
        until(lambda: shown() == ([COMMON_TOAD, ""], COMMON_TOAD, ["pond", "weir"]))
        assert browser.script("return [window.loadedOnce, document.activeElement.name]") == [True, "species"]
        Select(browser.find("[name=site]")).select_by_value("weir")
        until(lambda: sites() == ["weir"])
        browser.find("#seasons th a").click()
        until(lambda: browser.text("h1") == "weir")
        for expected in ([COMMON_TOAD, "weir"], ["weir"]), ([COMMON_TOAD, ""], ["pond", "weir"]):
            browser.driver.back()
            until(lambda expected=expected: shown()[::2] == expected)
        browser.driver.back()
        until(lambda: shown() == ([NATTERJACK, ""], NATTERJACK, ["pond", "weir"]))

        browser.open(address + "season?page=7")
        browser.find(".pages a").click()
        until(lambda: sites() == ["pond", "weir"])


def test_stations_in_trouble_come_first_and_their_pages_add_up(browser, serve, full, live):
    with opened_ingestor(full) as (ingestor, _):
        ingestor.add([notice("status", "twin", status="online", journal=journal * 8) for journal in "aba"])
    with serve(full, live) as address:
        browser.open(address + "stations")
        assert browser.texts("#stations th a")[:3] == [LONG_ID, "twin", "simulated-weir"]
        assert browser.text("#count") == "4 of 5 online, 2 to visit."
        assert browser.texts("#strangers th") == ["a-thermostat"]
        assert "Two machines are using this id" in browser.text("#station-twin")
        assert browser.text("#station-simulated-weir [data-name=lost]") == "506"
        browser.open(address + "stations/simulated-weir")
        assert "506 lost" in browser.text("#state") and "Also lost: 500 records" in browser.text("#gaps")
        assert browser.texts("#gaps td")[0] == "6 records" and "cannot be right: 2." in browser.text("#untimed")
        assert all(part in browser.text("#runs") for part in ("update 3", "not signed", "21:00-01:00", "simulated-1"))
        assert " UTC" in browser.text("#health .note")


def test_exports_warn_before_the_download_and_the_api_page_tells_what_is_required(browser, serve, full):
    with serve(full) as address:
        browser.open(address + "exports")
        assert len(browser.texts("#archive .notice")) == 2 and "have no coordinates" in browser.text("#archive")
        browser.find("[name=creator]").send_keys("Pond Trust")
        Select(browser.find("[name=licence]")).select_by_value("CC0")
        until(lambda: len(browser.texts("#archive .notice")) == 1)
        Select(browser.find("select[name=site]")).select_by_value("simulated-weir")
        until(lambda: "The archive is empty" in browser.text("#archive"))
        (sent,) = browser.each("#archive form", "Object.fromEntries(new FormData(e))")
        assert sent | {"site": "simulated-weir", "creator": "Pond Trust", "licence": "CC0"} == sent
        with httpx.Client() as client:
            names = [client.get(one).headers["Content-Disposition"] for one in browser.each("[download]", "e.href")]
        assert len(set(names)) == 7 and all('"simulated-weir-' in name for name in names)

        browser.open(address + "api")

        assert "site required species year" in browser.text()
        assert "A JSON body with: verdict required confirmed, rejected, unsure" in browser.text()


def test_a_station_s_words_stay_text(browser, serve, sqlite, live):
    label, site = '<img src=x onerror="document.title=1">' + "long" * 10, "../<b>Río</b> & #1?"
    with opened_ingestor(sqlite) as (ingestor, _):
        pond = Site("pond", labels=[label]).listen(date(2026, 4, 2), {label: [9]})
        pond.records[0]["site"] = site
        pond.store(ingestor, problems=[label], model=label)
    with serve(sqlite, live) as address:
        browser.resize(*PHONE)
        browser.open(address + "stations/pond")
        for link in "#heard td a", ".nights th a", "#with-sound .button", "[href='/season']", "[href='/calls']":
            heading = browser.text("h1")
            browser.find(link).click()
            until(lambda heading=heading: browser.text("h1") != heading and label in browser.text())
            assert not browser.texts("main img[src=x]") and "Río" not in browser.texts("b")
            assert browser.script("return document.documentElement.scrollWidth") <= PHONE[0], link


def test_clips_that_name_ever_other_labels_make_a_page_of_bounded_size(sqlite, live):
    labels = [f"Species {number}" for number in range(300)]
    clips = [
        clip(10 * n, calls=0, scores={labels[(n + step * (n // 300 + 1)) % 300]: 0.1 for step in range(3)})
        for n in range(900)
    ]
    with opened_ingestor(sqlite) as (ingestor, engine):
        ingestor.add(messages([deployment(), *clips]))
        client = TestClient(make_app(engine, live), "http://127.0.0.1")
        for page in "/", "/stations/pond", "/site?site=pond":
            assert len(client.get(page).raise_for_status().text) < 150_000
