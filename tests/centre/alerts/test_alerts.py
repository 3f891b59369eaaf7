"""What is told, and when. Time is simulated, and alerts are read where they wait to be sent."""

import datetime
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from station.centre.alerts.service import CHECK_SECONDS, Alerts, AlertSettings
from station.centre.database.tables import alerts
from station.centre.ingest import ingestor as ingestor_module
from station.centre.ingest import stations
from station.centre.review.reviews import review_night
from tests.support.centre import notice, opened_ingestor
from tests.support.findings import CLEAR, FAINT, MIDWIFE, NATTERJACK, Pond, april

MINUTE, HOUR, DAY = 60, 3600, 86_400
DEAF = {"needs": ["deaf"], "problems": ["The microphone is not plugged in."]}


class Centre:
    def __init__(self):
        self.now, self.trouble, self.digest = time.mktime((2026, 4, 4, 5, 0, 0, 0, 0, -1)), None, None
        self.healths, self._seen = {}, 0

    def restart(self):
        settings = AlertSettings(("json://127.0.0.1",), self.digest, "https://frogs.example.org")
        self._alerts = Alerts(self.opened[1], settings, lambda: self.trouble)

    def after(self, seconds, step=CHECK_SECONDS):
        """The alerts of that time, in which the stations in `healths` go on reporting."""
        ingestor, engine = self.opened
        for _ in range(seconds // step):
            self.now += step
            for name, health in self.healths.items():
                ingestor.add(
                    [notice("status", name, status="online"), notice("health", name, **{"needs": []} | health)]
                )
            self._alerts.check(self.now)
        with engine.connect() as connection:
            rows = connection.execute(select(alerts).where(alerts.c.created > self._seen).order_by("id")).all()
        self._seen = self.now
        return rows

    def titles(self, seconds, step=CHECK_SECONDS):
        return [row.title for row in self.after(seconds, step)]


@pytest.fixture
def centre(sqlite, monkeypatch):
    centre = Centre()
    for module in stations, ingestor_module:
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: centre.now, monotonic=time.monotonic))
    with opened_ingestor(sqlite, clock=lambda: centre.now) as centre.opened:
        centre.restart()
        yield centre


def test_a_need_is_told_within_five_minutes_once_across_restarts_and_so_is_its_end(centre):
    centre.healths = {"pond": DEAF, "marsh": {}}
    (alert,) = centre.after(3 * MINUTE)
    assert alert.title == "pond needs a visit"
    assert alert.body == "pond: deaf. The microphone is not plugged in.\nhttps://frogs.example.org/stations/pond"
    centre.restart()
    assert centre.titles(HOUR, 10 * MINUTE) == []
    centre.healths["pond"] = {"needs": ["deaf", "noisy"]}
    assert centre.titles(3 * MINUTE) == ["pond needs a visit"]
    centre.healths["pond"] = {}
    assert centre.titles(HOUR, 10 * MINUTE) == ["pond is well again"]
    centre.restart()
    assert centre.titles(HOUR, 10 * MINUTE) == []


def test_a_clock_that_is_soon_set_and_a_plug_that_comes_and_goes_do_not_flood(centre):
    centre.healths = {"pond": {"clock_set": False}}
    told = centre.titles(MINUTE)
    for health in [{}, DEAF] * 4:
        centre.healths["pond"] = health
        told += centre.titles(5 * MINUTE, MINUTE)
    assert told == ["pond needs a visit"]


def test_a_station_that_dies_is_told_of_after_a_day(centre):
    centre.healths = {"pond": {}, "marsh": {}}
    centre.after(MINUTE)
    del centre.healths["pond"]
    assert centre.titles(DAY, 20 * MINUTE) == []
    (alert,) = centre.after(3 * MINUTE)
    assert alert.title == "pond needs a visit" and "out of touch. Last heard 2026-04-0" in alert.body


