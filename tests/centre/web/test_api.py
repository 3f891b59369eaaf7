import pytest
from fastapi.testclient import TestClient

from station.centre.analysis.activity import STATIONS_A_PAGE
from station.centre.database.connection import open_database
from station.centre.web.app import make_app
from tests.support.centre import MIDWIFE, NATTERJACK, fill_with_a_fleet, messages, opened_ingestor
from tests.support.records import clip, deployment


def client_of(engine, password=None):
    return TestClient(make_app(engine, "mqtt://127.0.0.1:1883", password), "http://127.0.0.1")


def test_the_api_gives_what_the_pages_show(opened):
    fill_with_a_fleet(*opened)
    client = client_of(opened[1])
    needs = {station["station"]: station["needs"] for station in client.get("/api/stations").json() if station["needs"]}
    assert needs == {"simulated-ditch": ["deaf", "clock unset"], "simulated-weir": ["clipping", "disk full"]}
    calls = client.get("/api/calls", params={"station": "simulated-marsh", "label": NATTERJACK}).json()
    assert [call["time"] for call in calls] == ["2027-04-02T21:00:09.300000+02:00", "2027-04-02T21:00:00+02:00"]

    activity = client.get("/api/stations/simulated-marsh/activity", params={"label": NATTERJACK}).json()
    assert (activity["years"], len(activity["cells"])) == ([2025, 2026], 143 * 10)
    assert activity["model_changes"] == [{"night": "2026-06-05", "model": "simulated-2"}]
    seasons = client.get("/api/seasons", params={"label": NATTERJACK}).json()
    assert seasons["stations"]["simulated-marsh"][1] == activity["season"]
    assert activity["calling_nights"][NATTERJACK] == activity["season"]["calling_nights"] > 40
    assert {band["year"] for band in seasons["temperature"]} == {2025, 2026}

    download = client.get("/api/export", params={"format": "csv", "station": "simulated-weir"})
    assert len(download.text.splitlines()) == 4 and "records.csv" in download.headers["Content-Disposition"]
    for page in "/", "/calls", "/season", "/stations/simulated-marsh", "/stations/simulated-weir":
        assert client.get(page).status_code == 200
    described = client.get("/openapi.json").json()
    assert (
        "/api/seasons" in described["paths"] and "first" in described["components"]["schemas"]["Season"]["properties"]
    )


def test_every_station_of_a_large_fleet_is_on_one_page_of_seasons(sqlite):
    names = [f"pond{number:02}" for number in range(STATIONS_A_PAGE + 1)]
    with opened_ingestor(sqlite) as (ingestor, engine):
        ingestor.add(
            [message for name in names for message in messages([deployment() | {"latitude": -33.0}, clip(0)], name)]
        )
        pages = [client_of(engine).get("/api/seasons", params={"label": MIDWIFE, "page": n}).json() for n in (1, 2, 3)]
    assert [name for page in pages for name in page["stations"]] == names
    assert (pages[0]["pages"], pages[0]["first_month"]) == (2, 7)


def test_wrong_requests_are_answered_in_words(opened):
    ingestor, engine = opened
    ingestor.add(messages([clip(0)]))
    client = client_of(engine)
    statuses = {
        "/stations/nobody": 404,
        "/stations/pond?label=x'--&year=99999": 200,
        "/season?page=99999999999999999999&label=%3Cb%3E": 200,
        "/season?first_month=13": 422,
        "/calls?label=%00": 422,
        "/api/calls?limit=100000": 422,
        "/api/export?format=xls": 422,
        "/api/export?format=csv&station=nobody": 404,
        f"/api/stations/pond/activity?label={MIDWIFE}&year=1999": 404,
    }
    assert {path: client.get(path).status_code for path in statuses} == statuses
    review = {"station": "pond", "label": MIDWIFE, "night": "2027-04-09", "verdict": "confirmed"}
    assert "did not listen" in client.put("/api/reviews", json=review).json()["detail"]


@pytest.mark.parametrize(
    "path", ["/", "/api/stations", "/api/export?format=csv", "/openapi.json", "/static/centre.css"]
)
def test_a_password_guards_everything(sqlite, path):
    client = client_of(open_database(sqlite), "sapo: ñ")
    assert client.get(path).status_code == 401
    assert client.get(path, auth=("me", "sapo")).status_code == 401
    assert client.get(path, headers={"Authorization": "Basic !"}).status_code == 401
    assert client.get(path, auth=("me", "sapo: ñ"), headers={"Host": "centre.example"}).status_code == 200


def test_without_a_password_only_loopback_names_are_answered(sqlite):
    client = client_of(open_database(sqlite))
    statuses = {"localhost:8080": 200, "[::1]:8080": 200, "centre.example": 403}
    assert {host: client.get("/", headers={"Host": host}).status_code for host in statuses} == statuses
