"""Exports from a station's state folder, by the same rules as at the centre."""

import logging
import secrets
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple
from functools import cache
from pathlib import Path

from station.atomic import atomic_path
from station.centre.analysis.evidence import UNDATED, DetectedHour, Detections, Effort, Site, SiteEvidence
from station.centre.analysis.hours import Hour, ListenedHour, species_hours
from station.centre.analysis.seasons import SiteFindings, judge_site
from station.centre.export.source import Entry, Source
from station.centre.ingest.context import History, Received, id_of
from station.centre.ingest.deployment import Deployment
from station.centre.ingest.tally import Listening, Tally
from station.errors import StationError
from station.link.journal.reader import read_journal
from station.protocol.fields import Fields
from station.protocol.records import CallRecord, from_fields
from station.protocol.sites import Sites

log = logging.getLogger(__name__)

SECRET_FILE = "export.secret"


def journal_source(state_dir: Path, station: str | None = None, site: str | None = None) -> Source:
    """All that the journal holds, or one station's or site's."""
    journal = _Journal(state_dir, station, site)
    return Source(journal.labels, journal.entries, cache(journal.findings), journal.hours, journal.secret)


class _Journal:
    """Is read more than once: first for what later records say of earlier ones."""

    def __init__(self, state_dir: Path, station: str | None, site: str | None) -> None:
        self._state_dir, self._station, self._only_site = state_dir, station, site
        self._histories: dict[str, History] = defaultdict(History)
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._places = Sites()
        self._names: dict[tuple[str, Deployment], str] = {}
        self._sites: dict[str, Site] = {}
        labels: set[str] = set()
        for _, received in _with_identity(read_journal(state_dir, correct=False)):
            history = self._histories[received.station]
            if station in (None, received.station):
                # The reader corrects the times.
                if received.record.type != "clock":
                    history.learn(received)
                deployment = history.context(received).deployment
                labels.update(deployment.labels)
                self._site(received.station, deployment)
        self.labels = sorted(labels)
        for kind, name, known in ("station", station, self._histories), ("site", site, self._sites):
            if name and name not in known:
                raise StationError(f"{state_dir} has no {kind} {name!r}. It has: {', '.join(known) or 'none'}.")

    def entries(self) -> Iterator[Entry]:
        return (entry for entry, _ in self._read())

    def findings(self) -> list[SiteFindings]:
        for entry, received in self._read():
            # A clip that was kept back is in a summary too.
            if entry.site and entry.counted and "seq" in entry.record:
                self._tallies[entry.site].add(received, entry.context)
        judged = (judge_site(_evidence(self._sites[name], self._tallies[name])) for name in sorted(self._tallies))
        return [found for found in judged if found.species]

    def hours(self, found: SiteFindings) -> dict[str, list[Hour]]:
        tally = self._tallies[found.site.name]
        listened = [
            ListenedHour(
                deployment, night, hour, sums.clips, sums.seconds, sums.temperature_sum, sums.temperature_clips
            )
            for (_, deployment, night, hour), sums in tally.listening.items()
        ]
        detected = _detected_hours(tally)
        return {species: species_hours(species, listened, detected) for species in found.species}

    def secret(self) -> bytes:
        path, fresh = self._state_dir / SECRET_FILE, secrets.token_hex(32).encode()
        try:
            if not path.exists():
                with atomic_path(path) as draft:
                    draft.write_bytes(fresh)
            return path.read_bytes()
        except OSError as error:
            log.warning("Cannot keep %s (%s), so the next export will give other ids.", path, error.strerror)
            return fresh

    def _read(self) -> Iterator[tuple[Entry, Received]]:
        for record, received in _with_identity(read_journal(self._state_dir)):
            if self._station in (None, received.station):
                history = self._histories[received.station]
                context = history.context(received)
                site = self._site(received.station, context.deployment)
                if isinstance(received.record, CallRecord):
                    record["id"] = id_of(received.record)
                if self._only_site in (None, site):
                    yield Entry(record, context, site, history.counts(received)), received

    def _site(self, station: str, deployment: Deployment) -> str | None:
        """The name of its site. A later deployment can give a site the position that it lacked."""
        if deployment.labels and (station, deployment) not in self._names:
            place = self._places.locate(deployment.site_name or station, deployment.latitude, deployment.longitude)
            self._names[station, deployment] = place.name
            self._sites[place.name] = Site(0, place.name, station, place.latitude, place.longitude, deployment.timezone)
        return self._names.get((station, deployment))


def _detected_hours(tally: Tally) -> list[DetectedHour]:
    return [DetectedHour(*key[2:], sums.clips, sums.calls) for key, sums in tally.positives.items()]


def _evidence(site: Site, tally: Tally) -> SiteEvidence:
    nights = defaultdict(list)
    for (_, deployment, night, _), sums in tally.listening.items():
        nights[deployment, night].append(astuple(sums))
    efforts = [
        Effort(deployment, night, len(hours), **vars(Listening(*map(sum, zip(*hours, strict=True)))))
        for (deployment, night), hours in nights.items()
    ]
    efforts += [Effort(key[1], UNDATED, 1, **vars(sums)) for key, sums in tally.undated_listening.items()]
    detections = [Detections(*key[2:], **vars(sums)) for key, sums in tally.detections.items()]
    detections += [Detections(key[2], UNDATED, key[3], **vars(sums)) for key, sums in tally.undated_detections.items()]
    return SiteEvidence(site, efforts, detections, [], [], [], _detected_hours(tally))


def _with_identity(records: Iterator[Fields]) -> Iterator[tuple[Fields, Received]]:
    """Each record, and the same with a journal and a seq: one that was kept back borrows those of the one before."""
    identity = "", "", 0
    for record in records:
        if "seq" in record:
            identity = record["station"], record["journal"], record["seq"]
        yield record, Received(*identity, from_fields(record), record)
