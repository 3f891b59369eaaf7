"""What a metered link sends, and the summaries that stand for what it keeps back."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from station.link.settings import LinkSettings
from station.protocol.fields import Fields

_KEPT_BACK = {"all": (), "clips": ("call",), "summaries": ("call", "clip")}
_MEANS = ("noise_db", "temperature_c")
_FROM_FIRST_CLIP = ("time", "model", "boot", "mono", "clock_set")


def meter(
    records: Iterable[Fields], tally: Fields | None, settings: LinkSettings
) -> tuple[list[tuple[Fields, bool]], Fields | None]:
    """Each record with whether to send it, finished summaries among them, and the tally of the open summary.

    A tally is plain JSON, so that it is committed with its clips and outlives a power cut.
    """
    entries = []
    for record in records:
        kind = record.get("type")
        keep = kind in _KEPT_BACK[settings.send] and "source" not in record
        period = _period(record, settings.summary_minutes) if keep and kind == "clip" else None
        if tally and (kind in ("clock", "deployment") or (period and period != tally["period"])):
            entries.append((summary_record(tally), True))
            tally = None
        if period:
            tally = _add(tally or _begin(record, period), record)
        entries.append((record, not keep))
    return entries, tally


def summary_record(tally: Fields) -> Fields:
    return {
        "type": "summary",
        **tally["first"],
        "seconds": round(tally["end"] - tally["start"]),
        "listened": round(tally["listened"]),
        "clips": tally["clips"],
        "positive": tally["positive"],
        "calls": tally["calls"],
    } | {name: round(total / count, 1) for name, (total, count) in tally["sums"].items()}


def _seconds(clip: Fields) -> float:
    return datetime.fromisoformat(clip["time"]).timestamp()


def _period(clip: Fields, minutes: int) -> list:
    """Clips share a summary while this stays the same. Periods are counted from midnight UTC."""
    return [_seconds(clip) // (60 * minutes), clip.get("model"), clip.get("boot"), clip.get("clock_set")]


def _begin(clip: Fields, period: list) -> Fields:
    first = {name: clip[name] for name in _FROM_FIRST_CLIP if name in clip}
    totals = {"listened": 0, "clips": 0, "positive": {}, "calls": {}, "sums": {}}
    return {"period": period, "first": first, "start": _seconds(clip), **totals}


def _add(tally: Fields, clip: Fields) -> Fields:
    length = clip["end"] - clip["start"]
    sums = dict(tally["sums"])
    for name in _MEANS:
        if (value := clip.get(name)) is not None and abs(value) < 1e6:
            total, count = sums.get(name, (0, 0))
            sums[name] = [total + value, count + 1]
    positive = tally["positive"]
    return tally | {
        "end": _seconds(clip) + length,
        "listened": tally["listened"] + length,
        "clips": tally["clips"] + 1,
        "positive": positive | {label: positive.get(label, 0) + (label in clip["labels"]) for label in clip["scores"]},
        "calls": dict(Counter(tally["calls"]) + Counter(clip["calls"])),
        "sums": sums,
    }
