import base64
import io
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest

from station.audio.inputs import stream
from station.audio.inputs.ring import AudioInput, Ring
from station.audio.inputs.stream import Pacer
from station.daemon.config import load_config
from station.daemon.listening.timeline import Timeline
from station.errors import StationError
from tests.support import station
from tests.support.mosquitto import free_port, until

RATE = 16000


def follow(arrival, lost=(0, 0), stamped=True, seconds=90):
    """Send 64 ms packets that each hold their true time. Gives the timeline, and each block's error of time."""
    source, timeline, errors, position, now = AudioInput(), Timeline(), [], 0, 0
    pacer = Pacer(Ring(source, 1000, 1, 500), 1)
    for times in np.arange(0, seconds * 1000 // 64 * 64, dtype=np.float32).reshape(-1, 64, 1) / 1000:
        if not lost[0] <= (start := times.item(0)) < lost[1]:
            now = max(now, 1000 + arrival(start + 0.064))
            pacer.add(times, start if stamped else None, now)
        while heard := source.read(0):
            for block in timeline.add(heard):
                if block:
                    errors.append(abs(timeline.origin + position - 1000 - block.samples[0]))
                position = position + block.seconds if block else 0
    return timeline, errors


@pytest.mark.parametrize(
    "arrival",
    [
        lambda end: end + np.random.default_rng(int(end * 1000)).exponential(0.2) * (end > 1),
        lambda end: 18 if 10 < end < 18 else end,
        lambda end: end if end < 1 else 4 * np.ceil(end / 4),
        lambda end: end * 1.0002,
    ],
    ids=["jitter", "a stall", "bursts", "a slow clock"],
)
@pytest.mark.parametrize("stamped", [True, False])
def test_the_networks_delays_lose_no_sound(arrival, stamped):
    timeline, errors = follow(arrival, stamped=stamped)
    assert (timeline.overruns, timeline.lost_seconds) == (0, 0)
    assert len(errors) > 175 and max(errors) < 0.1


@pytest.mark.parametrize("stamped", [True, False])
def test_sound_that_the_sender_dropped_is_counted_and_leaves_later_times_right(stamped):
    timeline, errors = follow(lambda end: end, lost=(10, 15), stamped=stamped)
    assert timeline.overruns == 1 and timeline.lost_seconds == pytest.approx(5, abs=0.55)
    assert max(errors if stamped else errors[-100:]) < 0.1


@pytest.fixture
def camera(monkeypatch):
    """Serves a 1 kHz tone as AAC in real time while `on` is set, to those who know its password."""
    tone = 0.3 * np.sin(2 * np.pi * 1000 * np.arange(30 * RATE, dtype=np.float32) / RATE)
    with av.open(encoded := io.BytesIO(), "w", "adts") as file:
        sound = file.add_stream("aac", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
        frame.sample_rate = RATE
        file.mux(sound.encode(frame) + sound.encode(None))
    content, on = encoded.getvalue(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
            self.send_response(401 if not known else 200 if on.is_set() else 503)
            self.send_header("WWW-Authenticate", 'Basic realm="pond"')
            if recording := "recording" in self.path:
                self.send_header("Content-Length", len(content) * known)
            self.end_headers()
            for first in range(0, len(content) * known, step := len(content) // 300):
                if not on.is_set():
                    return
                self.wfile.write(content[first : first + step])
                time.sleep(0 if recording else 0.1)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(stream, "RETRY_SECONDS", 0.05)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.on, server.host, server.handle_error = on, f"127.0.0.1:{server.server_port}", lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        on.set()
        yield server
        on.clear()
        server.shutdown()


def connect(url):
    source = load_config(None, {"audio": {"device": url, "block_ms": 100}}).audio.open()
    source.start()
    return source


def test_a_stream_is_heard_cut_and_heard_again(camera):
    source = connect(f"http://me:hunter2@{camera.host}/live?key=hunter2")
    for _ in range(2):
        blocks = [until(lambda: source.read(0.1)) for _ in range(5)]
        assert blocks[0].first and source.condition == ("listening", None)
        assert np.abs(np.fft.rfft(blocks[-1].samples)).argmax() == 100 and blocks[-1].rate == RATE
        camera.on.clear()
        until(lambda: not source.read(0.1) and source.condition[0] == "absent")
        assert camera.host in source.condition[1] and "hunter2" not in source.condition[1]
        camera.on.set()
    source.close()


@pytest.mark.parametrize(
    ("login", "path", "cause"), [("me:frog", "live", "401"), ("me:hunter2", "recording", "replay")]
)
def test_a_wrong_password_or_a_mere_file_is_named_as_the_cause(camera, login, path, cause):
    source = connect(f"http://{login}@{camera.host}/{path}")
    assert cause in until(lambda: source.condition[1]) and source.read(0) is None
    source.close()


def test_a_password_in_the_address_is_never_shown():
    url = f"rtsp://me:hunter2@127.0.0.1:{free_port()}/user=me&password=hunter2"
    done = station("run", "--device", url, "--duration", 2, check=False)
    assert done.returncode == 1 and "Connection refused" in done.stderr and "hunter2" not in done.stdout + done.stderr
    for mistyped in ("rtsp://me:hunter2/x@127.0.0.1/", "rtsp://hunter2:1/x@127.0.0.1/", "rtps://me:hunter2@127.0.0.1"):
        with pytest.raises(StationError) as fault:
            connect(mistyped)
        assert "hunter2" not in str(fault.value)
