"""The virtual Pi itself: qemu, with a root shell on a serial port."""

import socket
import subprocess
import tarfile
from pathlib import Path

from tests.support.mosquitto import until

MEMORY_MB = 512
HATCH_BYTES = 2**25
# A Pi has no clock chip. qemu's cannot be taken out, so it is one that has lost its battery.
WRONG_DATE = "2000-01-01T00:00:00"
KERNEL_OPTIONS = (
    "root=/dev/vda ro console=ttyS0 quiet net.ifnames=0 no_timer_check",
    # To boot sooner. With fixed addresses, qemu translates each library once and not once a process.
    "norandmaps mitigations=off cryptomgr.notests init_on_alloc=0 audit=0 lsm=capability",
    "modprobe.blacklist=floppy,ata_piix,ata_generic,pcspkr,psmouse,serio_raw,i2c_piix4,button,evdev,joydev,qemu_fw_cfg",
)


class Machine:
    """Leaving its context is a power cut: what the guest has not yet written to the card is lost."""

    def __init__(self, folder: Path, root: Path, read_only: bool = False) -> None:
        port = folder / "shell.socket"
        port.unlink(missing_ok=True)
        self._hatch = folder / "hatch.img"
        self._hatch.write_bytes(bytes(HATCH_BYTES))
        card = "format=raw,if=virtio,cache=unsafe"
        self._process = subprocess.Popen(
            [
                *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-m", str(MEMORY_MB)),
                *("-accel", "tcg", "-cpu", "Nehalem", "-rtc", f"base={WRONG_DATE}"),
                *("-kernel", next(root.glob("boot/vmlinuz-*")), "-initrd", root / "initrd.small"),
                *("-append", " ".join(KERNEL_OPTIONS)),
                *("-drive", f"file={folder / 'card.img'},{card}{',readonly=on' * read_only}"),
                *("-drive", f"file={folder / 'boot.img'},{card}"),
                *("-drive", f"file={self._hatch},{card}"),
                *("-nic", "user,model=virtio-net-pci,ipv6=off", "-device", "virtio-rng-pci"),
                *("-chardev", f"file,id=console,path={folder / 'console.log'},append=on", "-serial", "chardev:console"),
                *("-serial", f"unix:{port},server=on"),
            ],
            stderr=subprocess.DEVNULL,
        )
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(900)
        self._lines = self._socket.makefile(errors="replace")
        try:
            until(lambda: self._socket.connect_ex(str(port)) == 0)
            self._read_until("READY")
        except BaseException:
            self.cut()
            raise

    def sh(self, script: str) -> str:
        self._socket.sendall(f"({script}) </dev/null; printf '\\nDONE\\n'\n".encode())
        return self._read_until("DONE")

    def fetch(self, folder: str, pattern: str, destination: Path) -> None:
        """Copy files as the guest sees them now, through a spare disk, so that nothing is synced to the card."""
        self.sh(f"cd {folder}; tar -c {pattern} | dd of=/dev/vdc bs=64k conv=fsync")
        with tarfile.open(self._hatch) as archive:
            archive.extractall(destination, filter="data")

    def cut(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()

    def _read_until(self, mark: str) -> str:
        lines = []
        for line in self._lines:
            if line.strip().endswith(mark):
                return "".join(lines).strip()
            lines.append(line)
        raise RuntimeError("The virtual Pi has stopped. See console.log.")
