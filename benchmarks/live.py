"""`station run` on PortAudio, publishing a real chorus to a real Mosquitto.

    python -m benchmarks.live DATA [--seconds 600] [--block-ms 10]

DATA is the folder that holds europe/. For each block size it prints frame latency, dropped frames, the whole process's
CPU time for each 10 ms frame, its peak memory, the time from launch to the first frame, and how long after its end a
call reaches a subscriber. It fails if a frame is dropped or a call is late.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import soundfile

from station.audio.files.reader import read_audio
from station.audio.inputs.ring import monotonic
from station.audio.resample import resample
from tests.support import STATION
from tests.support.microphone import VirtualMicrophone
from tests.support.mosquitto import Mosquitto, Subscriber, until

RATE = 48000
CHORUS_SECONDS = 30
SPECIES = ("Alytes obstetricans", "Epidalea calamita", "Hyla meridionalis")
LOOK_AHEAD_SECONDS = 0.03  # The first frame, and the two that its window needs.


def chorus(data, rate=RATE):
    """Three species at once, each from the largest of its recordings, at equal loudness."""
    voices = []
    for species in SPECIES:
        samples, own_rate = read_audio(max((data / "europe" / species).iterdir(), key=lambda path: path.stat().st_size))
        voice = np.resize(resample(samples[: CHORUS_SECONDS * own_rate], own_rate, rate), CHORUS_SECONDS * rate)
        voices.append(voice / voice.std())
    mix = sum(voices)
    return (0.5 * mix / np.abs(mix).max()).astype(np.float32)


class Timer(Subscriber):
    def __init__(self, port):
        self.delays = []
        super().__init__(port)

    def receive(self, topic, payload):
        super().receive(topic, payload)
        if topic.endswith("/call"):
            call = json.loads(payload)
            self.delays.append(monotonic() - (call["mono"] + call["end"] - call["start"]))


def cpu_seconds(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def measure(sound, block_ms, seconds):
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(Path(folder)) as broker,
        Timer(broker.port) as heard,
        VirtualMicrophone(RATE, prompt=False) as microphone,
    ):
        microphone.play(sound)
        time.sleep(2)
        options = ["--block-ms", str(block_ms), "--broker", broker.url, "--state-dir", folder]
        launched = monotonic()
        process = subprocess.Popen([*STATION, "run", *options], env=microphone.environment)
        try:
            until(lambda: any(health["microphone"] == "listening" for health in heard.json("health")), 300)
            cpu, began = cpu_seconds(process.pid), monotonic()
            time.sleep(seconds)
            share = (cpu_seconds(process.pid) - cpu) / (monotonic() - began)
            peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        finally:
            process.terminate()
            process.wait()
        until(lambda: heard.json("status")[-1]["status"] == "offline")
        health, first_clip = heard.json("health")[-1], heard.json("clip")[0]
    first_frame = first_clip["mono"] + max(block_ms / 1000, LOOK_AHEAD_SECONDS) + health["latency_ms"]["max"] / 1000
    return {
        "block_ms": block_ms,
        **{name: health[name] for name in ("frames", "dropped_frames", "latency_ms")},
        "cpu_us_per_frame": round(1e4 * share, 1),
        "peak_memory_mb": round(peak_kb * 1024 / 1e6),
        "first_frame_s": round(first_frame - launched, 2),
        "calls": len(heard.delays),
        "call_delay_s": {"p50": round(np.median(heard.delays), 2), "max": round(max(heard.delays), 2)},
    }


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--seconds", default=60, help="For each block size.")
@click.option("--block-ms", "blocks_ms", multiple=True, default=(10, 500))
def main(data, seconds, blocks_ms):
    subprocess.run([*STATION, "bench", "--seconds", "1"], capture_output=True, check=True)  # Compiles the kernels.
    missed = False
    with tempfile.NamedTemporaryFile(suffix=".wav") as sound:
        soundfile.write(sound.name, np.tile(chorus(data), seconds // CHORUS_SECONDS + 3), RATE)
        for block_ms in blocks_ms:
            figures = measure(sound.name, block_ms, seconds)
            print(json.dumps(figures), flush=True)
            missed |= figures["dropped_frames"] > 0 or figures["call_delay_s"]["max"] > 2 + block_ms / 1000
    sys.exit(missed)


if __name__ == "__main__":
    main()
