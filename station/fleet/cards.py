"""The folder that makes an installed card into one station: writing it at a desk, and taking it in at boot."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from station.atomic import atomic_path
from station.errors import StationError
from station.fleet.folder import Fleet, Tables, write_private

FOLDER = "anuran"
SETTINGS, PASSWORD, AUTHORITY, OUTCOME = "station.toml", "password", "ca.crt", "outcome.txt"
_TAKEN = "station.old"

# What belongs to one station, and so must not outlive the copying of its card.
_IDENTITY = {
    "link": ("station_id", "broker", "username", "password", "password_file", "ca_file", "cert_file", "key_file"),
    "site": ("name", "latitude", "longitude"),
}
# What earlier folders set, which must not outlive them either.
_LAST_FOLDER = "card.toml"


def card_settings(fleet: Fleet, station: str) -> Tables:
    link = {"station_id": station, "broker": fleet.register.broker, "password_file": PASSWORD, "ca_file": AUTHORITY}
    own = fleet.register.stations[station].settings
    return own | {
        "link": {"send_audio": True, **own.get("link", {}), **link},
        "fleet": {"public_key": fleet.public_key},
    }


def write_card(fleet: Fleet, station: str) -> None:
    heading = f"# Copy this folder, {FOLDER}, to the boot partition of station {station}'s card.\n\n"
    files = {
        SETTINGS: heading + tomlkit.dumps(card_settings(fleet, station)),
        PASSWORD: f"{fleet.register.stations[station].password}\n",
        AUTHORITY: (fleet.keys / "ca.crt").read_text("ascii"),
    }
    for name, text in files.items():
        write_private(fleet.cards / station / FOLDER / name, text)


def take_in(mounts: Iterable[Path], settings: Path, check: Callable[[Path], object]) -> str | None:
    """Move the card folder on the boot partition, if any, into the station's `settings`, and give the station's id.

    `check` raises StationError for a file of settings that a station could not start on. The folder is emptied last,
    so whenever the power is cut, the next boot finishes the job.
    """
    # People copy the station's folder as readily as the one inside it.
    places = {folder for mount in mounts for pattern in (FOLDER, f"*/{FOLDER}") for folder in mount.glob(pattern)}
    folders, station = [folder for folder in places if (folder / SETTINGS).exists()], None
    try:
        if len(folders) > 1:
            raise StationError("The card holds folders for several stations. Leave one.")
        for folder in folders:
            station = _merge(folder, settings, check)
            _flush()
            _note(folder, f"This card is station {station}. Its settings and password have been moved off here.")
            (folder / SETTINGS).replace(folder / _TAKEN)
    except (StationError, OSError) as error:
        for folder in folders:
            _note(folder, f"Not taken in. {error}")
        raise
    for folder in places:
        if (folder / _TAKEN).exists():
            _flush()
            for name in PASSWORD, AUTHORITY, _TAKEN:
                _erase(folder / name)
            _flush()
    return station


def _merge(folder: Path, settings: Path, check: Callable[[Path], object]) -> str:
    """What the image says of its hardware, such as the microphone, stays unless the folder says otherwise."""
    check(folder / SETTINGS)
    card, document = _read(folder / SETTINGS), _read(settings)
    if not (station := card.get("link", {}).get("station_id")):
        raise StationError(f"{folder / SETTINGS} names no station. Copy the folder from `station fleet add` again.")
    for name in PASSWORD, AUTHORITY:
        if not (folder / name).is_file() or not (folder / name).stat().st_size:
            raise StationError(f"{folder / name} is missing or empty. Copy the folder again, and eject the card.")
    for table, keys in (*_IDENTITY.items(), *_read(settings.with_name(_LAST_FOLDER)).items()):
        for key in keys:
            document.get(table, {}).pop(key, None)
    for table, values in card.items():
        document.setdefault(table, tomlkit.table()).update(values)
    with atomic_path(settings) as draft:
        _install(draft, tomlkit.dumps(document).encode())
        check(draft)
        for name, source in {PASSWORD: PASSWORD, AUTHORITY: AUTHORITY, _LAST_FOLDER: SETTINGS}.items():
            with atomic_path(settings.with_name(name)) as copy:
                _install(copy, (folder / source).read_bytes())
    return str(station)


def _read(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
    except (TOMLKitError, UnicodeError) as error:
        raise StationError(f"{path} is not TOML: {error}.") from None


def _install(path: Path, content: bytes) -> None:
    """Readable by the group that the installer gave the folder, which is the station's."""
    path.touch(0o600)
    shutil.chown(path, group=path.parent.stat().st_gid)
    path.chmod(0o640)
    path.write_bytes(content)


def _erase(path: Path) -> None:
    """Deleting alone would leave it for any undelete tool."""
    if path.exists():
        with path.open("r+b") as stream:
            stream.write(bytes(path.stat().st_size))
            stream.flush()
            os.fsync(stream.fileno())
        path.unlink()


def _note(folder: Path, text: str) -> None:
    (folder / OUTCOME).write_text(f"{text}\n", "utf-8")


def _flush() -> None:
    if sys.platform != "win32":
        os.sync()
