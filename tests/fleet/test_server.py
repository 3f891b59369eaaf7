import socket
import ssl

import pytest

from station.fleet.folder import Fleet
from station.link.client import BrokerError, Connector
from tests.support.fleet import card_config, fleet_command
from tests.support.mosquitto import until

KINDS = ["call", "clip", "summary", "c", "excerpt", "status", "health", "check", "levels", "state", "update-report"]
TOPICS = [
    *(
        f"anuran/v1/{name}/{kind}"
        for name in ("pond", "marsh.2", "viewer", "centre", "technician")
        for kind in (*KINDS, "stored", "sound-check", "update")
    ),
    *(f"homeassistant/device/anuran/{name}/config" for name in ("pond", "marsh_2", "viewer", "centre", "technician")),
    "anuran/v1/centre-probe/stored",
    "anuran/models/abc/0",
]


def login(fleet, user):
    is_station = user in Fleet(fleet).register.stations
    return Connector(card_config(fleet, user, fleet).link if is_station else Fleet(fleet).login(user), user).connect()


def writable(client):
    answers = {}
    client.on_publish = lambda _client, _data, mid, reason, _properties: answers.update({mid: reason})
    sent = {client.publish(topic, b"{}", qos=1, retain=True).mid: topic for topic in TOPICS}
    while len(answers) < len(sent):
        assert client.loop(1) == 0
    return {topic for mid, topic in sent.items() if not answers[mid].is_failure}


def readable(client):
    heard, done = set(), []
    client.on_message = lambda _client, _data, message: heard.add(message.topic)
    client.on_unsubscribe = lambda *_: done.append(True)
    client.subscribe("#")
    client.unsubscribe("none")
    while not done:
        assert client.loop(1) == 0
    return heard


def test_each_user_writes_and_reads_its_own_topics_and_no_others(fleet, broker):
    clients = {user: login(fleet, user) for user in ("pond", "marsh.2", "centre", "technician", "viewer")}
    writes = {user: writable(client) for user, client in clients.items()}
    for name in "pond", "marsh.2":
        discovery = f"homeassistant/device/anuran/{name.replace('.', '_')}/config"
        assert writes[name] == {discovery, *(f"anuran/v1/{name}/{kind}" for kind in KINDS)}
    assert writes["viewer"] == set()
    assert {topic.rpartition("/")[2] for topic in writes["centre"]} == {"stored", "sound-check"}
    assert {topic.rpartition("/")[2] for topic in writes["technician"]} == {"update", "0"}
    for_pond = {f"anuran/v1/pond/{kind}" for kind in ("stored", "sound-check", "update")}
    assert readable(clients["pond"]) == {"anuran/models/abc/0", *for_pond}
    assert {*for_pond, "anuran/v1/centre-probe/stored", "anuran/v1/pond/excerpt"} <= readable(clients["centre"])
    assert {"anuran/v1/pond/state", "homeassistant/device/anuran/pond/config"} <= readable(clients["viewer"])


def test_the_certificate_passes_the_strict_check_of_python_3_13_under_every_name_it_has_had(fleet, broker, port):
    fleet_command("init", fleet, "--broker", f"frogs.example.org:{port}")
    broker.restart()
    context = ssl.create_default_context(cafile=fleet / "cards/pond/anuran/ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_STRICT

    def greet(name):
        context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname=name).close()

    for name in "frogs.example.org", "localhost", "127.0.0.1":
        greet(name)
    with pytest.raises(ssl.SSLCertVerificationError):
        greet("toads.example.org")
    assert card_config(fleet, "pond", fleet).link.broker == f"mqtts://frogs.example.org:{port}"


def test_no_key_that_signs_leaves_the_technicians_folder_and_others_can_read_nothing(fleet):
    keys = [(fleet / "keys" / name).read_text().splitlines()[1] for name in ("signing.key", "ca.key")]
    keys.append(Fleet(fleet).register.passwords["technician"])
    for path in (*fleet.glob("server/*"), *fleet.glob("cards/*/anuran/*")):
        assert not any(key in path.read_text() for key in keys) and path.stat().st_mode & 0o077 == 0
    assert fleet.stat().st_mode & 0o077 == 0


def test_adding_again_keeps_a_card_working_and_a_new_password_shuts_it_out(fleet, broker):
    stolen = card_config(fleet, "pond", fleet).link
    old = Connector(stolen, "pond")
    fleet_command("init", fleet)
    fleet_command("add", fleet, "pond", "--hours", "sunset to sunrise")
    broker.restart()
    until(old.connect).disconnect()
    fleet_command("add", fleet, "pond", "--new-password")
    broker.restart()
    with pytest.raises(BrokerError, match="refused"):
        old.connect()
    login(fleet, "pond").disconnect()


@pytest.mark.parametrize("address", ["", "mqtt://frogs", "frogs:port", "0.0.0.0", "ana:pw@frogs", "two words"])
def test_an_address_that_stations_could_not_use_makes_no_fleet(tmp_path, address):
    fleet_command("init", tmp_path / "fleet", "--broker", address, status=1)
    assert not (tmp_path / "fleet").exists()


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert "is not empty" in fleet_command("init", tmp_path, status=1).output
    assert "holds no fleet" in fleet_command("add", tmp_path, "pond", status=1).output
