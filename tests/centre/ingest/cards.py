"""Made-up passes over recordings, as typed records."""

from datetime import timedelta
from itertools import count

from station.protocol.fields import format_time
from station.protocol.records import CallRecord, ClipRecord, DeploymentRecord, ReplayRecord, call_id
from tests.support.records import DUSK, LABELS, MODEL

MIDWIFE, TOAD = LABELS[:2]
_passes = count(1)


def replayed(sound="a", at=0, labels=(MIDWIFE, TOAD), channel="mix", file=None, seconds=20, **deployment):
    """A recording that began `at` seconds after dusk, or is undated. Each label calls once in its first clip."""

    def time(start):
        return None if at is None else format_time(DUSK + timedelta(seconds=at + start))

    number, source = next(_passes), f"{sound}:{channel}"
    file = file or f"card/20270402_{at or 0:06}.WAV"
    same = {"source": source, "replay": f"pass{number}", "model": MODEL, "file": file}
    heard = [
        CallRecord(label=label, start=1, end=1.2, score=0.99, id=call_id(source, label, 1), time=time(1), **same)
        for label in labels
    ]
    for start in range(0, seconds, 10):
        won = () if start else labels
        scores = dict.fromkeys(labels, 0.99 if won else 0.01)
        votes = {"labels": won, "scores": scores, "calls": dict.fromkeys(won, 1)}
        heard.append(ClipRecord(start=start, end=start + 10, time=time(start), **votes, **same))
    deployment = {"latitude": 37.0, "longitude": -6.4, "timezone": "Europe/Madrid", "seconds": seconds} | deployment
    if deployment.pop("released", False):
        del deployment["seconds"]
    finished = format_time(DUSK + timedelta(days=30, seconds=number))
    closing = ReplayRecord(records=len(heard), finished=finished, time=time(0), **same)
    return [DeploymentRecord(labels=labels, time=time(0), **deployment, **same), *heard, closing]
