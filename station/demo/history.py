"""Last spring at a simulated site, with synthetic excerpts: something to review while the pond plays."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import cache

import numpy as np

from station.demo import pond, season
from station.excerpts.sound import make_excerpt
from station.protocol.bands import count_bands
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.records import CLIP_SECONDS, CallRecord, DeploymentRecord, Record, call_id, from_fields

MODEL = "simulated"
NIGHTS = 130
# For each species: its first and last night, counted from 1 February, its call, and that call's pitch in Hz.
TOADS = {pond.NATTERJACK: (25, 90, pond.natterjack_trill, 1580), pond.MIDWIFE: (55, 120, pond.midwife_note, 1310)}
FALSE_RATE = 0.0002
TOAD_SCORE, BIRD_SCORE = 0.99, 0.82
VOICES = 4  # Excerpts of each kind. The nights share them.
LEAD_SECONDS = 1.0


def last_spring(today: date) -> tuple[list[Record], list[Excerpt]]:
    """Hourly summaries, and an excerpt for each night with a detection. On some nights a bird fools the model."""
    rng = np.random.default_rng(3)
    year = season.weather(rng, date(today.year - 1, 2, 1), NIGHTS)
    scores = {
        label: np.maximum(
            TOAD_SCORE * season.toads(rng, year, first, last, least_minutes=15),
            BIRD_SCORE * season.false_clips(rng, NIGHTS, FALSE_RATE, burst_minutes=0.5),
        )
        for label, (first, last, *_) in TOADS.items()
    }
    deployment = DeploymentRecord(
        model=MODEL,
        labels=tuple(TOADS),
        latitude=37.1,
        longitude=-6.5,
        timezone="Europe/Madrid",
        false_rates=dict.fromkeys(TOADS, 5 * FALSE_RATE),
        thresholds=dict.fromkeys(TOADS, 0.7),
    )
    return [deployment, *_summaries(year, scores)], list(_excerpts(year, scores))


def _summaries(year: season.Year, scores: dict[str, np.ndarray]) -> Iterator[Record]:
    positive = {label: clips > 0 for label, clips in scores.items()}
    for index, summary in enumerate(season.hourly_summaries(year, positive, range(NIGHTS), MODEL)):
        hours = {label: clips.reshape(NIGHTS * season.HOURS, -1)[index] for label, clips in scores.items()}
        heard = {label: hour[hour > 0].tolist() for label, hour in hours.items() if hour.any()}
        summary["calls"] = {label: 4 * len(clips) for label, clips in heard.items()}
        summary["best"] = {label: max(clips) for label, clips in heard.items()}
        summary["bands"] = {label: count_bands(clips) for label, clips in heard.items()}
        yield from_fields(summary)


def _excerpts(year: season.Year, scores: dict[str, np.ndarray]) -> Iterator[Excerpt]:
    for label, nights in scores.items():
        for night in np.flatnonzero(nights.any(axis=1)).tolist():
            start = CLIP_SECONDS * int(nights[night].argmax())
            if excerpt := _sound(label, float(nights[night].max()), night % VOICES):
                time = format_time(year.dusk(night) + timedelta(seconds=start))
                yield replace(excerpt, call=replace(excerpt.call, id=call_id(time, label, 0), time=time))


@cache
def _sound(label: str, score: float, voice: int) -> Excerpt | None:
    rng = np.random.default_rng(voice)
    *_, make_call, pitch_hz = TOADS[label]
    pitch_hz = round(pitch_hz * rng.uniform(0.95, 1.05))
    note = (make_call if score == TOAD_SCORE else pond.bird_whistle)(pitch_hz, rng)
    end = LEAD_SECONDS + len(note) / pond.RATE
    call = CallRecord(label, LEAD_SECONDS, round(end, 3), score, pitch_hz, 20.0, model=MODEL)
    return make_excerpt(call, pond.solo(note, LEAD_SECONDS, rng), pond.RATE, LEAD_SECONDS)
