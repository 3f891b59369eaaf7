"""What the station costs on this machine, measured by running it."""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from station.audio.inputs.playback import Playback
from station.daemon.config import load_config
from station.daemon.process import tune_interpreter
from station.daemon.service import Station

SETTLE_SECONDS = 1


def measure(
    samples: NDArray[np.float32], rate: int, block_ms: int, seconds: float, model: Path | None
) -> dict[str, Any]:
    """Play `samples` in real time through the ring buffer, the detector and a temporary journal."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        tables: Any = {"link": {"state_dir": folder}, "detect": {"model_dir": model}, "clock": {"trusted": True}}
        config = load_config(None, tables, environment=False)
        station = Station(config, Playback(samples, rate, block_ms=block_ms, repeat=True), quiet=True)
        tune_interpreter()
        stop = threading.Event()
        running = pool.submit(station.run, stop)
        try:
            time.sleep(SETTLE_SECONDS + block_ms / 2000)
            cpu, began = time.process_time(), time.monotonic()
            time.sleep(seconds)
            share = (time.process_time() - cpu) / (time.monotonic() - began)
        finally:
            stop.set()
        health = running.result()
    return {
        "block_ms": block_ms,
        "cpu_percent": round(100 * share, 2),
        "headroom": round(1 / share, 1),
        **{name: health[name] for name in ("latency_ms", "frames", "dropped_frames", "memory_mb")},
    }
