"""Clips added up by hour, night and score: all that verdicts, maps and seasons need, however many records there are."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import date

from station.centre.ingest.context import Received, RecordContext
from station.centre.ingest.deployment import Deployment, local_time
from station.protocol.bands import band_of, summary_bands
from station.protocol.nights import night_of
from station.protocol.records import CallRecord, ClipRecord, SummaryRecord

CLIPS_AN_HOUR = 360
_PIECE_SECONDS = 600
# The tail of a recording is counted in seconds, and is no clip unless something was heard in it.
_SHORTEST_CLIP_SECONDS = 1
# Sums of binary fractions are exact, so taking a clip back leaves no trace.
_TICKS_A_SECOND = 2**20

Where = tuple[str, Deployment]


@dataclass
class Effort:
    seconds: float = 0.0
    clips: int = 0


@dataclass
class Listening(Effort):
    temperature_sum: float = 0.0
    temperature_clips: int = 0
    noise_sum: float = 0.0
    noise_clips: int = 0


@dataclass
class Counts:
    """Clips that a label won, and its calls."""

    clips: int = 0
    calls: int = 0


@dataclass
class Detections(Counts):
    best: float = 0.0


@dataclass
class Pitches:
    """Of the calls whose records came, which a metered station's do not."""

    calls: int = 0
    hz_sum: int = 0


class Tally:
    """Each dictionary is named for its table. A key is a station, a deployment and the rest of that table's key."""

    def __init__(self) -> None:
        self.listening: dict[tuple[str, Deployment, date, int], Listening] = defaultdict(Listening)
        self.positives: dict[tuple[str, Deployment, str, date, int], Counts] = defaultdict(Counts)
        self.detections: dict[tuple[str, Deployment, str, date, int], Detections] = defaultdict(Detections)
        self.pitches: dict[tuple[str, Deployment, str, date, int], Pitches] = defaultdict(Pitches)
        self.undated_listening: dict[Where, Effort] = defaultdict(Effort)
        self.undated_detections: dict[tuple[str, Deployment, str, int], Detections] = defaultdict(Detections)

    def add(self, received: Received, context: RecordContext, sign: int = 1) -> None:
        """Count a call, clip or summary, or with a `sign` of -1 take it back. Other records count for nothing."""
        record, where = received.record, (received.station, context.deployment)
        if isinstance(record, ClipRecord):
            self._add_clip(record, where, context.time, sign)
        elif isinstance(record, SummaryRecord) and record.clips:
            self._add_summary(record, where, context.time, sign)
        elif isinstance(record, CallRecord) and record.peak_hz and (hour := _hour(context.time, where)):
            sums = self.pitches[*where, record.label, hour[0], band_of(record.score)]
            sums.calls += sign
            sums.hz_sum += sign * record.peak_hz

    def _add_clip(self, clip: ClipRecord, where: Where, time: float | None, sign: int) -> None:
        hour = _hour(time, where)
        clips = clip.seconds >= _SHORTEST_CLIP_SECONDS or bool(clip.labels)
        self._listened(clip, where, hour, sign * clips, sign * clip.seconds)
        for label in {*clip.labels, *clip.calls}.intersection(where[1].labels):
            counts = Counts(sign * (label in clip.labels), sign * clip.calls.get(label, 0))
            self._heard(where, label, hour, counts)
            self._detected(where, label, hour, band_of(clip.scores[label]), counts, sign * clip.scores[label])

    def _add_summary(self, summary: SummaryRecord, where: Where, time: float | None, sign: int) -> None:
        """A summary can span hours and does not say which held the calls, so each gets its share."""
        seconds = min(summary.seconds, 86_400)
        pieces = max(1, math.ceil(seconds / _PIECE_SECONDS))
        hours = [_hour(time and time + seconds * (piece + 0.5) / pieces, where) for piece in range(pieces)]

        def shares(total: int) -> list[int]:
            return [sign * (total * (piece + 1) // pieces - total * piece // pieces) for piece in range(pieces)]

        for hour, clips in zip(hours, shares(summary.clips), strict=True):
            self._listened(summary, where, hour, clips, sign * min(summary.listened, 86_400) / pieces)
        for label in where[1].labels:
            won, calls = min(summary.positive[label], summary.clips), summary.calls.get(label, 0)
            if not won and not calls:
                continue
            for hour, *counts in zip(hours, shares(won), shares(calls), strict=True):
                self._heard(where, label, hour, Counts(*counts))
            best = (summary.best or {}).get(label)
            bands = summary_bands(won, best, (summary.bands or {}).get(label)) or {band_of(best or 0): 0}
            for band, clips in bands.items():
                top = sign * (band == max(bands))
                self._detected(
                    where, label, hours[pieces // 2], band, Counts(sign * clips, top * calls), top * (best or 0)
                )

    def _listened(
        self,
        record: ClipRecord | SummaryRecord,
        where: Where,
        hour: tuple[date, int] | None,
        clips: int,
        seconds: float,
    ) -> None:
        sums = self.listening[*where, *hour] if hour else self.undated_listening[where]
        sums.clips += clips
        sums.seconds += round(seconds * _TICKS_A_SECOND) / _TICKS_A_SECOND
        if isinstance(sums, Listening):
            # Outside these bounds a reading is a sensor's error code, such as a DS18B20's 85 °C.
            if (temperature := record.temperature_c) is not None and -60 < temperature < 60:
                sums.temperature_sum += temperature * clips
                sums.temperature_clips += clips
            if (noise := record.noise_db) is not None and abs(noise) <= 300:
                sums.noise_sum += noise * clips
                sums.noise_clips += clips

    def _heard(self, where: Where, label: str, hour: tuple[date, int] | None, counts: Counts) -> None:
        if hour and (counts.clips or counts.calls):
            sums = self.positives[*where, label, *hour]
            sums.clips += counts.clips
            sums.calls += counts.calls

    def _detected(
        self, where: Where, label: str, hour: tuple[date, int] | None, band: int, counts: Counts, score: float
    ) -> None:
        if counts.clips or counts.calls:
            sums = (
                self.detections[*where, label, hour[0], band] if hour else self.undated_detections[*where, label, band]
            )
            sums.clips += counts.clips
            sums.calls += counts.calls
            sums.best = max(sums.best, score)


def _hour(time: float | None, where: Where) -> tuple[date, int] | None:
    """The night, and the hour of the station's clock."""
    if time is None:
        return None
    local = local_time(time, where[1])
    return night_of(local), local.hour
