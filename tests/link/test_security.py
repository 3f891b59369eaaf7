"""Logins, TLS, ACLs and old brokers, on brokers that these tests start."""

import asyncio
import logging
import re
import signal
import socket
import ssl
import subprocess
import threading
from itertools import islice
from pathlib import Path

import pytest
from paho.mqtt.client import MQTTv5

from station.errors import StationError
from station.link.check import NoCentre, check_broker
from station.link.client import BrokerError, Connector, backoff
from station.link.journal.numbering import loss_record
from station.link.sender import Link
from station.link.settings import LinkSettings, checked
from tests.link.records import call, clip, deployment
from tests.support import program
from tests.support.minimal_centre import MinimalCentre
from tests.support.mosquitto import Mosquitto, Subscriber, free_port, until

DEPLOY = Path(__file__).parents[2] / "deploy"
PASSWORD = "s3cret-frog"


def accepted(settings):
    """What the check says of a broker that has no centre."""
    with pytest.raises(NoCentre) as finding:
        check_broker(settings, timeout=1)
    return str(finding.value)


def add_users(path, *names):
    path.touch()
    for name in names:
        subprocess.run([program("mosquitto_passwd"), "-b", path, name, PASSWORD], check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, options in {
        "ca": "-addext keyUsage=keyCertSign",
        "broker": f"{signed} -addext subjectAltName=IP:127.0.0.1",
        "pond": signed,
    }.items():
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} {options}"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([program("openssl"), *request.split(), *files], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def fleet(tmp_path, certificates):
    """Makes the broker of deploy/, with its paths and ports moved. `url` is its TLS listener."""

    def make(client_certificates=False):
        port = free_port()
        config = (DEPLOY / "mosquitto.conf").read_text()
        if client_certificates:
            config = re.sub(r"^#(?=\w)", "", config, flags=re.MULTILINE)
        for old, new in {
            "listener 1883 127.0.0.1": f"persistence_location {tmp_path}/",
            "listener 8883": f"listener {port} 127.0.0.1",
            "/etc/mosquitto/anuran.passwords": add_users(tmp_path / "passwords", "pond", "marsh", "centre", "viewer"),
            "/etc/mosquitto/anuran.acl": DEPLOY / "mosquitto.acl",
            "/etc/mosquitto/certs": certificates,
            "/etc/mosquitto/ca_certificates/stations.crt": certificates / "ca.crt",
        }.items():
            config = config.replace(old, str(new))
        broker = Mosquitto(tmp_path, config)
        broker.url = f"mqtts://127.0.0.1:{port}"
        return broker

    return make


def test_the_fleet_broker_carries_a_stations_records_over_tls(settings, fleet, certificates, caplog):
    caplog.set_level(logging.DEBUG)
    with fleet() as broker, Subscriber(broker.port, "anuran/v1/#", login=("viewer", PASSWORD)) as heard:
        mine = settings(broker, password=PASSWORD, ca_file=certificates / "ca.crt")
        assert "with TLS, in MQTT 5" in accepted(mine)
        with Link(mine) as link:
            for record in (deployment(), clip(0), loss_record("queue", 0)):
                link.send(record)
            for start in range(200):
                link.send(call(start))
            until(lambda: len(heard.json("call")) == 200)
        assert all(heard.json(kind) for kind in ["deployment", "clip", "loss", "status"])
    assert PASSWORD not in caplog.text + repr(mine) + mine.model_dump_json()


def test_the_fleet_broker_keeps_what_it_holds_across_a_restart(settings, fleet, certificates):
    with fleet() as broker:
        with Link(settings(broker, password=PASSWORD, ca_file=certificates / "ca.crt")) as link:
            until(lambda: link.figures()["connected"])
        broker.process.terminate()
        broker.process.wait()
        broker.start()
        with Subscriber(broker.port, "anuran/v1/#", login=("centre", PASSWORD)) as heard:
            assert until(lambda: heard.json("status")) == [{"status": "offline"}]


def test_tls_verifies_the_authority_and_the_host_name_by_default(settings, fleet, certificates):
    with fleet() as broker:
        by_name = broker.url.replace("127.0.0.1", "localhost")
        for mine in (settings(broker), settings(by_name, ca_file=certificates / "ca.crt")):
            with pytest.raises(BrokerError, match="is not trusted"):
                check_broker(mine)


def test_a_client_certificate_stands_for_a_password(settings, fleet, certificates):
    trust = {"ca_file": certificates / "ca.crt"}
    with fleet(client_certificates=True) as broker:
        mine = settings(broker, cert_file=certificates / "pond.crt", key_file=certificates / "pond.key", **trust)
        assert "accepts station pond" in accepted(mine)
        with pytest.raises(BrokerError, match="certificate"):
            check_broker(settings(broker, **trust))


def test_a_wrong_password_is_named_as_the_cause_and_not_repeated(settings, fleet):
    with fleet() as broker, pytest.raises(BrokerError, match="Check the username and password") as refusal:
        check_broker(settings(f"mqtt://pond:tadpole@127.0.0.1:{broker.port}"))
    assert "tadpole" not in str(refusal.value)


