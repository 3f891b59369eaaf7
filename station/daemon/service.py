"""The station at work: sound in, records and health out."""

import json
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from station.audio.inputs.ring import AudioInput, Block, monotonic
from station.daemon.clock import Clock
from station.daemon.config import Config
from station.daemon.excerpts.cutter import Cut, ExcerptCutter
from station.daemon.excerpts.saved import SavedAudio
from station.daemon.health.monitor import HealthMonitor
from station.daemon.listening.listener import Listener
from station.daemon.notify import notify
from station.daemon.worker import Worker
from station.detect.detector import choose_labels, warm_up
from station.detect.model import Model
from station.link.sender import Link
from station.protocol.fields import Fields
from station.protocol.health import HEALTH_SECONDS
from station.protocol.records import Clip, DeploymentRecord, Detection, Record, as_fields, as_record

log = logging.getLogger(__name__)

POLL_SECONDS = 30
TIDY_SECONDS = 60
CLOCK_SECONDS = 5
MAX_UNPRINTED_RECORDS = 50_000


def print_record(record: Record) -> None:
    # Not through sys.stdout, whose lock a stuck write would still hold when Python exits.
    line = json.dumps(as_fields(record)).encode() + b"\n"
    while line:
        line = line[os.write(sys.stdout.fileno(), line) :]


def run(config: Config, source: AudioInput, stop: threading.Event | None = None, duration: float = math.inf) -> Fields:
    return Station(config, source).run(stop, duration)


