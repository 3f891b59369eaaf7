"""Taking the fleet's updates: check, fetch, try, and go back if one fails."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from station.daemon.clock import boot_id
from station.daemon.config import Config
from station.errors import StationError
from station.link.delivery.messages import Message
from station.link.sender import Link
from station.link.updates.download import Download
from station.link.updates.store import UpdateStore
from station.protocol.fields import Fields
from station.protocol.topics import topic
from station.protocol.updates import REPORT, UPDATE, Refusal, Refused, Report, Update, digest, verify

log = logging.getLogger(__name__)

TRIAL_HOURS = 24  # A station with night hours may not use its new model before then.
MAX_UNCLEAN_STARTS = 3
RETRY_SECONDS = 600
MAX_WAITING_MESSAGES = 32
PERCENT_STEP = 20  # A metered link pays for each report.


def in_force(config: Config) -> Config:
    """The file's settings with the update that the station has taken, if any. It writes nothing."""
    store = _open_store(config)
    return _applied(config, store, store.kept.taken[-1]) if store.kept.taken else config


def _open_store(config: Config) -> UpdateStore:
    return UpdateStore(config.link.state_dir / "updates", config.link.station_id, config.fleet.public_key or "")


def _applied(config: Config, store: UpdateStore, update: Update) -> Config:
    tables = update.tables
    if update.model:
        tables.setdefault("detect", {})["model_dir"] = store.bundle(update.model)
    return config.updated(tables)


