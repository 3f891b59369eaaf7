import io
import socket
import time
import zipfile
from datetime import date
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
import soundfile
from fastapi.testclient import TestClient
from PIL import Image

from station.centre.analysis.findings import SITES_A_PAGE
from station.centre.database.connection import open_database
from station.centre.service import WebSettings, serving
from station.centre.web.app import make_app
from station.centre.web.sound import spectrogram_png
from tests.support.centre import MIDWIFE, NATTERJACK, messages, opened_ingestor
from tests.support.mosquitto import until
from tests.support.records import clip
from tests.support.simulated_sites import LONG_ID, Site


def client_of(engine, live=None, **options):
    return TestClient(make_app(engine, live, **options), "http://127.0.0.1")


def test_the_requests_of_the_first_release_keep_their_meaning(opened, live):
    ingestor, engine = opened
    Site("pond").listen(date(2026, 4, 2), {NATTERJACK: [90]}).listen(date(2026, 4, 3)).store(ingestor, needs=["deaf"])
    client = client_of(engine, live)
    (station,) = client.get("/api/stations").json()
    assert (station["needs"], station["sites"], station["model"]) == (["deaf"], ["pond"], "simulated-1")
    assert client.get("/api/labels", params={"station": "pond"}).json()[0] == MIDWIFE

    activity = client.get("/api/stations/pond/activity", params={"label": NATTERJACK}).json()
    assert (activity["years"], len(activity["cells"]), activity["calling_nights"][NATTERJACK]) == ([2026], 8, 1)
    seasons = client.get("/api/seasons", params={"label": NATTERJACK, "station": "pond"}).json()
    assert seasons["stations"] == {"pond": [activity["season"]]} and activity["season"]["first"] == "2026-04-02"

    review = {"station": "pond", "label": NATTERJACK, "night": "2026-04-02", "verdict": "rejected"}
    answer = client.put("/api/reviews", json=review).json()
    assert answer | review == answer and answer["changes"][0]["after"] == "rejected"
    (call,) = client.get("/api/calls", params={"station": "pond", "label": NATTERJACK}).json()
    assert (call["time"], call["review"], call["excerpt"]) == ("2026-04-02T21:12:00+02:00", "rejected", 1)
    assert client.put("/api/reviews", json=review | {"verdict": None}).json()["changes"][0]["after"] == "calling"

    download = client.get("/api/export", params={"format": "csv", "station": "pond"})
    assert len(download.text.splitlines()) == 10
    assert f'filename="pond-records-{time.strftime("%Y-%m-%d")}.csv"' in download.headers["Content-Disposition"]
    for page in "/", "/review", "/calls", "/season", "/precision", "/stations/pond", "/site?site=pond", "/metrics":
        assert client.get(page).status_code == 200


def test_a_call_is_found_heard_and_reviewed_by_the_api_alone(full):
    client = client_of(open_database(full), password="sapo")
    client.auth = ("Inés", "sapo")
    (item,) = client.get("/api/queue", params={"site": LONG_ID, "limit": 1}).json()["items"]
    excerpt = f"/api/excerpts/{item['call']['sound']['excerpt']}"
    (stored, rate), (plain, _) = (
        soundfile.read(io.BytesIO(client.get(f"{excerpt}/sound.{format}").content)) for format in ("ogg", "wav")
    )
    assert len(plain) == 6 * rate and np.abs(stored - plain).max() < 1e-4

    outcome = client.put(f"{excerpt}/review", json={"verdict": "confirmed"}).json()
    assert client.get(excerpt).json()["review"]["reviewer"] == "Inés"
    night = {"site": LONG_ID, "species": "natterjack", "night": item["call"]["night"]}
    assert (
        client.get("/api/night", params=night).json()["night"]["reason"].startswith("Inés confirmed one of its calls")
    )
    assert client.get("/api/reference", params={"species": NATTERJACK}).json() == client.get(excerpt).json()
    assert client.delete(f"/api/reviews/{outcome['review']}").json()["changes"][0]["after"] == "calling"
    assert client.get(excerpt).json()["review"] is None


@pytest.mark.parametrize("rate", [8000, 16_000, 32_000])
def test_a_tone_is_drawn_at_its_time_and_pitch(rate):
    seconds = np.arange(6 * rate) / rate
    samples = np.sin(2 * np.pi * 2000 * seconds) * np.exp(-(((seconds - 1.5) / 0.05) ** 2)) / 2
    soundfile.write(file := io.BytesIO(), samples, rate, format="OGG")
    picture = np.asarray(Image.open(io.BytesIO(spectrogram_png(file.getvalue(), 5000))).convert("L"))
    rows, columns = np.nonzero(picture > 230)
    assert (rows.mean() / len(picture), columns.mean() / picture.shape[1]) == pytest.approx((0.6, 0.25), abs=0.01)


def test_the_archive_takes_title_creator_and_licence(full):
    client = client_of(open_database(full))
    options = {"format": "dwc", "title": "Toads & <frogs>", "creator": "Pond Trust", "licence": "CC-BY"}
    metadata = zipfile.ZipFile(io.BytesIO(client.get("/api/export", params=options).content)).read("eml.xml").decode()
    assert all(part in metadata for part in ("Toads &amp; &lt;frogs&gt;", "Pond Trust", "licenses/by/4.0"))
    (warning,) = client.get("/api/export/warnings", params=options).json()
    assert "no coordinates" in warning