def test_a_password_file_from_a_windows_editor_works(settings, fleet, tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{PASSWORD}\r\n\r\n".encode())
    with fleet() as broker:
        assert "accepts" in accepted(settings(f"mqtt://127.0.0.1:{broker.port}", password_file=tmp_path / "secret"))


def test_an_acl_refusal_is_not_delivery_and_the_records_follow_once_it_is_mended(settings, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic read #\ntopic write anuran/v1/pond/clip\n")
    with Mosquitto(tmp_path, f"acl_file {acl}") as broker, Subscriber(broker.port) as heard:
        with pytest.raises(BrokerError, match="refuses anuran/v1/pond/check"):
            check_broker(settings(broker))
        with Link(settings(broker)) as link:
            for record in (call(0), call(1), clip(0)):
                link.send(record)
            until(lambda: heard.json("clip"))
            assert "refuses anuran/v1/pond/call" in until(lambda: link.figures()["broker_error"])
            assert link.figures()["backlog"] == 3
            acl.write_text("topic readwrite #\n")
            broker.process.send_signal(signal.SIGHUP)
            until(lambda: link.figures()["backlog"] == 0 and len(heard.json("call")) == 2)
    assert [record["seq"] for record in heard.json("call") + heard.json("clip")] == [1, 2, 3]


def test_the_check_proves_the_path_to_the_centre_and_back(settings, tmp_path):
    """Mosquitto grants a subscription that its ACL forbids, and then passes nothing on."""
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite #\nuser pond\ntopic write #\n")
    with Mosquitto(tmp_path, f"acl_file {acl}") as broker:
        broker.publish("anuran/v1/pond/stored", b'{"probe": "stale"}', retain=True)
        assert "No centre answered" in accepted(settings(broker))
        with MinimalCentre(broker.port):
            assert check_broker(settings(broker)).endswith("A centre answered.")
            assert "this station's user read anuran/v1/pond/stored" in accepted(settings(broker, username="pond"))


def test_a_private_authority_made_by_mosquittos_recipe_is_trusted_under_the_rules_of_python_3_13(
    settings, tmp_path, monkeypatch
):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"req -new -x509 -extensions v3_ca {key} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req -new {key} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    create = ssl.create_default_context

    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    with Mosquitto(tmp_path, f"certfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key") as broker:
        with socket.create_connection(("127.0.0.1", broker.port)) as plain, pytest.raises(ssl.SSLCertVerificationError):
            strict(cafile=tmp_path / "ca.crt").wrap_socket(plain, server_hostname="localhost")
        assert "with TLS" in accepted(settings(f"mqtts://localhost:{broker.port}", ca_file=tmp_path / "ca.crt"))


def test_a_home_of_nobody_gets_one_line_with_the_likely_meaning():
    with pytest.raises(StationError, match=r"^--state-dir: ~frogs/x starts in the home of .* write ~/frogs/x\.$"):
        checked(LinkSettings, state_dir="~frogs/x")


def test_a_password_never_leaves_the_machine_unencrypted_unless_allowed():
    remote = {"broker": "mqtt://broker.invalid", "password": PASSWORD}
    for options in (remote, {"broker": f"mqtt://pond:{PASSWORD}@broker.invalid"}):
        with pytest.raises(StationError, match="would travel unencrypted") as refusal:
            checked(LinkSettings, **options)
        assert PASSWORD not in str(refusal.value)
    for change in ({"allow_plain_password": True}, {"broker": "mqtts://broker.invalid"}, {"broker": "mqtt://[::1]"}):
        assert checked(LinkSettings, **remote | change).password.get_secret_value() == PASSWORD


@pytest.mark.parametrize(
    "url", ["pond", "http://h", "mqtt://", "mqtt://h:port", "mqtt://h:0", "mqtt://a..b", f"mqtt://u:{PASSWORD}/x@h"]
)
def test_a_wrong_address_gets_one_line_with_the_right_form(url):
    with pytest.raises(StationError, match=r"^The broker must be given as mqtt://HOST:PORT[^\n]*$") as refusal:
        checked(LinkSettings, broker=url)
    assert PASSWORD not in str(refusal.value)


@pytest.mark.parametrize("option", ["ca_file", "cert_file", "password_file"])
def test_a_missing_file_is_named_before_anything_starts(settings, tmp_path, state_dir, option):
    with pytest.raises(StationError, match="absent"):
        Link(settings(f"mqtts://127.0.0.1:{free_port()}", **{option: tmp_path / "absent"}))
    assert not state_dir.exists()


def test_mqtt_5_is_spoken_where_the_broker_knows_it(settings, broker):
    assert Connector(settings(broker), "pond").connect().protocol == MQTTv5


def test_a_broker_that_knows_only_3_1_1_gets_the_records(settings):
    from amqtt.broker import Broker

    port, stop = free_port(), threading.Event()

    async def serve():
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        old = Broker({"listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}}, "plugins": plugins})
        await old.start()
        started.set()
        await asyncio.to_thread(stop.wait)
        await old.shutdown()

    started = threading.Event()
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    try:
        until(started.is_set)
        mine = settings(f"mqtt://127.0.0.1:{port}")
        assert "in MQTT 3.1.1" in accepted(mine)
        with Subscriber(port) as heard, Link(mine) as link:
            link.send(call(1))
            until(lambda: heard.json("call") and link.figures()["backlog"] == 0)
    finally:
        stop.set()


def test_a_peer_that_never_answers_times_out(settings):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(BrokerError, match="no answer"):
        check_broker(settings(f"mqtt://127.0.0.1:{silent.getsockname()[1]}"), timeout=0.2)


def test_retries_grow_apart_and_differ_between_stations():
    first, second = (list(islice(backoff(), 12)) for _ in range(2))
    assert first != second
    assert first[0] < 1 < 15 <= first[-1] <= 30
