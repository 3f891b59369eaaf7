"""What a metered link sends, and the summaries that stand for what it keeps back."""

from collections import Counter
from collections.abc import Iterable

from station.link.settings import LinkSettings
from station.protocol.bands import TOP_BAND, band_of
from station.protocol.fields import Fields, timestamp
from station.protocol.records import ClipRecord, Record, SummaryRecord

_KEPT_BACK = {"all": (), "clips": ("call",), "summaries": ("call", "clip")}
_MEANS = ("noise_db", "temperature_c")
_FROM_FIRST_CLIP = ("time", "model", "boot", "mono", "clock_set")


def meter(
    records: Iterable[Record], tally: Fields | None, settings: LinkSettings
) -> tuple[list[tuple[Record, bool]], Fields | None]:
    """Each record with whether to send it, finished summaries among them, and the tally of the open summary.

    A tally is plain JSON, so that it is committed with its clips and outlives a power cut.
    """
    entries: list[tuple[Record, bool]] = []
    for record in records:
        keep = record.type in _KEPT_BACK[settings.send] and not record.source
        clip = record if keep and isinstance(record, ClipRecord) else None
        period = clip and _period(clip, settings.summary_minutes)
        if tally and (record.type in ("clock", "deployment") or (period and period != tally["period"])):
            entries.append((summary_record(tally), True))
            tally = None
        if clip and period:
            tally = _add(tally or _begin(clip, period), clip)
        entries.append((record, not keep))
    return entries, tally


def summary_record(tally: Fields) -> SummaryRecord:
    return SummaryRecord(
        **tally["first"],
        **{name: tally[name] for name in ("clips", "positive", "calls", "best", "bands") if name in tally},
        **{name: round(total / count, 1) for name, (total, count) in tally["sums"].items()},
        seconds=round(tally["end"] - tally["start"]),
        listened=round(tally["listened"]),
    )


def _period(clip: ClipRecord, minutes: int) -> list:
    """Clips share a summary while this stays the same. Periods are counted from midnight UTC."""
    return [timestamp(clip.time or "") // (60 * minutes), clip.model, clip.boot, clip.clock_set]


def _begin(clip: ClipRecord, period: list) -> Fields:
    first = {name: getattr(clip, name) for name in _FROM_FIRST_CLIP}
    totals = {"listened": 0, "clips": 0, "positive": {}, "calls": {}, "best": {}, "bands": {}, "sums": {}}
    return {"period": period, "first": first, "start": timestamp(clip.time or ""), **totals}


def _add(tally: Fields, clip: ClipRecord) -> Fields:
    sums = dict(tally["sums"])
    for name in _MEANS:
        if (value := getattr(clip, name)) is not None and abs(value) < 1e6:
            total, count = sums.get(name, (0, 0))
            sums[name] = [total + value, count + 1]
    positive, best, bands = tally["positive"], dict(tally["best"]), dict(tally["bands"])
    for label in clip.labels:
        score = clip.scores.get(label, 0)
        best[label], step = max(best.get(label, 0), score), TOP_BAND - band_of(score)
        counts = bands[label] = [*bands.get(label, ())]
        counts += [0] * (step + 1 - len(counts))
        counts[step] += 1
    return tally | {
        "end": timestamp(clip.time or "") + clip.seconds,
        "listened": tally["listened"] + clip.seconds,
        "clips": tally["clips"] + 1,
        "positive": positive | {label: positive.get(label, 0) + (label in clip.labels) for label in clip.scores},
        "calls": dict(Counter(tally["calls"]) + Counter(clip.calls)),
        "best": best,
        "bands": bands,
        "sums": sums,
    }
