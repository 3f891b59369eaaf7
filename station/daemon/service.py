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
from typing import TYPE_CHECKING

from station.audio.inputs.ring import AudioInput, Block, monotonic
from station.daemon.clock import Clock
from station.daemon.config import Config
from station.daemon.deployment import Deployment
from station.daemon.excerpts.keeper import ExcerptKeeper
from station.daemon.excerpts.saved import SavedAudio
from station.daemon.health.monitor import HealthMonitor
from station.daemon.health.reporter import Reporter
from station.daemon.home_assistant import HomeAssistant
from station.daemon.listening.listener import Listener
from station.daemon.notify import Watchdog, notify
from station.daemon.sound_check import REPORT_SECONDS, SoundCheck
from station.daemon.worker import Worker
from station.errors import StationError
from station.link.sender import Link
from station.protocol.fields import Fields
from station.protocol.records import CallRecord, Clip, ClipRecord, Detection, Record, as_fields, as_record
from station.protocol.sound_check import Levels, Request
from station.protocol.topics import topic

if TYPE_CHECKING:
    from station.daemon.updates import Updates

log = logging.getLogger(__name__)

TICK_SECONDS = 0.9  # Under a second, so that blocks of one second never just miss it.
READ_SECONDS = 2.5  # A sound server can hand over blocks of one second in pairs.
OPENING_SECONDS = 3  # The microphone opens this much early, so that the hours are listened to in full.
POLL_SECONDS = 30
TIDY_SECONDS = 300
CLOCK_SECONDS = 5
MAX_UNPRINTED_RECORDS = 50_000
MAX_DISK_TASKS = 32
LINK_PROBLEMS = {
    "journal_error": "The journal cannot be written, so records are waiting in memory.",
    "id_clash": "Another station uses this id. Give each its own [link] station_id.",
}


def print_record(record: Record) -> None:
    # Not through sys.stdout, whose lock a stuck write would still hold when Python exits.
    line = json.dumps(as_fields(record)).encode() + b"\n"
    while line:
        line = line[os.write(sys.stdout.fileno(), line) :]


