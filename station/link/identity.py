"""Telling this machine, this boot and this state folder from their copies.

People image one card for ten stations, and restore cards from backups. A copy holds all that the original wrote, so
only what lies outside the files can tell the two apart.
"""

import hashlib
import re
import socket
from contextlib import suppress
from pathlib import Path

from station.atomic import atomic_path

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
MACHINE_ID = Path("/etc/machine-id")
SYSTEM = Path("/sys")
_FIRST_HARDWARE = "hardware"


def boot() -> str:
    """Changes when the machine restarts. Empty off Linux."""
    return _text(BOOT_ID)[:8]


def origin(stamp: Path) -> str:
    """Changes with the boot, and when the stamp is touched, copied or restored: no copy keeps a file's ctime."""
    with suppress(FileNotFoundError):
        status = stamp.stat()
        return f"{boot()} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    return "no stamp"


def hardware() -> str:
    """The board's serial number, or else the address burnt into its first built-in network port. May be empty."""
    ports = (
        port
        for port in sorted(SYSTEM.glob("class/net/*"))
        if (port / "device").exists() and "/usb" not in str(port.resolve()) and _text(port / "addr_assign_type") == "0"
    )
    return _text(SYSTEM / "firmware/devicetree/base/serial-number") or next(
        (_text(port / "address") for port in ports), ""
    )


def default_station_id(state_dir: Path) -> str:
    """The host name and a mark of this machine, since a fleet of fresh Pis shares one name."""
    host = re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname().split(".")[0]).strip("-")[:50] or "station"
    software = host
    with suppress(OSError):
        software = f"{host}-{hashlib.sha256(MACHINE_ID.read_bytes()).hexdigest()[:4]}"
    board = hardware()
    # A folder that has a journal under the id without the hardware keeps that id, on the hardware that first used it.
    with suppress(OSError):
        if (state_dir / f"journal-{software}.sqlite").exists() and _text(state_dir / _FIRST_HARDWARE) in ("", board):
            return software
    return f"{host}-{hashlib.sha256(board.encode()).hexdigest()[:6]}" if board else software


def note_hardware(state_dir: Path) -> None:
    if not (state_dir / _FIRST_HARDWARE).exists() and (board := hardware()):
        with suppress(OSError), atomic_path(state_dir / _FIRST_HARDWARE) as draft:
            draft.write_text(board)


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip("\0\n ")
    return ""