def test_every_site_is_on_one_page_of_seasons_and_temperature_covers_them_all(sqlite):
    names = [f"pond{number:02}" for number in range(SITES_A_PAGE + 1)]
    with opened_ingestor(sqlite) as (ingestor, engine):
        for name in names:
            Site(name).listen(date(2026, 4, 2), hours=[21], celsius=30 if name == names[-1] else 10).store(ingestor)
        client = client_of(engine)
        pages = [client.get("/api/seasons", params={"label": MIDWIFE, "page": n}).json() for n in (1, 2, 3)]
        assert "30 to 32 °C: 0 of 360 clips" in client.get("/season").text
    assert [name for page in pages for name in page["stations"]] == names


def test_wrong_requests_are_answered_in_words(opened, live):
    ingestor, engine = opened
    Site("pond").listen(date(2026, 4, 2), {MIDWIFE: [9]}).store(ingestor)
    client, huge = client_of(engine, live), 10**20
    statuses = {
        "/stations/nobody": 404,
        "/site?site=pond&species=x'--": 404,
        "/site?site=pond&year=99999": 200,
        "/site?site=": 422,
        f"/season?page={huge}": 200,
        f"/?page={huge}": 200,
        "/season?first_month=13": 422,
        "/calls?label=%00": 422,
        f"/night?site=pond&species={MIDWIFE}&night=2026-04-02&page={huge}": 200,
        f"/night?site=pond&species={MIDWIFE}&night=9999-12-31": 404,
        f"/night?site=pond&species={MIDWIFE}&night=undated": 404,
        "/review?night=2026-04-02": 422,
        f"/review?excerpt={huge}": 404,
        f"/api/excerpts/{huge}/sound.wav": 404,
        "/api/calls?limit=100000": 422,
        "/api/calls?station=nobody": 404,
        "/api/calls?label=Nobody": 404,
        "/api/seasons?label=Nobody": 404,
        f"/api/seasons?label={MIDWIFE}&station=nobody": 404,
        "/api/export?format=xls": 422,
        "/api/export?format=training": 422,
        "/api/export?format=dwc&licence=mine": 422,
        "/api/export?format=csv&station=nobody": 404,
        f"/api/stations/pond/activity?label={MIDWIFE}&year=1999": 404,
    }
    assert {path: client.get(path).status_code for path in statuses} == statuses
    review = {"station": "pond", "label": MIDWIFE, "night": "2027-04-09", "verdict": "confirmed"}
    assert "did not listen" in client.put("/api/reviews", json=review).json()["detail"]
    assert "cannot reach its broker" in client.put("/api/stations/pond/sound-check", json={}).json()["detail"]


def test_a_download_that_is_broken_off_leaves_no_old_snapshot_and_no_connection(sqlite):
    with opened_ingestor(sqlite) as (ingestor, engine), serving(make_app(engine), WebSettings()) as address:
        ingestor.add(messages([clip(10 * number, note="x" * 5000) for number in range(4500)]))
        idle = engine.pool.checkedout()
        with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as download:
            download.sendall(b"GET /api/export?format=jsonl HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            until(lambda: engine.pool.checkedout() > idle and b"clip" in download.recv(1000))
        until(lambda: engine.pool.checkedout() == idle)
        Site("marsh").listen(date(2026, 4, 2)).store(ingestor)
        review = {"site": "marsh", "species": MIDWIFE, "night": "2026-04-02", "verdict": "confirmed"}
        with httpx.Client() as client:
            assert [client.put(f"{address}api/reviews", json=review).status_code for _ in range(6)] == [200] * 6


def test_tables_that_cannot_follow_a_review_are_told_of_until_they_do(full):
    faults = [PermissionError("history.csv is open in another program")]

    def write_tables():
        if faults:
            raise faults.pop()

    client = client_of(open_database(full), after_review=write_tables)
    client.put("/api/excerpts/1/review", json={"verdict": "unsure"})
    until(lambda: "history.csv is open" in (client.get("/api/status").json()["trouble"] or ""))
    client.put("/api/excerpts/1/review", json={"verdict": "unsure"})
    until(lambda: client.get("/api/status").json() == {"trouble": None})


def test_a_password_guards_everything(sqlite, live):
    client = client_of(open_database(sqlite), live, password="sapo: ñ")
    for path in "/", "/api/stations", "/api/export?format=csv", "/openapi.json", "/static/centre.css":
        assert client.get(path).status_code == 401
        assert client.get(path, auth=("me", "sapo")).status_code == 401
        assert client.get(path, headers={"Authorization": "Basic !"}).status_code == 401
        assert client.get(path, auth=("me", "sapo: ñ"), headers={"Host": "centre.example"}).status_code == 200


def test_without_a_password_only_loopback_names_are_answered(sqlite):
    client = client_of(open_database(sqlite))
    statuses = {"localhost:8080": 200, "[::1]:8080": 200, "centre.example": 403}
    assert {host: client.get("/", headers={"Host": host}).status_code for host in statuses} == statuses
