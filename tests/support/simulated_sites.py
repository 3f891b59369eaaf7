"""Simulated nights with synthetic sound, to fill the pages."""

import io
import json
from datetime import date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import soundfile

from station.audio.resample import resample
from station.centre.ingest.ingestor import Message
from station.centre.review.reviews import review_call, review_night
from station.centre.review.sample import read_sample
from station.demo import pond
from station.protocol import topics
from station.protocol.bands import count_bands
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.records import call_id, from_fields
from tests.support.centre import MIDWIFE, NATTERJACK, messages, notice

COMMON_TOAD = "Bufo bufo"
SPAIN = {"latitude": 37.0, "longitude": -6.4, "timezone": "Europe/Madrid"}
CAPE = {"timezone": "Africa/Johannesburg"}
LONG_ID = "simulated-pond_behind_the_second_pumping_station_north_bank_0064"
WELL = {"microphone": "listening", "clock_set": True, "disk_free_mb": 21_400, "battery_v": 12.7, "model": "simulated-1"}
WELL["interval_s"] = 86_400  # So that it stays online for as long as any test runs.


@cache
def sound(species):
    """Six seconds of the synthetic pond as Ogg, with a call two seconds in. Also that call's length and pitch."""
    second, length, pitch = (23, 0.68, 1580) if species == NATTERJACK else (13, 0.13, 1310)
    samples = resample(_pond()[(second - 2) * pond.RATE : (second + 6) * pond.RATE], pond.RATE, 16_000)
    loud = np.abs(samples).reshape(-1, 160).max(axis=1) > 0.25 * np.abs(samples).max()
    onset = next(frame for frame in range(200, 400) if loud[frame] and not loud[frame - 20 : frame].any())
    file = io.BytesIO()
    soundfile.write(file, samples[(onset - 200) * 160 :][:96_000], 16_000, format="OGG", compression_level=0.9)
    return file.getvalue(), length, pitch


_pond = cache(pond.pond)


def nights(first, count):
    return [first + timedelta(later) for later in range(count)]


class Site:
    """One station's hourly summaries, and its best calls with their excerpts."""

    def __init__(self, name, place=SPAIN, labels=(MIDWIFE, COMMON_TOAD, NATTERJACK)):
        self.name, self.zone, self.excerpts = name, ZoneInfo(place["timezone"]), []
        self.labels = list(labels)
        deployment = {"type": "deployment", "time": None, "model": "simulated-1", "false_clip_rate": 0.002}
        self.records = [deployment | {"labels": self.labels, **place}]

    def listen(self, night, heard=None, hours=range(21, 25), score=0.998, celsius=12.0, model="simulated-1", calls=1):
        """`heard` has each species' positive clips in the first hours. An hour past 23 is after midnight."""
        for index, hour in enumerate(hours):
            start = datetime.combine(night, time(), self.zone) + timedelta(hours=hour)
            positive = {label: one[index] for label, one in (heard or {}).items() if sum(one[index : index + 1])}
            self.records.append(
                {"type": "summary", "time": format_time(start), "model": model, "seconds": 3600, "listened": 3600}
                | {
                    "clips": 360,
                    "positive": dict.fromkeys(self.labels, 0) | positive,
                    "calls": positive,
                    "best": dict.fromkeys(positive, score),
                }
                | {"bands": {label: count_bands([score] * count) for label, count in positive.items()}}
                | {"noise_db": -61.0, "temperature_c": round(celsius - 0.6 * index, 1)}
            )
            for label in positive:
                for number in range(0 if sum(heard[label][:index]) else calls):
                    self.call(label, start + timedelta(minutes=12 + number), score - 0.09 * number, model=model)
        return self

    def call(self, label, moment, score, **fields):
        audio, length, pitch = sound(label)
        start = 10.0 * len(self.records)
        record = {"type": "call", "time": moment and format_time(moment), "label": label, "score": round(score, 4)}
        record |= {"start": start, "end": start + length, "peak_hz": pitch, "snr_db": 24.0} | fields
        self.records.append(record | {"id": call_id(self.name, label, start)})
        self.excerpts.append(Excerpt(from_fields(self.records[-1]), 2.0, 6.0, audio))

    def store(self, ingestor, **health):
        sounds = [Message(topics.topic(self.name, "excerpt"), excerpt.encode()) for excerpt in self.excerpts]
        ingestor.add(messages(self.records, self.name))
        ingestor.add(
            [*sounds, notice("status", self.name, status="online"), notice("health", self.name, **WELL | health)]
        )


