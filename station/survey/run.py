"""Recordings into a survey's database: replay's records, each at its site, with excerpts of the calls."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from station.centre.ingest.ingestor import Ingestor, open_ingestor
from station.protocol.fields import timestamp
from station.protocol.records import CallRecord, DeploymentRecord, Record, ReplayRecord
from station.replay.inputs import Input, find_inputs, fingerprint, short_hash
from station.replay.progress import Tally
from station.replay.run import hear
from station.replay.settings import Settings
from station.survey.excerpts import ExcerptCutter
from station.survey.folder import DATABASE, prepare_folder
from station.survey.ledger import Ledger
from station.survey.sites import SiteNames

log = logging.getLogger(__name__)

STATION = "survey"
# Recordings are stored a night or so at a time, since excerpts are best chosen from a whole night.
BATCH_RECORDS = 20_000
BATCH_GAP_SECONDS = 6 * 3600


def add_recordings(
    paths: Sequence[Path], folder: Path, settings: Settings, jobs: int | None = None, cluster: str | None = None
) -> int:
    """Hear what the survey has not heard in this way before. Returns how many files failed."""
    tally = Tally()
    inputs = find_inputs(paths, tally.fault)
    if not inputs:
        return tally.failed
    prepare_folder(folder)
    sites = SiteNames(paths, (recording.path for recording in inputs))
    with open_ingestor(folder / DATABASE) as ingestor:
        ledger = Ledger(folder, ingestor.connection)
    keys = {}
    for recording in inputs:
        content, changed = fingerprint(recording)
        key = _hash(content, recording.path.name), _hash(settings.recipe, changed, sites.of_folder(recording.path))
        if ledger.has(*key):
            tally.skipped(recording)
        else:
            keys[recording] = key
    # The workers are forks, and must not inherit an open database.
    with hear(list(keys), settings, tally, jobs, cluster) as recordings, open_ingestor(folder / DATABASE) as ingestor:
        batch = _Batch(ingestor, ledger, sites, ExcerptCutter(settings.channel))
        try:
            for recording, records in recordings:
                batch.add(recording, records, keys[recording])
        finally:
            batch.store()
    tally.summarise()
    if held_back := batch.cutter.held_back:
        log.info("Excerpts left out because someone may speak in them: %d.", held_back)
    return tally.failed


def _hash(*parts: object) -> str:
    return short_hash(ascii(parts).encode())


class _Batch:
    """Whole recordings on their way to the database. The ledger hears of one only after its excerpts are stored."""

    def __init__(self, ingestor: Ingestor, ledger: Ledger, sites: SiteNames, cutter: ExcerptCutter) -> None:
        self.cutter = cutter
        self._ingestor, self._ledger, self._sites = ingestor, ledger, sites
        self._records: list[Record] = []
        self._hearings: list[tuple[str, str, str]] = []
        self._time = 0.0

    def add(self, recording: Input, records: Iterator[Record], key: tuple[str, str]) -> None:
        for record in records:
            if isinstance(record, DeploymentRecord):
                site = record.site or self._sites.name(recording.path, record.serial)
                record = deployment = replace(record, site=site)
                before, self._time = self._time, timestamp(record.time) if record.time else 0.0
                if abs(self._time - before) > BATCH_GAP_SECONDS + (record.seconds or 0):
                    self.store()
            elif isinstance(record, CallRecord):
                self.cutter.offer(record, deployment, recording.path)
            elif isinstance(record, ReplayRecord) and record.replay:
                self._hearings.append((*key, record.replay))
            self._records.append(record)
            if len(self._records) >= BATCH_RECORDS:
                self.store()

    def store(self) -> None:
        records, hearings, self._records, self._hearings = self._records, self._hearings, [], []
        self._ingestor.add_records(STATION, records, self.cutter.cut())
        self._ledger.add(hearings)
