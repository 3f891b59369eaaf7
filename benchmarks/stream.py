"""`station run` on a real RTSP server: heard, held up, cut and heard again.

    python -m benchmarks.stream DATA [--mediamtx PROGRAM]

PyAV publishes a chorus as AAC to MediaMTX on loopback, and the station reads it with a password. The server is frozen
for 3 s, which must lose no sound, and then killed and started again.
"""

import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import av
import click
import numpy as np

from benchmarks.live import RATE, chorus, watch
from station.audio.inputs.ring import monotonic
from tests.support import STATION
from tests.support.mosquitto import Mosquitto, Subscriber, free_port, until

PASSWORD = "hunter2"
PACKET = 1024


def camera(url, sound, stop):
    while not stop.wait(0.2):
        with suppress(av.error.FFmpegError), av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output:
            stream, began = output.add_stream("aac", RATE, layout="mono"), time.monotonic()
            for first in range(0, sys.maxsize, PACKET):
                if stop.wait(max(0, began + first / RATE - time.monotonic())):
                    break
                samples = sound.take(np.arange(first, first + PACKET), mode="wrap")
                frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
                frame.sample_rate, frame.pts = RATE, first
                output.mux(stream.encode(frame))


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--mediamtx", default="mediamtx")
def main(data, mediamtx):
    port, stop, sound = free_port(), threading.Event(), chorus(data)
    url = f"rtsp://pond:{PASSWORD}@127.0.0.1:{port}/pond"
    user = {"user": "pond", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "authInternalUsers": [user]}
    settings |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"logLevel": "error", "paths": {"pond": {}}}
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker, Subscriber(broker.port) as heard:

        def reaches(*states):
            return until(lambda: [one for one in heard.json("health")[-1:] if one["microphone"] in states], 300)[0]

        (config := Path(folder, "mediamtx.yml")).write_text(json.dumps(settings))
        server = subprocess.Popen([mediamtx, config], cwd=folder)
        threading.Thread(target=camera, args=(url, sound, stop)).start()
        options = ["--device", url, "--block-ms", "1000", "--broker", broker.url, "--state-dir", folder]
        station = subprocess.Popen([*STATION, "run", *options], stderr=subprocess.PIPE, text=True)
        try:
            reaches("listening")
            ((cpu, _),) = watch(station.pid, [30])
            server.send_signal(signal.SIGSTOP)
            time.sleep(3)
            server.send_signal(signal.SIGCONT)
            time.sleep(10)
            server.kill()
            server.wait()
            cut = reaches("stalled", "absent")
            server, returned = subprocess.Popen([mediamtx, config], cwd=folder), monotonic()
            reaches("listening")
            time.sleep(10)
        finally:
            stop.set()
            station.terminate()
            log = station.communicate()[1]
            server.kill()
            server.wait()
        until(lambda: heard.json("status")[-1]["status"] == "offline")
    again = min(clip["mono"] for clip in heard.json("clip") if clip["mono"] > returned) - returned
    calls = [sum((call["mono"] > returned) == after for call in heard.json("call")) for after in (False, True)]
    shown = PASSWORD in log or any(PASSWORD.encode() in payload for _, payload in heard.messages)
    print(f"{log}CPU: {cpu:.0f} µs for each 10 ms. The freeze dropped {cut['dropped_frames']} frames.")
    print(f"Heard again {again:.1f} s after the server's return. Calls before and after: {calls}.")
    sys.exit(bool(cut["dropped_frames"] or shown or not all(calls)))


if __name__ == "__main__":
    main()