def spring(site, year, seed, count=100):
    """Natterjacks from late February and midwife toads from April, with a week's outage and a new model."""
    rng = np.random.default_rng(seed)
    spells = np.convolve(rng.normal(0, 1.2, count + 4), np.ones(5), "valid")
    for number, night in enumerate(nights(date(year, 2, 10), count)):
        heard, score = {}, 0.998
        for label, middle in (NATTERJACK, 44 + 3 * seed), (MIDWIFE, 75):
            if (vigour := 1 - ((number - middle) / 29) ** 2 + spells[number] / 9) > 0.1:
                bout = 420 * vigour * np.exp(-(((np.arange(10) - 2.2) / (1 + 2.2 * vigour)) ** 2))
                heard[label] = (bout * rng.uniform(0.7, 1, 10) - 12).clip(0, 360).astype(int).tolist()
        if not heard and rng.random() < 0.2:
            heard, score = {NATTERJACK: [0] * rng.integers(9) + [2]}, round(rng.uniform(0.6, 0.9), 2)
        if not 52 <= number < 57:
            model = "simulated-2" if number > 84 else "simulated-1"
            site.listen(
                night, heard, range(21, 31), score, 9 + number / 10 + spells[number], model, 1 + 4 * (number % 6 == 0)
            )
    return site


def fill_with_a_fleet(ingestor, engine):
    """Ponds on both sides of the equator, with simulated reviews, and stations in every kind of trouble."""
    spring(spring(Site("simulated-marsh"), 2025, 2, 70), 2026, 0).store(ingestor)
    cape = Site("simulated-cape", CAPE)
    for night in nights(date(2025, 10, 1), 145)[::2]:
        cape.listen(night, {NATTERJACK: [40, 90]} if date(2025, 10, 15) <= night <= date(2026, 2, 10) else {})
    cape.store(ingestor)
    winter = Site(LONG_ID)
    for night in nights(date(2025, 12, 28), 7):
        winter.listen(night, {NATTERJACK: [200, 310, 20]} if night.day in (31, 1, 2) else {})
    winter.store(ingestor, needs=["deaf"], microphone="absent", problems=['"USB PnP" is not plugged in.'])

    weir = Site("simulated-weir").listen(date(2026, 4, 2), {MIDWIFE: [1]}, score=0.7)
    weir.call(MIDWIFE, None, 0.9)
    weir.records.append({"type": "loss", "time": None, "reason": "full", "records": 500})
    weir.store(ingestor)
    ingestor.add(messages(weir.records[-2:-1], weir.name, first=len(weir.records) + 7))
    report = {"running": 3, "newest": 3, "settings": {"site.hours": ["21:00-01:00"]}}
    report["refusal"] = {"message": "0" * 16, "reason": "It is not signed."}
    ingestor.add(
        [
            notice("health", weir.name, **WELL, journal="0000aaaa", first_seq=len(weir.records) + 7, last_seq=90),
            Message(topics.topic(weir.name, "update-report"), json.dumps(report).encode()),
            notice("status", weir.name, status="offline"),
            Message(topics.topic(weir.name, "clip"), b"{"),
            Message(topics.topic("a-thermostat", "clip"), b"21.5"),
        ]
    )
    with engine.connect() as connection:
        review_night(connection, "simulated-marsh", NATTERJACK, date(2026, 3, 28), "confirmed", "Simulated reviewer")
        for call in read_sample(connection, MIDWIFE, "simulated-marsh", 24):
            verdict = "confirmed" if call.score > 0.75 else "rejected"
            review_call(connection, call.sound.excerpt, verdict, "Simulated reviewer")
