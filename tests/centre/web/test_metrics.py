import subprocess
from types import SimpleNamespace

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from station.centre.ingest.ingestor import Message
from station.centre.web.app import make_app
from tests.support import program
from tests.support.centre import notice
from tests.support.findings import CLEAR, FAINT, MIDWIFE, Pond


def test_promtool_accepts_the_metrics_and_they_say_what_the_pages_do(survey):
    ingestor, engine = survey
    Pond(survey).nights(CLEAR, (), FAINT)
    odd = {"battery_v": "low", "noise_db": None, "model": 'a"\\\nb', "needs": ['x"} 1\n']}
    ingestor.add([notice("health", "pond", battery_v=12.5, disk_free_mb=900, needs=[]), notice("health", "odd", **odd)])
    ingestor.add([Message("anuran/v1/pond/update-report", b'{"running": 3, "newest": 3}')])
    app = make_app(engine, SimpleNamespace(trouble=None))
    text = TestClient(app, "http://localhost").get("/metrics").text

    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    values = {
        (sample.name.removeprefix("anuran_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    expected = {
        ("centre_storing",): 1,
        ("station_battery_volts", "pond"): 12.5,
        ("station_disk_free_bytes", "pond"): 9e8,
        ("station_needs_visit", "pond"): 0,
        ("station_need", 'x"} 1\n', "odd"): 1,
        ("station_update_running", "pond"): 3,
        ("site_listened_seconds", "pond"): 1620,
        ("site_calls", "pond", MIDWIFE): 7,
        ("site_calling_nights", "pond", MIDWIFE): 1,
    }
    assert {key: values.get(key) for key in expected} == expected
    assert ("station_battery_volts", "odd") not in values and "36.98" not in text
