"""The fleet's folder. `fleet.json` and `keys/` are the originals, from which `server/` and `cards/` are written."""

import secrets
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from station.atomic import atomic_path
from station.errors import StationError
from station.fleet.certificates import make_authority
from station.link.settings import BrokerSettings
from station.protocol.updates import Update

REGISTER = "fleet.json"
USERS = ("centre", "technician", "viewer")

Tables = dict[str, dict[str, Any]]
"""Settings, arranged as in a station's file."""


def new_password() -> str:
    return secrets.token_hex(16)


class Member(BaseModel):
    """A station of the fleet. `settings` go on its card, and `update` is the last that was pushed to it."""

    password: str = Field(default_factory=new_password)
    settings: Tables = {}
    update: Update | None = None


class Register(BaseModel):
    format_version: Literal[1] = 1
    broker: str
    hosts: list[str] = []
    """The names in the broker's certificate. Earlier ones stay, for the stations that still use them."""
    passwords: dict[str, str] = Field(default_factory=lambda: {user: new_password() for user in USERS})
    stations: dict[str, Member] = {}


def write_private(path: Path, text: str) -> None:
    """For the owner's eyes alone, and with the line ends that Linux wants, whatever this system is."""
    with atomic_path(path) as draft:
        draft.touch(0o600)
        draft.write_bytes(text.encode())


class Fleet:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.keys, self.server, self.cards, self.models = (
            folder / name for name in ("keys", "server", "cards", "models")
        )
        try:
            self.register = Register.model_validate_json((folder / REGISTER).read_bytes())
        except ValidationError:
            raise StationError(
                f"{folder / REGISTER} is damaged, or from a newer release. Restore it from a backup, or upgrade."
            ) from None

    def save(self) -> None:
        write_private(self.folder / REGISTER, self.register.model_dump_json(indent=1))

    @property
    def signing_key(self) -> Ed25519PrivateKey:
        path = self.keys / "signing.key"
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise StationError(f"{path} is not the fleet's signing key. Restore it from a backup.")
        return key

    @property
    def public_key(self) -> str:
        return b64encode(self.signing_key.public_key().public_bytes_raw()).decode()

    def login(self, user: str) -> BrokerSettings:
        password = self.register.passwords[user]
        return BrokerSettings.model_validate(
            {"broker": self.register.broker, "username": user, "password": password, "ca_file": self.keys / "ca.crt"}
        )


def create_fleet(folder: Path, broker: str) -> None:
    if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise StationError(f"{folder} is not empty, and holds no fleet. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    certificate, key = make_authority()
    signing_key = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    for name, text in {"ca.crt": certificate, "ca.key": key, "signing.key": signing_key.decode()}.items():
        write_private(folder / "keys" / name, text)
    if not (folder / ".gitignore").exists():
        write_private(folder / ".gitignore", "*\n")
    write_private(folder / REGISTER, Register(broker=broker).model_dump_json(indent=1))


@contextmanager
def open_fleet(folder: Path) -> Iterator[Fleet]:
    """Waits for any other command that has it open."""
    if not (folder / REGISTER).is_file():
        raise StationError(f"{folder} holds no fleet. Make one with: station fleet init {folder}")
    with FileLock(folder / ".lock"):
        yield Fleet(folder)