class Station:
    """The thread that calls `run` is the detector's. It never waits for a disk, a socket, a sensor or a log."""

    def __init__(self, config: Config, source: AudioInput, quiet: bool = False) -> None:
        """Load the model and its kernels, which is slow on the first start. A `quiet` station prints no records."""
        self._config, self._source, self._quiet = config, source, quiet
        self._model = model = Model.load(config.detect.model_dir)
        self._labels = [model.labels[i] for i in choose_labels(model, config.site.species)]
        warm_up(model)
        memory = config.state_dir / "clock-set" if config.state_dir else None
        self._clock = Clock(config.clock.mark_file, config.clock.trusted, memory)
        self._schedule = config.site.schedule
        saves = config.state_dir and config.saved.per_night and config.saved.quota_mb
        excerpts = ExcerptCutter(self._keep) if saves else None
        self._listener = Listener(
            model, self._found, config.site.species, excerpts, lambda: not source.arrivals.empty()
        )
        self._health = HealthMonitor(config, source, self._listener, self._clock)
        self._link: Link | None = None
        self._printer: Worker | None = None
        self._saved: SavedAudio | None = None
        self._ending = threading.Event()
        self._frames_at_tick = 0
        self._reported: tuple[str, list[str]] = "starting", []
        self._minute_ends = time.monotonic() + HEALTH_SECONDS

    def run(self, stop: threading.Event | None = None, duration: float = math.inf) -> Fields:
        """Listen until `stop` is set, `duration` has passed or the source has ended. Returns the last health."""
        with ExitStack() as stack:
            self._open_outputs(stack)
            self._announce()
            self._tick()
            self._source.start()
            stack.callback(self._finish)
            self._every(POLL_SECONDS, self._health.poll)
            self._every(CLOCK_SECONDS, self._clock.look_for_setter)
            self._every(1, self._report)
            notify("READY=1")
            self._listen(stop or threading.Event(), time.monotonic() + duration)
        if self._printer and self._printer.error:
            raise self._printer.error
        return self._health.fields() | {"problems": self._problems()}

    def _open_outputs(self, stack: ExitStack) -> None:
        config = self._config
        if config.state_dir:
            self._link = link = Link(config.link, live=True)
            stack.callback(lambda: log.info("%s", link.close()) if config.link.broker else link.close())
            self._saved = SavedAudio(config.state_dir / "audio", config.saved, config.site.zone)
            stack.callback(self._saved.close)
            self._every(TIDY_SECONDS, self._saved.free_space)
        if not config.link.broker and not self._quiet:
            self._printer = Worker("printer", MAX_UNPRINTED_RECORDS)
            stack.callback(self._printer.close)

    def _announce(self) -> None:
        site, model = self._config.site, self._model
        false_rates = getattr(model, "false_rates", None) or {}
        self._send(self._clock.record())
        self._send(
            DeploymentRecord(
                latitude=site.latitude,
                longitude=site.longitude,
                timezone=site.timezone,
                labels=tuple(self._labels),
                false_clip_rate=model.false_clip_rate,
                false_rates={label: rate for label, rate in false_rates.items() if label in self._labels} or None,
                thresholds={label: model.thresholds[label] for label in self._labels},
                model=model.id,
                **self._clock.stamp(monotonic()),
            )
        )

    def _listen(self, stop: threading.Event, until: float) -> None:
        source, next_tick = self._source, 0.0
        while not stop.is_set() and (now := time.monotonic()) < until:
            if now >= next_tick:
                next_tick = now + 1
                self._tick()
                if self._printer and self._printer.error:
                    return
            if block := source.read(min(1.5, until - now)):
                self._hear(block)
            elif source.ended:
                return
            elif source.condition[0] != "listening":
                self._listener.pause()

    def _hear(self, block: Block) -> None:
        if self._link:
            self._link.give_way(True)
        self._listener.hear(block)
        if self._link:
            self._link.give_way(False)

    def _tick(self) -> None:
        self._follow_clock()
        self._source.wanted = not self._clock.is_set or self._schedule.listens(self._clock.utc(monotonic()))
        # Restarting cannot mend an absent microphone, so only sound that goes unanalysed starves the watchdog.
        if self._listener.frames > self._frames_at_tick or self._source.condition[0] != "listening":
            notify("WATCHDOG=1")
        self._frames_at_tick = self._listener.frames

    def _finish(self) -> None:
        notify("STOPPING=1")
        self._ending.set()
        self._source.close()
        while not self._source.arrivals.empty():
            if block := self._source.read(0):
                self._listener.hear(block)
        self._listener.pause()
        self._report(last=True)

    def _follow_clock(self) -> None:
        before = self._clock.offset
        if self._clock.update():
            self._send(self._clock.record(step=self._clock.offset - before))

    def _found(self, detection: Detection, moment: float) -> None:
        self._follow_clock()
        context = self._clock.stamp(moment)
        if isinstance(detection, Clip):
            self._health.noise_db = detection.noise_db
            context["temperature_c"] = self._health.temperature.value
        self._send(as_record(detection, model=self._model.id, **context))

    def _keep(self, cut: Cut) -> None:
        if self._saved:
            self._saved.offer(cut, self._clock.utc(cut.moment), self._clock.is_set)

    def _send(self, record: Record) -> None:
        if self._link:
            self._link.send(record)
        if self._printer:
            self._printer.submit(lambda: print_record(record))

    def _every(self, seconds: float, task: Callable[[], None]) -> None:
        def repeat() -> None:
            task()
            while not self._ending.wait(seconds):
                task()

        threading.Thread(target=repeat, name=task.__name__, daemon=True).start()

    def _problems(self) -> list[str]:
        problems = self._health.problems()
        if self._link and self._link.figures()["journal_error"]:
            problems.append("The journal cannot be written, so records are waiting in memory.")
        if self._saved and self._saved.problem:
            problems.append(self._saved.problem)
        if self._printer and self._printer.dropped:
            problems.append("Standard output was not being read, so records were dropped from it.")
        return problems

    def _report(self, last: bool = False) -> None:
        """Publish health each minute, and whenever the microphone's state or a problem changes."""
        due = time.monotonic() >= self._minute_ends
        if due:
            self._minute_ends = time.monotonic() + HEALTH_SECONDS
            self._health.end_minute()
        state, problems = self._source.condition[0], self._problems()
        (reported_state, reported_problems), self._reported = self._reported, (state, problems)
        changed = (state, problems) != (reported_state, reported_problems)
        if self._link and (due or changed or last):
            self._link.publish_health(self._health.fields() | {"problems": problems})
        if changed:
            notify(f"STATUS={state}. {' '.join(problems)}".strip())
            if state != reported_state and state in ("listening", "resting"):
                log.info(f'Listening to "{self._source.device}".' if state == "listening" else "Outside the hours.")
            for problem in problems:
                if problem not in reported_problems:
                    log.warning("%s", problem)
