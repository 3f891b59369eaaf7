import csv
import getpass
from datetime import date

import httpx
import pytest
from selenium.webdriver.common.keys import Keys

from station.centre.database.connection import open_database
from station.centre.export.formats import write_tables
from station.centre.export.from_database import database_source
from tests.support.browser import PHONE
from tests.support.centre import MIDWIFE, NATTERJACK, opened_ingestor
from tests.support.mosquitto import until
from tests.support.simulated_sites import Site, nights


@pytest.fixture
def survey(sqlite):
    """Natterjacks: possible on 1 April, calling from the 2nd to the 5th. Midwife toads: possible on the 3rd."""
    site = Site("marsh").listen(date(2026, 4, 1), {NATTERJACK: [1]}, score=0.7)
    for night in nights(date(2026, 4, 2), 4):
        site.listen(night, {NATTERJACK: [80, 120]}, calls=2)
    site.listen(date(2026, 4, 3), {MIDWIFE: [1]}, hours=[26], score=0.8)
    with opened_ingestor(sqlite) as (ingestor, _):
        site.store(ingestor)
    return sqlite


def asked(browser):
    return "".join(browser.each("#stage .card", "e.dataset.name"))


def plays(browser):
    """Whether the sound runs, from just before the call."""
    return browser.script("const a = document.querySelector('audio'); return !a.paused && a.currentTime > 1.41")


def start_listening(browser, address):
    browser.open(address)
    browser.find("#queue a").click()
    until(lambda: plays(browser))


def answer(browser, *keys):
    """Gives what the page then says of it."""
    before = len(browser.texts("#log li"))
    browser.press(*keys)
    until(lambda: len(browser.texts("#log li")) > before and browser.texts("#log li:first-child p"))
    return browser.text("#log li:first-child")


def reviews(address):
    calls = (httpx.get(f"{address}api/excerpts/{number}").json() for number in range(1, 11))
    return [call["review"] for call in calls if call["review"]]


def test_a_survey_is_settled_by_keyboard_and_its_tables_follow(browser, serve, survey, tmp_path):
    def history():
        with (tmp_path / "history.csv").open(encoding="utf-8-sig") as file:
            return {row[1]: row[2:] for row in csv.reader(file)}

    with serve(survey, after_review=lambda: write_tables(database_source(open_database(survey)), tmp_path)) as address:
        start_listening(browser, address)
        assert asked(browser) == "Natterjack toad, marsh, 2 Apr"
        assert "Nobody has confirmed this species" in browser.text(".why")
        assert browser.each("#stage .asked img", "e.naturalWidth") == [1200]
        assert browser.each(".asked rect", "Math.round(e.x.baseVal.valueInSpecifiedUnits)") == [33]
        assert browser.find("#reviewer").get_attribute("value") == getpass.getuser()
        browser.find("#reviewer").clear()
        browser.find("#reviewer").send_keys("Yun", Keys.ENTER)  # None of these letters is an answer.

        assert "the night of 2 Apr 2026 went from calling to confirmed" in answer(browser, "y")
        assert asked(browser) == "Midwife toad, marsh, 3 Apr"
        until(lambda: plays(browser))
        assert "3 Apr 2026 went from possible to rejected" in answer(browser, "n")
        assert "3 Apr 2026 went from rejected to possible" in answer(browser, "z")
        assert asked(browser) == "Midwife toad, marsh, 3 Apr"
        assert "Common toad: the night of 3 Apr 2026 went from quiet to confirmed" in answer(browser, "a", "2")

        until(lambda: browser.texts("#stage .reference"))
        browser.press("c")
        assert browser.find(".reference").is_displayed() and "confirmed by Yun" in browser.text("figcaption")
        browser.press("y")  # An answer is never about the reference: this goes back to the call.
        assert browser.find(".asked").is_displayed() and len(browser.texts("#log li")) == 4
        for _ in range(2):
            answer(browser, "y")
        until(lambda: "Nothing left to hear can change the answer" in browser.text("#stage"))
        until(lambda: (tmp_path / "history.csv").exists() and history()[NATTERJACK] == ["1"] * 5)
        assert history()["Bufo bufo"] == ["0", "0", "1", "0", "0"]
        assert [review["reviewer"] for review in reviews(address)] == ["Yun"] * 4

        browser.find("#stage a[href*=more]").click()
        until(lambda: plays(browser))
        assert "Unsure: Natterjack toad" in answer(browser, "u")
        assert browser.errors() == []


def test_the_next_excerpt_shows_and_plays_with_no_answer_from_the_server(browser, serve, survey):
    with serve(survey) as address:
        start_listening(browser, address)
        first = asked(browser)
        until(
            lambda: browser.script("return performance.getEntriesByName(arguments[0]).length", f"{address}api/status")
        )
        browser.script("window.fetch = () => new Promise((_, fail) => window.giveUp ??= fail)")
        browser.press("y")
        assert asked(browser) not in ("", first)
        assert browser.each("#stage .asked img", "e.naturalWidth") == [1200]
        until(lambda: plays(browser))

        browser.script("window.fetch = () => Promise.reject(); giveUp()")
        until(lambda: "Not saved, so you will be asked again" in browser.text("#log"))
        browser.press("u")
        assert asked(browser) == first and reviews(address) == []
        until(lambda: len(browser.texts("#log .failed")) == 2)


def test_on_a_phone_without_vorbis_a_tap_starts_the_sound_and_a_double_tap_answers_once(browser, serve, survey):
    older_safari = """
        HTMLMediaElement.prototype.canPlayType = () => "";
        const play = HTMLMediaElement.prototype.play;
        HTMLMediaElement.prototype.play = () => Promise.reject(new DOMException("", "NotAllowedError"));
        addEventListener("pointerdown", () => HTMLMediaElement.prototype.play = play);
    """
    added = browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": older_safari})
    with serve(survey) as address:
        browser.resize(*PHONE)
        browser.open(address + "review")
        browser.driver.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", added)
        until(lambda: browser.texts("[data-sound=blocked]"))
        browser.press("y")
        assert browser.texts("#log li") == []
        browser.find(".picture").click()
        until(lambda: browser.script("return document.querySelector('audio').currentTime > 1.9"))
        fetched = browser.script("return performance.getEntriesByType('resource').map(one => one.name).join()")
        assert "sound.wav" in fetched and "sound.ogg" not in fetched

        boxes = browser.each(".answers button", "e.getBoundingClientRect()")
        assert all(box["height"] >= 44 and box["width"] >= 90 and box["bottom"] <= PHONE[1] for box in boxes)
        browser.double_click("[data-action=yes]", as_taps=True)
        until(lambda: browser.texts("#log p"))
        assert len(browser.texts("#log li")) == len(reviews(address)) == 1
        assert browser.each(".answers button", "e.getBoundingClientRect().height") == [box["height"] for box in boxes]
        browser.press("a")
        assert browser.serious_barriers() == []
        browser.find("dialog input").send_keys("wood frog", Keys.ENTER)
        until(lambda: "Wood frog: the night of 3 Apr 2026" in browser.text("#log"))
