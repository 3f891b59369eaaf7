"""The folder for the broker's machine: Mosquitto's files and the centre's options, with no key that can sign."""

import getpass
import hashlib
import re
import secrets
from base64 import b64encode
from pathlib import Path

from station.errors import StationError
from station.fleet.certificates import make_server_certificate
from station.fleet.folder import Fleet, write_private
from station.link.settings import BrokerSettings, checked

TEMPLATES = Path(__file__).with_name("templates")
_ITERATIONS = 101  # Mosquitto's own. Passwords of 128 random bits need no slow hash.


def broker_url(address: str) -> str:
    """From HOST, HOST:PORT or a URL."""
    url = address.strip() if "://" in address else f"mqtts://{address.strip()}"
    host, port, tls = checked(BrokerSettings, broker=url).address
    if not tls:
        raise StationError("A fleet's broker uses TLS, since passwords and sound travel to it. Give mqtts://HOST.")
    if "@" in url or not re.fullmatch(r"[\w.:-]+", host) or host in ("0.0.0.0", "::"):
        raise StationError(
            "Give the name or address at which stations will find the broker, such as frogs.example.org."
        )
    return f"mqtts://{f'[{host}]' if ':' in host else host}:{port}"


def centre_options(fleet: Fleet, folder: object) -> list[str]:
    """For a centre on the broker's machine, with its password and the authority's certificate in `folder`."""
    broker = f"mqtts://127.0.0.1:{fleet.login('centre').address.port}"
    files = ["--password-file", f"{folder}/centre.password", "--ca-file", f"{folder}/ca.crt"]
    return ["--broker", broker, "--username", "centre", *files]


def write_server(fleet: Fleet) -> None:
    register, address = fleet.register, fleet.login("centre").address
    authority = (fleet.keys / "ca.crt").read_text("ascii")
    passwords = register.passwords | {name: member.password for name, member in register.stations.items()}
    config = _template("mosquitto.conf").replace("listener 8883", f"listener {address.port}")
    files = {
        "ca.crt": authority,
        "anuran.conf": config,
        "mosquitto.conf": _in_place(config, fleet.server.resolve(), address.on_this_machine),
        "anuran.acl": _template("mosquitto.acl") + "".join(map(_home_assistant_rule, register.stations)),
        "anuran.passwords": "".join(f"{user}:{_hashed(password)}\n" for user, password in passwords.items()),
        "centre.password": f"{passwords['centre']}\n",
        "viewer.password": f"{passwords['viewer']}\n",
        "centre.options": f'BROKER_OPTIONS="{" ".join(centre_options(fleet, "/etc/anuran-centre"))}"\n',
        "install.sh": _template("install.sh"),
    }
    hosts = list(dict.fromkeys([*register.hosts, address.host, "localhost", "127.0.0.1"]))
    if hosts != register.hosts or not all((fleet.server / name).exists() for name in ("broker.crt", "broker.key")):
        key = (fleet.keys / "ca.key").read_text("ascii")
        files["broker.crt"], files["broker.key"] = make_server_certificate(hosts, authority, key)
    for name, text in files.items():
        write_private(fleet.server / name, text)
    register.hosts = hosts
    fleet.save()


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text("utf-8")


def _in_place(config: str, folder: Path, loopback_only: bool) -> str:
    """The same broker, run from where its files are. Another Mosquitto may well hold port 1883."""
    lines = [line for line in config.splitlines() if line and not line.startswith(("#", "listener 1883"))]
    text = re.sub(r"/etc/mosquitto(/certs)?", lambda _: folder.as_posix(), "\n".join(lines))
    if loopback_only:
        text = re.sub(r"(?m)^listener \d+", r"\g<0> 127.0.0.1", text)
    return (
        "# To run the broker from this folder: mosquitto -c mosquitto.conf. anuran.conf explains the settings.\n"
        f"user {getpass.getuser()}\npersistence_location {folder.as_posix()}/\n{text}\n"
    )


def _home_assistant_rule(station: str) -> str:
    """Home Assistant allows no dot in its topics, so the pattern misses these stations."""
    topic = f"homeassistant/device/anuran/{station.replace('.', '_')}/config"
    return f"\nuser {station}\ntopic write {topic}\n" if "." in station else ""


def _hashed(password: str) -> str:
    salt = secrets.token_bytes(12)
    key = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    return f"$7${_ITERATIONS}${b64encode(salt).decode()}${b64encode(key).decode()}"
