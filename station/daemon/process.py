"""What `station run` does to its own process: signals, the interpreter's settings, and restarting."""

import ctypes
import gc
import logging
import math
import mmap
import os
import re
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from station.daemon.config import Config
from station.daemon.service import Station
from station.errors import StationError

log = logging.getLogger(__name__)

SWITCH_SECONDS = 0.0001


def tune_interpreter() -> None:
    """Keep other threads and the garbage collector out of a frame's way. Call it once everything is loaded."""
    # By default a thread that is busy in Python keeps the interpreter from the detector for 5 ms at a time.
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()
    release_start_up_memory()


def release_start_up_memory() -> None:
    """Give back the freed heap, and unmap the libraries' code. Most of that, LLVM above all, never runs again.

    What does run is mapped again from the page cache as it is needed.
    """
    libc = ctypes.CDLL(None)
    with suppress(OSError, AttributeError):  # Other systems have no such file or function.
        libc.malloc_trim(0)
        mappings = re.findall(
            rb"(?ms)^(\w+)-(\w+) r-.p [^\n/]*/.*?^Anonymous: +(\d+)", Path("/proc/self/smaps").read_bytes()
        )
        for start, end, changed_kb in mappings:
            if not int(changed_kb):
                first = int(start, 16)
                libc.madvise(ctypes.c_void_p(first), ctypes.c_size_t(int(end, 16) - first), mmap.MADV_DONTNEED)


def serve(config: Config, duration: float = math.inf) -> None:
    """Run the station on its microphone until a signal or the end of `duration`."""
    # sounddevice points descriptor 2 at /dev/null whenever it starts PortAudio, which may take long or never end.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    logging.basicConfig(format="%(message)s", stream=sys.stderr, force=True)

    microphone = config.audio.open()
    slow = threading.Timer(5, log.info, ["Still loading. The first start compiles the detector, which takes longer."])
    slow.daemon = True
    slow.start()
    release_start_up_memory()
    try:
        station = Station(config, microphone)
    finally:
        slow.cancel()
    stop, crashed = threading.Event(), threading.Event()

    def end(*_: object) -> None:
        stop.set()
        microphone.wake()

    def crash(fault: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(fault)
        crashed.set()
        end()

    signal.signal(signal.SIGTERM, end)
    signal.signal(signal.SIGINT, end)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, end)
    threading.excepthook = crash
    tune_interpreter()

    until = time.monotonic() + duration
    health = station.run(stop, duration)
    left = until - time.monotonic()
    log.info("Stopped after %d frames, with %d dropped.", health["frames"], health["dropped_frames"])

    fault = None
    if crashed.is_set():
        fault = "A part of the station failed, as shown above."
    elif not health["frames"] and not stop.is_set() and health["microphone"] in ("absent", "stalled"):
        fault = f"Nothing was heard. {microphone.condition[1]}"
    if microphone.needs_restart:
        if left > 0 and not stop.is_set():
            _restart(left)
        # sounddevice's exit handler could hang.
        if fault:
            log.error("Error: %s", fault)
        os._exit(1 if fault else 0)
    if fault:
        raise StationError(fault)


def _restart(duration: float) -> NoReturn:
    log.warning("PortAudio needs a new process, so the station starts again.")
    if os.environ.get("NOTIFY_SOCKET"):
        os._exit(os.EX_TEMPFAIL)
    os.dup2(sys.stderr.fileno(), 2)
    arguments = sys.orig_argv[1:]
    for index, argument in enumerate(arguments):
        if argument == "--duration":
            arguments[index + 1] = str(duration)
        elif argument.startswith("--duration="):
            arguments[index] = f"--duration={duration}"
    os.execv(sys.executable, [sys.executable, *arguments])
