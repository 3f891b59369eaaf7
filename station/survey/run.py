"""Recordings into a survey's database: replay's records, each at its site, with excerpts of the calls."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from station.centre.ingest.ingestor import Ingestor, open_ingestor
from station.protocol.fields import timestamp
from station.protocol.records import CallRecord, DeploymentRecord, Record, ReplayRecord, call_id
from station.replay.inputs import Input, find_inputs, fingerprint, short_hash
from station.replay.progress import Tally
from station.replay.run import hear
from station.replay.settings import Settings
from station.survey.excerpts import ExcerptCutter
from station.survey.folder import DATABASE, prepare_folder
from station.survey.ledger import FileState, Hearing, Ledger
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
    files = {}
    for recording in inputs:
        content, changed = fingerprint(recording)
        recipe = short_hash(ascii((settings.recipe, sites.of_folder(recording.path))).encode())
        if ledger.has(file := FileState(content, recording.path.name, changed, recipe)):
            tally.skipped(recording)
        else:
            files[recording] = file
    # The workers are forks, and must not inherit an open database.
    with hear(list(files), settings, tally, jobs, cluster) as recordings, open_ingestor(folder / DATABASE) as ingestor:
        batch = _Batch(ingestor, ledger, sites, ExcerptCutter(settings.channel))
        try:
            for recording, records in recordings:
                batch.add(recording, records, files[recording])
        finally:
            batch.store()
    tally.summarise()
    if batch.twins:
        log.warning("Files with the very sound of another that has another time: %d. Each is counted.", batch.twins)
    if held_back := batch.cutter.held_back:
        log.info("Excerpts left out because someone may speak in them: %d.", held_back)
    return tally.failed


def _from_source(record: Record, source: str) -> Record:
    if isinstance(record, CallRecord):
        return replace(record, source=source, id=call_id(source, record.label, record.start))
    return replace(record, source=source)


class _Batch:
    """Whole recordings on their way to the database. The ledger hears of one only after its excerpts are stored."""

    def __init__(self, ingestor: Ingestor, ledger: Ledger, sites: SiteNames, cutter: ExcerptCutter) -> None:
        self.cutter = cutter
        self.twins = 0
        self._ingestor, self._ledger, self._sites = ingestor, ledger, sites
        self._records: list[Record] = []
        self._hearings: list[Hearing] = []
        self._time = 0.0

    def add(self, recording: Input, records: Iterator[Record], file: FileState) -> None:
        deployment = next(records, None)
        if not isinstance(deployment, DeploymentRecord):
            return
        before, self._time = self._time, timestamp(deployment.time) if deployment.time else 0.0
        if abs(self._time - before) > BATCH_GAP_SECONDS + (deployment.seconds or 0):
            self.store()
        deployment = replace(deployment, site=deployment.site or self._sites.name(recording.path, deployment.serial))
        sound, _, channel = (deployment.source or "").partition(":")
        hearing = self._ledger.begin(file, deployment.time, sound, deployment.replay or "")
        self.twins += hearing.recording != sound
        for record in chain([deployment], records):
            if hearing.recording != sound:
                record = _from_source(record, f"{hearing.recording}:{channel}")
            if isinstance(record, CallRecord):
                self.cutter.offer(record, deployment, recording.path)
            elif isinstance(record, ReplayRecord):
                self._hearings.append(hearing)
            self._records.append(record)
            if len(self._records) >= BATCH_RECORDS:
                self.store()

    def store(self) -> None:
        records, hearings, self._records, self._hearings = self._records, self._hearings, [], []
        self._ingestor.add_records(STATION, records, self.cutter.cut())
        self._ledger.write(hearings)
