"""Made-up nights at a pond, stored through the real ingest."""

import csv
import io
from collections import Counter
from datetime import date, datetime, timedelta

from station.centre.analysis.findings import read_findings
from station.centre.export.formats import export
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.nights import zone_of
from station.protocol.records import CallRecord, ClipRecord, DeploymentRecord, call_id

MIDWIFE, NATTERJACK = "Alytes obstetricans", "Epidalea calamita"
APRIL = date(2026, 4, 1)
CLEAR, FAINT = (0.995,) * 6, (0.75,)


def april(day):
    return APRIL + timedelta(day - 1)


def rows(source, format, **options):
    return list(csv.DictReader(io.StringIO(b"".join(export(source, format, **options)).decode("utf-8-sig"))))


class Pond:
    """A recorder that listens for one minute in twenty, for three hours from 21:00."""

    def __init__(self, opened, name="pond", labels=(MIDWIFE, NATTERJACK), audio=b"OggS", **place):
        (self._ingestor, self.engine), self.name, self._labels, self._audio = opened, name, labels, audio
        place = {"latitude": 36.98765, "longitude": -6.44321, "timezone": "Europe/Madrid"} | place
        self._zone, self._live = zone_of(place["timezone"], place["longitude"]), {"model": "m", "boot": "0b00710d"}
        known = {"false_rates": dict.fromkeys(labels, 0.004), "thresholds": dict.fromkeys(labels, 0.7)}
        self._ingestor.add_records(name, [DeploymentRecord(labels=labels, mono=0, **self._live, **place, **known)])

    def night(self, night, scores=(), label=MIDWIFE, peak_hz=1300, sound=True, clips=54, first=0, **more):
        """The first clips have one call each, with these scores and pitches. A `night` of None is undated."""
        records, excerpts = [], []
        pitches = peak_hz if isinstance(peak_hz, tuple) else (peak_hz,) * len(scores)
        for index in range(clips):
            start = 1200 * ((first + index) // 6) + 10 * ((first + index) % 6)
            dusk = night and datetime(night.year, night.month, night.day, 21, tzinfo=self._zone)
            about = self._live | {"time": dusk and format_time(dusk + timedelta(seconds=start)), "mono": 1.0}
            heard = {label: scores[index]} if index < len(scores) else {}
            if heard:
                name = call_id(f"{self.name} {night}", label, start)
                call = CallRecord(label, start, start + 0.2, scores[index], pitches[index], id=name, **about)
                records.append(call)
                excerpts += [Excerpt(call, 1.5, 4.0, self._audio)] if sound and index < 5 else []
            every = dict.fromkeys(self._labels, 0.01) | heard
            records.append(
                ClipRecord(start, start + 10, tuple(heard), every, calls=Counter(list(heard)), **about, **more)
            )
        self._ingestor.add_records(self.name, records, excerpts)
        return self

    def nights(self, *every, **options):
        """From 1 April on."""
        for day, scores in enumerate(every, 1):
            self.night(april(day), scores, **options)
        return self

    def ask(self, function, *arguments, **options):
        with self.engine.connect() as connection:
            return function(connection, *arguments, **options)

    def found(self, species=MIDWIFE):
        return self.ask(read_findings, self.name)[0].species[species]

    def verdicts(self, species=MIDWIFE):
        return [night.verdict for night in self.found(species).nights]