def test_an_outage_of_the_broker_is_one_alert_and_its_end_another(centre):
    everyone = centre.healths = {f"pond-{n}": {} for n in range(3)}
    centre.after(MINUTE)
    centre.healths, centre.trouble = {}, "Cannot reach mqtts://127.0.0.1:8883."
    assert centre.titles(3 * MINUTE) == ["The centre cannot hear its stations"]
    centre.restart()
    assert centre.titles(2 * DAY, 6 * HOUR) == []
    centre.trouble = None  # The stations are solar, and come back with the sun.
    assert centre.titles(2 * HOUR, 20 * MINUTE) == ["The centre hears its stations again"]
    centre.healths = everyone
    assert centre.titles(HOUR, 20 * MINUTE) == []


def test_stations_that_lose_the_way_to_a_broker_which_the_centre_still_hears_are_one_alert(centre):
    everyone = {f"pond-{n}": {"interval_s": 3600} for n in range(3)}
    for name in everyone:
        centre.healths = {name: everyone[name]}
        centre.after(20 * MINUTE, 20 * MINUTE)
    centre.healths = {}
    assert centre.titles(DAY + 2 * HOUR, 20 * MINUTE) == ["No station has been heard for a day"]
    centre.healths = everyone
    assert centre.titles(HOUR, 20 * MINUTE) == ["3 stations are well again"]


def test_a_first_calling_night_is_told_once_with_a_link_and_again_if_it_was_wrong(centre):
    pond = Pond(centre.opened).nights((), FAINT)
    assert centre.after(HOUR, HOUR) == []
    pond.night(april(3), CLEAR)
    (alert,) = centre.after(HOUR, HOUR)
    assert alert.title == "First calling night: Midwife toad (Alytes obstetricans) at pond"
    assert alert.body.endswith("https://frogs.example.org/night?site=pond&species=Alytes+obstetricans&night=2026-04-03")
    centre.restart()
    assert centre.after(HOUR, HOUR) == []
    pond.ask(review_night, "pond", MIDWIFE, april(3), "rejected", "Ana")
    centre.now += 3 * DAY
    pond.night(april(5), CLEAR, peak_hz=2500)
    assert "The night of 2026-04-05" in centre.after(HOUR, HOUR)[0].body
    pond.night(april(6), CLEAR, peak_hz=2500)
    assert centre.after(HOUR, HOUR) == []
    centre.now += 365 * DAY
    pond.night(datetime.date(2027, 4, 2), CLEAR, peak_hz=2500)
    assert "The night of 2027-04-02" in centre.after(HOUR, HOUR)[0].body


def test_last_years_card_is_no_news(centre):
    Pond(centre.opened).night(datetime.date(2025, 4, 2), CLEAR)
    assert centre.after(HOUR, HOUR) == []


def test_the_digest_comes_once_each_morning_and_tells_silence_from_no_news(centre):
    Pond(centre.opened).night(april(3), FAINT, label=NATTERJACK)
    Pond(centre.opened, "marsh").night(april(3))
    Pond(centre.opened, "ditch").night(april(2))
    centre.digest = datetime.time(7)
    centre.restart()
    assert centre.after(HOUR, HOUR) == []
    (alert,) = centre.after(2 * HOUR, HOUR)
    assert alert.title == "The night of 2026-04-03: detections at 1 of 2 sites that listened"
    assert alert.body.splitlines()[:3] == [
        "Nothing has arrived from ditch.",
        "Nothing to listen to at marsh.",
        "pond, 0.1 h. possible: Natterjack toad.",
    ]
    centre.restart()
    assert len(centre.after(DAY, 6 * HOUR)) == 1


def test_a_stations_words_start_no_line_and_call_no_chat_room(centre):
    centre.healths = {"pond": {"problems": ["x\r\nBcc: a@example.org @everyone <!channel>"]}}
    assert centre.after(3 * MINUTE)[0].body.startswith("pond: check. x  Bcc: a@example.org @ everyone <! channel>\n")


def test_what_was_told_is_kept_on_either_database(opened):
    Pond(opened).nights(CLEAR)
    for _ in range(2):
        Alerts(opened[1], AlertSettings(("json://127.0.0.1",), None, ""), lambda: None).check(1_775_300_000)
    with opened[1].connect() as connection:
        assert len(connection.execute(select(alerts)).all()) == 1
