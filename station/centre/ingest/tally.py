"""Clips added up by the hour: all that maps and seasons need, however many records there are."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date

from station.centre.analysis.season import Hour
from station.centre.ingest.context import Deployment, RecordContext, local_time
from station.protocol.fields import Fields
from station.protocol.nights import night_of
from station.protocol.records import CLIP_SECONDS

CLIPS_AN_HOUR = 3600 // CLIP_SECONDS
_PIECE_SECONDS = 600

# Station, setup, night and hour of the station's clock.
Key = tuple[str, Deployment, date, int]


@dataclass
class Sums:
    clips: int = 0
    temperature_sum: float = 0.0
    temperature_clips: int = 0
    noise_sum: float = 0.0
    noise_clips: int = 0
    longest: int = 0


class Tally:
    def __init__(self) -> None:
        self.listening: dict[Key, Sums] = defaultdict(Sums)
        self.positive: Counter[tuple[Key, str]] = Counter()

    def add(self, record: Fields, place: RecordContext, sign: int = 1) -> None:
        """Count a clip or a summary, or with a `sign` of -1 take it back. Other records count for nothing."""
        if place.time is None:
            return
        if record["type"] == "clip":
            self._count(record, place.time, place.setup, sign, dict.fromkeys(record["labels"], sign))
        elif record["type"] == "summary" and record["clips"]:
            self._spread(record, place.time, place.setup, sign)

    def _spread(self, summary: Fields, time: float, setup: Deployment, sign: int) -> None:
        """A summary can span hours and does not say which held the calls, so each gets its share."""
        clips, seconds = summary["clips"], min(summary["seconds"], 86_400)
        pieces = max(1, math.ceil(seconds / _PIECE_SECONDS))
        wins = {label: min(count, clips) for label, count in summary["positive"].items()}
        for piece in range(pieces):
            before, after = clips * piece // pieces, clips * (piece + 1) // pieces
            positive = {label: sign * (won * after // clips - won * before // clips) for label, won in wins.items()}
            self._count(summary, time + seconds * (piece + 0.5) / pieces, setup, sign * (after - before), positive)

    def _count(self, record: Fields, time: float, setup: Deployment, clips: int, positive: dict[str, int]) -> None:
        local = local_time(time, setup)
        key = record["station"], setup, night_of(local), local.hour
        sums = self.listening[key]
        sums.clips += clips
        from_file = "source" in record and record["type"] == "clip"
        unbroken = min(CLIPS_AN_HOUR, math.ceil(record["end"] / CLIP_SECONDS)) if from_file else CLIPS_AN_HOUR
        sums.longest = max(sums.longest, unbroken)
        # Outside these bounds a reading is a sensor's error code, such as a DS18B20's 85 °C.
        if (temperature := record.get("temperature_c")) is not None and -60 < temperature < 60:
            sums.temperature_sum += temperature * clips
            sums.temperature_clips += clips
        if (noise := record.get("noise_db")) is not None and abs(noise) <= 300:
            sums.noise_sum += noise * clips
            sums.noise_clips += clips
        for label, count in positive.items():
            if count:
                self.positive[key, label] += count

    def hours(self) -> dict[tuple[str, str], list[Hour]]:
        """By station and label."""
        found = defaultdict(list)
        for key, sums in self.listening.items():
            station, setup, night, hour = key
            temperature = sums.temperature_sum / sums.temperature_clips if sums.temperature_clips else None
            noise = sums.noise_sum / sums.noise_clips if sums.noise_clips else None
            for label in setup.labels if sums.clips else ():
                positive = self.positive[key, label]
                found[station, label].append(
                    Hour(setup, night, hour, sums.clips, positive, sums.longest, temperature, noise)
                )
        return found
