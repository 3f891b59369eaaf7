"""Shares recordings among processes, on this machine or on a Dask cluster. Results come back in order."""

import itertools
import logging
import multiprocessing
import os
import re
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from station.errors import StationError, needs_extra
from station.replay.inputs import Input
from station.replay.listen import Result, listen
from station.replay.packing import Packed, Runner, packed, unpacked
from station.replay.settings import Settings

log = logging.getLogger(__name__)

# Small files travel together, as handing over a task costs as much as hearing a second of sound.
TASK_BYTES, TASK_FILES = 2_000_000, 32
# Enough that one long file does not leave the other workers idle while its result is awaited.
TASKS_AHEAD = 64
CONNECT_SECONDS = 10
ADDRESS = re.compile(r"((tcp|tls)://)?[^/\s]+:\d{1,5}/?")


@contextmanager
def local_processes(jobs: int, settings: Settings) -> Iterator[Runner]:
    """Enter before starting any thread: on Linux the workers are forks, which begin with the model ready."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(jobs, context, initializer=_serve_parent) as pool:
        pool.submit(int).result()  # The first task makes the forks.
        try:
            yield lambda inputs: _in_order(
                inputs, lambda task: pool.submit(_work, task, settings), lambda _, future: future.result(), lambda: jobs
            )
        except BrokenProcessPool as error:
            raise StationError("A worker was killed, perhaps for lack of memory. Try fewer --jobs.") from error
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _serve_parent() -> None:
    """Leave Ctrl-C and a closed terminal to the parent, and end with it however it ends."""
    for name in "SIGINT", "SIGHUP":
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


@contextmanager
def cluster(address: str, settings: Settings) -> Iterator[Runner]:
    """The scheduler gives a lost worker's tasks to another. Each worker must see the recordings at the same paths."""
    if not ADDRESS.fullmatch(address):
        raise StationError(f'--cluster "{address}" is no address of a Dask scheduler. Give it as tcp://HOST:PORT.')
    with needs_extra("cluster"):
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
        from distributed.comm import CommClosedError

    def submit(task: list[Input]) -> Any:
        return client.submit(_work, task, settings, pure=False)

    def collect(task: list[Input], future: Any) -> list[Packed]:
        try:
            return future.result()
        except KilledWorker:
            if len(task) > 1:
                return [done for recording in task for done in collect([recording], submit([recording]))]
            return [(Result(task[0], fault=f"{task[0].path}: every worker that tried it died."), [])]

    def run(inputs: Iterable[Input]) -> Iterator[Result]:
        try:
            if not client.nthreads():
                log.warning("The cluster at %s has no workers yet. Waiting for one.", address)
            yield from _in_order(inputs, submit, collect, lambda: sum(client.nthreads().values()))
        except Exception as error:  # A client that has lost its scheduler fails in many ways.
            if client.status == "running" and not isinstance(error, FutureCancelledError | CommClosedError):
                raise
            raise StationError(f"Lost the Dask scheduler at {address}. A replay to a folder can resume.") from error

    for name in "distributed", "distributed.client":
        logging.getLogger(name).setLevel(logging.CRITICAL)  # They log each lost connection with a traceback.
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StationError(f"No Dask scheduler answers at {address}. Start one with: dask scheduler") from error
    with client:
        yield run


def _in_order(
    inputs: Iterable[Input],
    submit: Callable[[list[Input]], Any],
    collect: Callable[[list[Input], Any], list[Packed]],
    workers: Callable[[], int],
) -> Iterator[Result]:
    tasks = _tasks(inputs)
    pending: deque[tuple[list[Input], Any]] = deque()
    for turn in itertools.count():
        if turn % TASKS_AHEAD == 0:  # Workers join and leave a cluster.
            room = TASKS_AHEAD * max(workers(), 1)
        while len(pending) < room and (task := next(tasks, None)):
            pending.append((task, submit(task)))
        if not pending:
            return
        yield from itertools.starmap(unpacked, collect(*pending.popleft()))


def _tasks(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    task: list[Input] = []
    for count, recording in enumerate(inputs):
        task.append(recording)
        # The first tasks are smaller, so that a few short files are shared out too.
        if len(task) > min(count // 8, TASK_FILES - 1) or sum(item.size for item in task) >= TASK_BYTES:
            yield task
            task = []
    if task:
        yield task


def _work(task: list[Input], settings: Settings) -> list[Packed]:
    return [packed(listen(recording, settings)) for recording in task]
