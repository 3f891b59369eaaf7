import csv
import io
import os
import shutil
import signal
import socket
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
import soundfile

from station.demo import pond
from tests.support import program, station
from tests.support.centre import CentreProcess
from tests.support.mosquitto import until


def refused(folder, *options):
    return station("centre", "--db", folder / "centre.db", "--port", 0, "--broker-port", 0, *options, check=False)


def test_replaying_a_folder_twice_through_the_embedded_broker_counts_its_calls_once(tmp_path):
    def exported(*source):
        rows = csv.DictReader(io.StringIO(station("export", *source, "--format", "csv").stdout))
        return [(row["type"], row["time"], row["label"], row["labels"]) for row in rows]

    card, database = tmp_path / "card", tmp_path / "new" / "centre.db"
    card.mkdir()
    soundfile.write(card / "20270402_213000.WAV", pond.pond()[10 * pond.RATE : 30 * pond.RATE], pond.RATE)
    with CentreProcess(database, "--broker-port", 0) as centre:
        for state_dir in "first", "second":
            link = "--broker", centre.broker, "--station-id", "pond", "--state-dir", tmp_path / state_dir
            station("replay", card, "--timezone", "Europe/Madrid", *link)
            shutil.move(card, card := tmp_path / f"moved after the {state_dir}")
        once = exported("--state-dir", tmp_path / "second")
        with httpx.Client(base_url=centre.address, trust_env=False) as client:
            until(lambda: client.get("api/stations/pond").json()["records"] == 2 * (len(once) + 2))
            assert len(client.get("api/calls").json()) == sum(kind == "call" for kind, *_ in once) > 0
            cells = client.get("api/stations/pond/activity", params={"label": pond.MIDWIFE}).json()["cells"]
        assert [(cell["night"], cell["hour"], cell["clips"], cell["positive"]) for cell in cells] == [
            ("2027-04-02", 21, 2, 1)
        ]
        assert exported("--db", database) == once
        centre.process.send_signal(signal.SIGTERM)
        centre.process.communicate(timeout=30)
        assert centre.process.returncode == 0


def test_pages_off_loopback_need_a_password_and_tls(tmp_path):
    (password := tmp_path / "password").write_text("toads")
    for options, advice in ([], "needs a password"), (["--web-password-file", password], "--behind-tls-proxy"):
        done = refused(tmp_path, "--host", "0.0.0.0", *options)
        assert done.returncode == 1 and advice in done.stderr
    assert list(tmp_path.iterdir()) == [password]


def test_alerts_are_sent_with_links_to_the_public_address(sqlite):
    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    posted = []
    with HTTPServer(("127.0.0.1", 0), Service) as service:
        service.timeout = 60
        alerts = "--notify", f"json://127.0.0.1:{service.server_port}", "--digest", "00:00"
        with CentreProcess(sqlite, "--broker-port", 0, *alerts, "--public-url", "https://frogs.example"):
            service.handle_request()
    assert "https://frogs.example/" in posted[0]


def test_a_port_in_use_gets_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = "--port", 0, "--broker-port", taken.getsockname()[1], "--db", tmp_path / "centre.db"
        done = station("centre", *options, check=False)
    assert done.returncode == 1 and "--broker mqtt://127.0.0.1" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("text", [b"", b"one\ntwo", "toad".encode("utf-16")])
def test_an_unusable_password_file_is_refused(tmp_path, text):
    (tmp_path / "password").write_bytes(text)
    done = refused(tmp_path, "--web-password-file", tmp_path / "password")
    assert done.returncode == 1 and str(tmp_path / "password") in done.stderr


def test_the_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = (Path(__file__).parents[2] / "systemd" / "anuran-centre.service").read_text()
    copy = tmp_path / "anuran-centre.service"
    copy.write_text(unit.replace("/opt/anuran-centre/bin/station", os.path.realpath(program("true"))))
    for check in ["verify"], ["security", "--offline=true", "--threshold=20"]:
        done = subprocess.run([program("systemd-analyze"), *check, copy], capture_output=True, text=True, check=False)
        assert done.returncode == 0 and copy.name not in done.stderr, done.stdout + done.stderr
