"""A microphone without hardware: a private PulseAudio server whose null sink PortAudio hears as "pulse"."""

import ctypes.util
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import missing, program


class VirtualMicrophone:
    """Plugged in on entry. A process hears it when it is started with `environment`."""

    def __init__(self, rate=48000, channels=1, prompt=True):
        """Unless it is `prompt`, the first block can take 2 s, and the server wakes its clients less often."""
        if not ctypes.util.find_library("portaudio"):
            missing("libportaudio2 is not installed")
        self.sink = f"module-null-sink sink_name=pond rate={rate} channels={channels} norewinds={int(prompt)}"
        # The path of a Unix socket is limited to about 100 bytes, which pytest's folders can exceed.
        self.folder = tempfile.TemporaryDirectory()
        self.socket = Path(self.folder.name, "native")
        self.environment = os.environ | {
            "PULSE_SERVER": f"unix:{self.socket}",
            "XDG_RUNTIME_DIR": self.folder.name,
            "HOME": self.folder.name,
        }
        self.server = None
        self.players = []

    def __enter__(self):
        self.plug()
        return self

    def __exit__(self, *_):
        self.unplug()
        self.folder.cleanup()

    def plug(self):
        protocol = f"module-native-protocol-unix auth-anonymous=1 socket={self.socket}"
        options = ["-n", "--daemonize=no", "--exit-idle-time=-1", "--disable-shm=yes", "--use-pid-file=no"]
        self.server = self._start("pulseaudio", *options, "-L", self.sink, "-L", protocol)
        deadline = time.monotonic() + 30
        while self._start("pactl", "set-default-source", "pond.monitor").wait():
            assert time.monotonic() < deadline, "PulseAudio did not start"
            time.sleep(0.05)

    def unplug(self):
        for process in filter(None, [*self.players, self.server]):
            process.kill()
            process.wait()
        self.server, self.players = None, []
        self.socket.unlink(missing_ok=True)

    def stall(self):
        self.server.send_signal(signal.SIGSTOP)

    def resume(self):
        self.server.send_signal(signal.SIGCONT)

    def play(self, path):
        """Start playing an audio file, and return the player's process."""
        self.players.append(self._start("paplay", "-d", "pond", path))
        return self.players[-1]

    def hiss(self):
        """Keep the input from digital silence with faint noise, as every real microphone does."""
        noise = ["--raw", "--format=s16le", "--channels=1", "--volume=6000", "/dev/urandom"]
        self.players.append(self._start("paplay", "-d", "pond", *noise))

    def _start(self, name, *arguments):
        return subprocess.Popen([program(name), *map(str, arguments)], env=self.environment, stderr=subprocess.DEVNULL)
