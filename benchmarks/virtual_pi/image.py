"""The virtual Pi's card: Debian, with the station put on it by the real installer. All of it is built on the host."""

import os
import shutil
import subprocess
from pathlib import Path

PROJECT = Path(__file__).parents[2]
SUITE = "trixie"  # What Raspberry Pi OS is made from.
PACKAGES = "linux-image-amd64,tiny-initramfs,systemd-sysv,udev,kmod,chrony,e2fsprogs,dosfstools,iproute2"
MODULES = "virtio_pci,virtio_blk,crc32c_generic,ext4"
# Code for any processor, so that kernels compiled on the host are found by the emulated one.
ANY_PROCESSOR = {"NUMBA_CPU_NAME": "generic"}

# What a Pi would have from its hardware, its owner and its pond, and a root shell on the second serial port.
FILES = {
    "etc/hostname": "raspberrypi\n",
    "etc/fstab": "/dev/vda / ext4 defaults,noatime 0 1\n/dev/vdb /boot/firmware vfat defaults 0 0\n",
    "etc/udev/rules.d/90-alsa-restore.rules": "",
    "etc/udev/rules.d/60-persistent-storage.rules": "",
    "etc/modules-load.d/microphone.conf": "snd-aloop\nvirtio_net\n",
    "etc/chrony/chrony.conf": "server 10.0.2.2 iburst minpoll 2\nmakestep 1 -1\nrtcsync\n",
    "etc/systemd/system.conf.d/emulated.conf": "[Manager]\nDefaultEnvironment=NUMBA_CPU_NAME=generic\n"
    "DefaultDeviceTimeoutSec=10min\nDefaultTimeoutStartSec=10min\n",
    "etc/systemd/system/wire.service": """\
[Unit]
After=systemd-modules-load.service
[Service]
Type=oneshot
ExecStart=sh -c 'ip link set eth0 up && ip address add 10.0.2.15/24 dev eth0'
[Install]
WantedBy=multi-user.target
""",
    # What is played into one end of the loopback card is what a capture from its other end hears.
    "etc/systemd/system/toad.service": """\
[Unit]
After=sound.target
Before=anuran-station.service
[Service]
ExecStart=sh -c 'while cat /boot/firmware/toad.raw; do :; done | aplay -q -D hw:Loopback,1 -f S16_LE -r 48000'
Restart=always
RestartSec=2
[Install]
WantedBy=multi-user.target
""",
    "etc/systemd/system/serial-shell.service": """\
[Service]
ExecStart=sh -c 'stty raw -echo; echo READY; cat | sh 2>&1'
TTYPath=/dev/ttyS1
StandardInput=tty
StandardOutput=tty
[Install]
WantedBy=multi-user.target
""",
}
# Each costs seconds of every emulated boot.
UNWANTED = """
apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
getty.target getty-static.service serial-getty@ttyS0.service systemd-logind.service systemd-binfmt.service
proc-sys-fs-binfmt_misc.automount dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount sys-kernel-tracing.mount
sys-kernel-config.mount sys-fs-fuse-connections.mount modprobe@drm.service modprobe@fuse.service
modprobe@configfs.service modprobe@efi_pstore.service alsa-restore.service systemd-user-sessions.service
systemd-random-seed.service systemd-sysctl.service
systemd-udev-load-credentials.service
""".replace("\n", " ")


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True)


def inside(root: Path, script: str) -> None:
    """Run a script in the card's file system, with mounts that nothing else sees."""
    environment = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", **ANY_PROCESSOR}
    if authorities := os.environ.get("PIP_CERT"):
        environment["PIP_CERT"] = f"/tmp/{Path(shutil.copy(authorities, root / 'tmp')).name}"
    enter = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$0" sh -ec "$1"'
    subprocess.run(["unshare", "--mount", "sh", "-c", enter, root, script], env=environment, check=True)


def build_system(root: Path) -> None:
    """Kept between runs, since it takes longest and does not depend on the station."""
    if not (root / "initrd.small").exists():
        shutil.rmtree(root, ignore_errors=True)
        run("mmdebstrap", "--variant=minbase", f"--include={PACKAGES}", SUITE, root, "http://deb.debian.org/debian")
        inside(root, f'mktirfs -o /initrd.small -m no -M no --include-modules={MODULES} "$(ls /lib/modules)"')
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    inside(root, f"mkdir -p /boot/firmware; systemctl -q enable wire toad serial-shell; systemctl -q mask {UNWANTED}")


def install_station(root: Path) -> None:
    """Install the checkout's last commit. From the second run on, this is an upgrade."""
    source = root / "usr/src/anuran-station"
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir(parents=True)
    run("sh", "-c", 'git -C "$0" archive HEAD | tar -x -C "$1"', PROJECT, source)
    shutil.rmtree(root / "etc/anuran-station", ignore_errors=True)
    inside(root, "/usr/src/anuran-station/deploy/install.sh")


def write_image(root: Path, image: Path) -> None:
    image.unlink(missing_ok=True)
    run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root, image, "4G")


def write_boot_partition(file: Path, image: Path) -> None:
    image.unlink(missing_ok=True)
    run("mkfs.vfat", "-C", image, 16_384)
    run("mcopy", "-i", image, file, "::")
