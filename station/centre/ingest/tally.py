"""Clips added up by the hour: all that maps and seasons need, however many records there are."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date

from station.centre.analysis.season import Hour
from station.centre.ingest.context import Deployment, Received, RecordContext, local_time
from station.protocol.nights import night_of
from station.protocol.records import CLIP_SECONDS, ClipRecord, SummaryRecord

CLIPS_AN_HOUR = 3600 // CLIP_SECONDS
_PIECE_SECONDS = 600
# The tail of a recording is counted in seconds, and is no clip unless something was heard in it.
_SHORTEST_CLIP_SECONDS = 1

# Station, deployment, night and hour of the station's clock.
Key = tuple[str, Deployment, date, int]


@dataclass
class Sums:
    clips: int = 0
    seconds: float = 0.0
    temperature_sum: float = 0.0
    temperature_clips: int = 0
    noise_sum: float = 0.0
    noise_clips: int = 0
    longest: int = 0


class Tally:
    def __init__(self) -> None:
        self.listening: dict[Key, Sums] = defaultdict(Sums)
        self.positive: Counter[tuple[Key, str]] = Counter()

    def add(self, received: Received, context: RecordContext, sign: int = 1) -> None:
        """Count a clip or a summary, or with a `sign` of -1 take it back. Other records count for nothing."""
        record, (time, deployment) = received.record, context
        if time is not None and isinstance(record, ClipRecord):
            clips = sign * (record.seconds >= _SHORTEST_CLIP_SECONDS or bool(record.labels))
            key = _key(received.station, deployment, time)
            self._count(record, key, clips, sign * record.seconds, dict.fromkeys(record.labels, sign))
        elif time is not None and isinstance(record, SummaryRecord) and record.clips:
            # A summary can span hours and does not say which held the calls, so each gets its share.
            clips, seconds = record.clips, min(record.seconds, 86_400)
            pieces = max(1, math.ceil(seconds / _PIECE_SECONDS))
            wins = {label: min(count, clips) for label, count in record.positive.items()}
            for piece in range(pieces):
                before, after = clips * piece // pieces, clips * (piece + 1) // pieces
                positive = {label: sign * (n * after // clips - n * before // clips) for label, n in wins.items()}
                key = _key(received.station, deployment, time + seconds * (piece + 0.5) / pieces)
                share = sign * (after - before)
                self._count(record, key, share, record.listened * share / clips, positive)

    def _count(
        self, record: ClipRecord | SummaryRecord, key: Key, clips: int, seconds: float, positive: dict[str, int]
    ) -> None:
        sums = self.listening[key]
        sums.clips += clips
        sums.seconds += seconds
        unbroken = record.end if record.source and isinstance(record, ClipRecord) else 3600
        sums.longest = max(sums.longest, math.ceil(min(unbroken, 3600) / CLIP_SECONDS))
        # Outside these bounds a reading is a sensor's error code, such as a DS18B20's 85 °C.
        if (temperature := record.temperature_c) is not None and -60 < temperature < 60:
            sums.temperature_sum += temperature * clips
            sums.temperature_clips += clips
        if (noise := record.noise_db) is not None and abs(noise) <= 300:
            sums.noise_sum += noise * clips
            sums.noise_clips += clips
        for label, count in positive.items():
            if count:
                self.positive[key, label] += count

    def hours(self) -> dict[tuple[str, str], list[Hour]]:
        """By station and label."""
        found = defaultdict(list)
        for key, sums in self.listening.items():
            station, deployment, night, hour = key
            temperature = sums.temperature_sum / sums.temperature_clips if sums.temperature_clips else None
            noise = sums.noise_sum / sums.noise_clips if sums.noise_clips else None
            for label in deployment.labels if sums.clips else ():
                counts = sums.clips, sums.seconds, self.positive[key, label], sums.longest
                found[station, label].append(
                    Hour(deployment, deployment.false_rate(label), night, hour, *counts, temperature, noise)
                )
        return found


def _key(station: str, deployment: Deployment, time: float) -> Key:
    local = local_time(time, deployment)
    return station, deployment, night_of(local), local.hour