class Updates:
    """Any thread may call any method. All work is done on a thread of its own, which `start` begins."""

    def __init__(self, config: Config) -> None:
        """`config` is what the station's own file says."""
        self._config, self._station = config, config.link.station_id
        self._store = _open_store(config)
        self._lock = threading.RLock()
        self._messages: queue.Queue[Message | None] = queue.Queue(MAX_WAITING_MESSAGES)
        self._closed = False
        self._link: Link | None = None
        self._download: Download | None = None
        self._refusal = self._store.kept.refusal
        self._reported: Report | None = None
        self._trying: Update | None = None
        self._count_start()

    def current(self) -> Config:
        """The settings with the update in force. Raises StationError if the two do not fit."""
        taken = self._store.kept.taken
        return _applied(self._config, self._store, taken[-1]) if taken else self._config

    def go_back(self, reason: str) -> bool:
        """Drop the update in force, and say whether there was one."""
        with self._lock:
            if not (taken := self._store.kept.taken):
                return False
            self._refuse(f"Update {taken[-1].number} was undone. {reason}", self._store.kept.message)
            self._store.change(or_in_memory=True, taken=taken[:-1], refusal=self._refusal, unclean_starts=0)
            self._report()
        self._offer(None)
        return True

    def start(self, link: Link, switch: Callable[[Config], None]) -> None:
        """`switch` makes the station run other settings, or raises StationError."""
        self._link, self._switch = link, switch
        self._report()
        link.subscribe(topic(self._station, UPDATE), self._offer)
        threading.Thread(target=self._run, args=[link], name="updates", daemon=True).start()

    def fields(self) -> Fields:
        return {"update": self._reported.running if self._reported else 0}

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._store.kept.unclean_starts:
                self._store.change(or_in_memory=True, unclean_starts=0)
        self._offer(None)

    def _count_start(self) -> None:
        """A model that crashes or hangs the process cannot say so. A power cut is no such fault: it ends the boot."""
        kept, boot = self._store.kept, boot_id()
        if kept.taken and kept.trial_hours:
            starts = kept.unclean_starts if kept.boot == boot else 0
            if starts >= MAX_UNCLEAN_STARTS:
                self.go_back(f"The station crashed or hung {starts} times with it.")
                starts = 0
            self._store.change(or_in_memory=True, boot=boot, unclean_starts=starts + 1)

    def _offer(self, message: Message | None) -> None:
        with suppress(queue.Full):  # What is dropped in a flood is retained, and comes again.
            self._messages.put_nowait(message)

    def _run(self, link: Link) -> None:
        hour_ends, message = time.monotonic() + 3600, None
        while not self._closed:
            try:
                self._work(link, message)
            except InterruptedError:
                return  # The station is stopping, and will start on the update.
            except OSError as error:
                self._end_download()
                self._refuse(f"An update waits until the card can be written: {error.strerror}.")
            self._report()
            if time.monotonic() > hour_ends and (hours := self._store.kept.trial_hours):
                hour_ends = time.monotonic() + 3600
                with self._lock:
                    self._store.change(or_in_memory=True, trial_hours=hours - 1)
            try:
                message = self._messages.get(timeout=RETRY_SECONDS)
            except queue.Empty:
                message = None
                self._end_download()
                if self._refusal != self._store.kept.refusal and not (self._refusal and self._refusal.message):
                    link.subscribe(topic(self._station, UPDATE), self._offer)  # The card may take it now.

    def _work(self, link: Link, message: Message | None) -> None:
        if message and message.topic == topic(self._station, UPDATE) and message.payload:
            self._check(message)
        if update := self._store.kept.pending:
            try:
                if self._has_model(update, link, message):
                    self._take(update)
            except StationError as error:
                self._end_download()
                with self._lock:
                    self._refuse(f"Update {update.number} was refused. {error}", self._store.kept.message)
                    taken = tuple(earlier for earlier in self._store.kept.taken if earlier != update)
                    self._store.change(or_in_memory=True, pending=None, taken=taken, refusal=self._refusal)
        if not self._download:
            self._store.remove_unused_models()

    def _check(self, message: Message) -> None:
        kept, name = self._store.kept, digest(message.payload)
        if name == kept.message and message.retained:
            return  # The broker repeats it at every connection.
        try:
            update = verify(message.payload, kept.public_key, self._station)
            if update.number <= kept.newest:
                raise Refused(f"It is repeated: its number is {update.number}, and the station has had {kept.newest}.")
        except Refused as error:
            # Not written to the card, which anyone who can publish here could otherwise wear out.
            self._refuse(f"An update was refused. {error}", name)
            return
        with self._lock:
            self._store.change(newest=update.number, message=name, pending=update, refusal=None)
            self._refusal = None
        self._end_download()

    def _has_model(self, update: Update, link: Link, message: Message | None) -> bool:
        if not update.model or self._store.bundle(update.model).exists():
            return True
        if not self._download:
            # Settings that do not fit are refused before megabytes are paid for.
            _applied(self._config, self._store, update)
            self._store.remove_unused_models()
            self._download = Download(update.model, self._store.parts(update.model), link, self._offer)
            self._refusal = self._store.kept.refusal
        if message:
            self._download.add(message)
        if not self._download.is_complete:
            return False
        self._report()
        self._download.finish(self._store.bundle(update.model))
        self._end_download()
        return True

    def _end_download(self) -> None:
        if self._download:
            self._download.close()
        self._download = None

    def _take(self, update: Update) -> None:
        config = _applied(self._config, self._store, update)
        # Written down first: if trying it kills the process, the next starts must know whom to blame.
        with self._lock:
            if self._closed:
                return
            taken = self._store.kept.taken
            # Of the updates that share a model, only the last is worth going back to.
            others = [earlier for earlier in taken if earlier.model != taken[-1].model][-1:]
            taken = (*others, *taken[-1:], update)
            self._store.change(pending=None, taken=taken, trial_hours=TRIAL_HOURS, boot=boot_id(), unclean_starts=1)
            self._trying = update
        try:
            self._switch(config)
        finally:
            self._trying = None
        log.info("Running update %d.", update.number)

    def _refuse(self, reason: str, message: str = "") -> None:
        refusal = Refusal(reason=reason[:500], message=message)
        if refusal != self._refusal:
            log.warning("%s", refusal.reason)
        self._refusal = refusal

    def _report(self) -> None:
        with self._lock:
            kept, download = self._store.kept, self._download
            running = next((update for update in reversed(kept.taken) if update != self._trying), None)
            unfinished = kept.pending or self._trying
            report = Report(
                running=running.number if running else 0,
                newest=unfinished.number - 1 if unfinished else kept.newest,
                settings=running.settings if running else {},
                model=running.model.sha256 if running and running.model else None,
                percent=download.percent // PERCENT_STEP * PERCENT_STEP if download else None,
                refusal=self._refusal,
            )
            if self._link and report != self._reported:
                self._reported = report
                payload = report.model_dump_json(exclude_defaults=True).encode()
                self._link.publish(topic(self._station, REPORT), payload, retain=True)