class Station:
    """The thread that calls `run` is the detector's. It never waits for a disk, a socket, a sensor or a log."""

    def __init__(self, config: Config, source: AudioInput, quiet: bool = False) -> None:
        """Load the model and its kernels, which is slow on the first start. A `quiet` station prints no records."""
        self._source, self._quiet = source, quiet
        self._updates: Updates | None = None
        if config.fleet.public_key and config.state_dir:
            from station.daemon import updates

            self._updates = updates.Updates(config)
        self._deploy(self._load_newest(self._updates) if self._updates else Deployment.load(config))
        memory = config.state_dir / "clock-set" if config.state_dir else None
        self._clock = Clock(config.clock.mark_file, config.clock.trusted, memory)
        self._listener = Listener(self._deployment, self, lambda: not source.arrivals.empty())
        self._health = HealthMonitor(config, source, self._listener, self._clock)
        self._sound_check = SoundCheck(source, self._publish_levels)
        self._watchdog = Watchdog()
        self._link: Link | None = None
        self._printer: Worker | None = None
        self._saved: SavedAudio | None = None
        self._excerpts: ExcerptKeeper | None = None
        self._home_assistant: HomeAssistant | None = None
        self._ending, self._switched, self._switching = threading.Event(), threading.Event(), threading.Lock()
        self._fatal: Exception | None = None
        self._frames_at_tick = 0

    def run(self, stop: threading.Event | None = None, duration: float = math.inf) -> Fields:
        """Listen until `stop` is set, `duration` has passed or the source has ended. Returns the last health."""
        with ExitStack() as stack:
            self._open_outputs(stack)
            self._send(self._clock.record())
            self._announce(monotonic())
            self._tick()
            self._source.start()
            stack.callback(self._finish)
            self._every(POLL_SECONDS, self._health.poll)
            self._every(CLOCK_SECONDS, self._clock.look_for_setter, until=lambda: self._clock.is_set)
            if self._link and self._updates:
                self._updates.start(self._link, self.switch)
            notify("READY=1")
            self._listen(stop or threading.Event(), time.monotonic() + duration)
        if error := self._fatal or (self._printer and self._printer.error):
            raise error
        return self._summarise() | self._health.fields()

    def switch(self, config: Config) -> None:
        """Go over to another model or other settings at the end of the open clip, and wait for that.

        Any thread but the detector's may call it. It raises StationError, and changes nothing, if they do not work.
        """
        deployment = Deployment.load(config)
        deployment.check_speed(self._deployment)
        self._switch_to(deployment)

    def found(self, detection: Detection, moment: float, position: float) -> None:
        self._follow_clock()
        context = self._clock.stamp(moment)
        if isinstance(detection, Clip):
            self._health.clip = detection
            context["temperature_c"] = self._health.temperature.value
        record = as_record(detection, model=self._deployment.model.id, **context)
        self._send(record)
        if self._excerpts and isinstance(record, CallRecord):
            self._excerpts.offer(record, position)
        if self._home_assistant and isinstance(record, ClipRecord):
            self._home_assistant.hear(record)

    def deployed(self, deployment: Deployment, moment: float) -> None:
        self._deploy(deployment)
        if self._link:
            self._link.configure(deployment.config.link)
        self._announce(moment)
        self._switched.set()

    def failed(self, error: Exception) -> None:
        if not (updates := self._updates):
            raise error

        def go_back() -> None:
            reason = f"The model failed while listening: {' '.join(str(error).split())}"
            try:
                if not updates.go_back(reason):
                    raise error
                log.warning("%s. Going back to what ran before.", reason)
                self._switch_to(self._load_newest(updates))
            except Exception as fatal:
                self._fatal = None if self._ending.is_set() else fatal

        threading.Thread(target=go_back, name="going back", daemon=True).start()

    @staticmethod
    def _load_newest(updates: "Updates") -> Deployment:
        while True:
            try:
                return Deployment.load(updates.current())
            except StationError as error:
                if not updates.go_back(str(error)):
                    raise

    def _switch_to(self, deployment: Deployment) -> None:
        with self._switching:
            self._switched.clear()
            self._listener.next_deployment = deployment
            while not self._switched.wait(0.2):
                if self._ending.is_set():
                    raise InterruptedError("The station is stopping.")

    def _deploy(self, deployment: Deployment) -> None:
        self._deployment, self._config, self._schedule = deployment, deployment.config, deployment.config.site.schedule

    def _open_outputs(self, stack: ExitStack) -> None:
        config, disk = self._config, None
        if config.state_dir:
            self._link = link = Link(config.link, live=True)
            stack.callback(lambda: log.info("%s", link.close()) if config.link.broker else link.close())
            if self._updates:
                stack.callback(self._updates.close)
            link.subscribe(topic(config.link.station_id, Request.kind), self._sound_check.request)
            disk = Worker("disk", MAX_DISK_TASKS)
            stack.callback(disk.close)
            if config.saved.per_night:
                self._saved = saved = SavedAudio(config.state_dir / "audio", config.saved)
                self._excerpts = ExcerptKeeper(saved, config.saved.per_night, config.site.zone, disk, link.send_excerpt)
                self._listener.cutter = self._excerpts.cutter
                self._every(TIDY_SECONDS, lambda: disk.submit(saved.free_space))
            if config.home_assistant.discovery:
                self._home_assistant = HomeAssistant(config.link.station_id, config.home_assistant.prefix, link)
        if not config.link.broker and not self._quiet:
            self._printer = Worker("printer", MAX_UNPRINTED_RECORDS)
            stack.callback(self._printer.close)
        self._reporter = Reporter(self._health, self._summarise, self._link, self._home_assistant, disk)

    def _announce(self, moment: float) -> None:
        self._send(self._deployment.record(**self._clock.stamp(moment)))
        if self._home_assistant:
            self._home_assistant.announce(self._config, self._deployment.labels)

    def _listen(self, stop: threading.Event, until: float) -> None:
        source, check, next_tick = self._source, self._sound_check, 0.0
        while not stop.is_set() and (now := time.monotonic()) < until:
            if now >= next_tick:
                next_tick = now + TICK_SECONDS
                self._tick()
                if self._fatal or (self._printer and self._printer.error):
                    return
            patience = REPORT_SECONDS if check.running else READ_SECONDS if source.wanted else TICK_SECONDS
            block = source.read(min(patience, until - now))
            if check.wanted:
                self._listener.pause()
                source.wanted = True
                check.hear(block, self._deployment.model)
            elif block:
                self._hear(block)
            elif source.condition[0] != "listening":
                self._listener.pause()
            if not block and source.ended:
                return

    def _hear(self, block: Block) -> None:
        if not self._listens(block.arrived - block.seconds / 2):
            return self._listener.pause()
        if self._link:
            self._link.give_way(True)
        self._listener.hear(block)
        if self._link:
            self._link.give_way(False)

    def _listens(self, moment: float) -> bool:
        return self._schedule.is_unbroken or self._schedule.listens(self._clock.utc(moment), self._clock.is_set)

    def _tick(self) -> None:
        self._follow_clock()
        source, checking, now = self._source, self._sound_check.wanted, monotonic()
        source.wanted = checking or any(self._listens(now + ahead) for ahead in (0, -1, OPENING_SECONDS))
        self._listener.switch_if_idle(now)
        state = source.condition[0]
        # Restarting cannot mend an absent microphone, so only sound that goes unanalysed starves the watchdog.
        if self._listener.frames > self._frames_at_tick or state != "listening" or checking:
            self._watchdog.feed(now)
        self._frames_at_tick = self._listener.frames
        self._reporter.tick(state, now)

    def _finish(self) -> None:
        notify("STOPPING=1")
        self._ending.set()
        self._source.close()
        while not self._source.arrivals.empty():
            if (block := self._source.read(0)) and not self._sound_check.wanted:
                self._hear(block)
        self._listener.pause()
        self._reporter.close()

    def _follow_clock(self) -> None:
        before = self._clock.offset
        if self._clock.update():
            self._send(self._clock.record(step=self._clock.offset - before))

    def _send(self, record: Record) -> None:
        if self._link:
            self._link.send(record)
        if self._printer:
            self._printer.submit(lambda: print_record(record))

    def _publish_levels(self, levels: Levels) -> None:
        if self._link:
            self._link.publish(topic(self._config.link.station_id, levels.kind), levels.encode())

    def _every(self, seconds: float, task: Callable[[], None], until: Callable[[], bool] = lambda: False) -> None:
        def repeat() -> None:
            task()
            while not until() and not self._ending.wait(seconds):
                task()

        threading.Thread(target=repeat, name=task.__name__, daemon=True).start()

    def _summarise(self) -> Fields:
        """The part of health whose every change is news."""
        problems = self._health.problems()
        figures = self._link.figures() if self._link else {}
        problems += [problem for field, problem in LINK_PROBLEMS.items() if figures.get(field)]
        if self._saved and self._saved.problem:
            problems.append(self._saved.problem)
        if self._printer and self._printer.dropped:
            problems.append("Standard output was not being read, so records were dropped from it.")
        self._health.excerpts_held_back = self._excerpts.held_back if self._excerpts else 0
        summary = self._health.summary() | {"model": self._deployment.model.id, "problems": problems}
        return summary | (self._updates.fields() if self._updates else {})
