"""How soon `station run` hears a microphone again after each kind of fault.

    python -m benchmarks.recovery

The time runs from the microphone's return to the first sample of the next clip. It fails if one is over 10 s.
"""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from station.audio.inputs.ring import monotonic
from tests.support import STATION
from tests.support.microphone import VirtualMicrophone
from tests.support.mosquitto import Mosquitto, Subscriber, until

FAULT_SECONDS = 15  # Longer than the ring buffer, and than PulseAudio's own.


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(Path(folder)) as broker,
        Subscriber(broker.port) as heard,
        VirtualMicrophone(prompt=False) as microphone,
    ):

        def plug():
            microphone.plug()
            microphone.hiss()

        def renumber():
            alias = "pcm.another { type pulse }\npcm.camera { type pulse }\n"
            Path(microphone.environment["HOME"], ".asoundrc").write_text(alias)
            plug()

        faults = {
            "absent at start": (lambda: until(lambda: heard.json("health"), 300), plug),
            "unplugged": (microphone.unplug, plug),
            "renumbered": (microphone.unplug, renumber),
            "silent": (lambda: microphone.players[-1].kill(), microphone.hiss),
            "stalled, PortAudio hung": (microphone.stall, microphone.resume),
            "overrun": (lambda: station.send_signal(signal.SIGSTOP), lambda: station.send_signal(signal.SIGCONT)),
        }
        microphone.unplug()
        command = [*STATION, "run", "--device", "pulse", "--broker", broker.url, "--state-dir", folder]
        station = subprocess.Popen(command, env=microphone.environment)
        returns = {}
        try:
            for name, (cause, mend) in faults.items():
                cause()
                time.sleep(FAULT_SECONDS)
                returns[name] = monotonic(), heard.json("health")[-1]["microphone"]
                mend()
                until(lambda: heard.json("health")[-1]["microphone"] == "listening")
                time.sleep(3)
        finally:
            station.send_signal(signal.SIGCONT)
            station.terminate()
            station.wait()
        until(lambda: heard.json("status")[-1]["status"] == "offline")
        clips, health = heard.json("clip"), heard.json("health")[-1]

    delays = []
    for name, (returned, state) in returns.items():
        delays.append(min(clip["mono"] for clip in clips if clip["mono"] > returned - 2) - returned)
        print(f"{name:25} health said {state:10} heard again after {delays[-1]:4.1f} s")
    print(f"Freezing the station for {FAULT_SECONDS} s dropped {health['dropped_frames']} frames.")
    sys.exit(max(delays) > 10)


if __name__ == "__main__":
    main()
