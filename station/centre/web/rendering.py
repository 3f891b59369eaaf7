"""The templates and the words and figures in them. This needs no server, so a survey's report is made with it too."""

import calendar
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader

from station.centre.analysis import wording
from station.centre.analysis.evidence import UNDATED
from station.centre.analysis.seasons import Totals
from station.centre.web import charts
from station.protocol.labels import common_name

STATIC = Path(__file__).with_name("static")


def environment(more_templates: BaseLoader | None = None) -> Environment:
    loaders = [PackageLoader(__package__), *filter(None, [more_templates])]
    made = Environment(loader=ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    made.filters |= {
        "ago": ago,
        "common_name": common_name,
        "counted": wording.count,
        "date": wording.day,
        "day": charts.day,
        "duration": wording.duration,
        "name": lambda label: common_name(label) or label,
        "nights_in_words": nights_in_words,
        "percent": "{:.0%}".format,
        "score": score,
        "thousands": "{:,}".format,
        "timer": lambda seconds: f"{int(seconds // 60)}:{seconds % 60:04.1f}",
    }
    made.globals |= {
        "geometry": charts,
        "link": link,
        "months": {month: calendar.month_name[month] for month in range(1, 13)},
    }
    return made


def stylesheet() -> str:
    return (STATIC / "centre.css").read_text("utf-8")


def link(path: str, **query: Any) -> str:
    """The address of a page, less the parameters that are None or empty."""
    given = {name: "undated" if value == UNDATED else value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def score(value: float) -> str:
    """Rounded down, since no score is certainty, and with a third digit where scores crowd."""
    digits = 3 if value >= 0.99 else 2
    return f"{min(math.floor(round(value * 10**digits, 6)) / 10**digits, 0.999):.{digits}f}"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{int(seconds // length)} {unit} ago"
    return "just now"


def nights_in_words(totals: Totals) -> str:
    """Such as "12 nights calling, 3 possible". Whatever was detected is never told as nothing."""
    counts = {"calling": totals.calling_nights, "possible": totals.possible_nights, "rejected": totals.rejected_nights}
    if found := [(number, verdict) for verdict, number in counts.items() if number]:
        (first, verdict), *others = found
        return ", ".join([f"{wording.count(first, 'night')} {verdict}", *(f"{n:,} {kind}" for n, kind in others)])
    if totals.verdict == "quiet":
        return "not detected"
    return f"{wording.count(totals.calls, 'call')}, undated" if totals.calls else "in undated recordings"
