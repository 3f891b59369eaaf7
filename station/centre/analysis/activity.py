"""Maps and seasons, read from the hourly tallies."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby
from operator import itemgetter

from sqlalchemy import Column, ColumnElement, Connection, and_, func, literal, select

from station.centre.analysis.season import (
    Hour,
    Night,
    Season,
    TemperatureBand,
    find_seasons,
    judge_nights,
    season_year,
    temperature_bands,
    usual_first_month,
)
from station.centre.database.queries import label_names, read_reviews
from station.centre.database.tables import deployments, listening, positives
from station.centre.ingest.writer import as_deployment, parse_labels

STATIONS_A_PAGE = 20


@dataclass
class Cell:
    """An hour of the station's clock. An hour that was not listened to has no cell."""

    night: date
    hour: int
    clips: int
    positive: int


@dataclass
class ModelChange:
    night: date
    model: str


@dataclass
class Activity:
    """One species at one station in one of the `years` in which it was listened for.

    `calling_nights` has every species of that year.
    """

    first_month: int
    years: list[int]
    season: Season | None
    cells: list[Cell]
    model_changes: list[ModelChange]
    calling_nights: dict[str, int]


@dataclass
class Seasons:
    """One species at one page of stations."""

    first_month: int
    pages: int
    stations: dict[str, list[Season]]
    temperature: list[TemperatureBand]


def read_hours(
    connection: Connection, stations: list[str], label: str, first: date = date.min, last: date = date.max
) -> dict[str, list[Hour]]:
    """By station, the hours in which this label was listened for."""
    theirs = deployments.c.station.in_(stations)
    rows = connection.execute(select(deployments).where(theirs))
    listened = {row.id: (row.station, as_deployment(row)) for row in rows if label in parse_labels(row.labels)}
    same_hour = [positives.c[name] == listening.c[name] for name in ("deployment", "night", "hour")]
    hour = listening.c
    query = (
        select(hour.deployment, hour.night, hour.hour, hour.clips, hour.seconds)
        .add_columns(func.coalesce(positives.c.clips, 0), literal(360))
        .add_columns(_mean(hour.temperature_sum, hour.temperature_clips), _mean(hour.noise_sum, hour.noise_clips))
        .outerjoin_from(listening, positives, and_(positives.c.label == label, *same_hour))
        .where(
            hour.deployment.in_(select(deployments.c.id).where(theirs)), hour.night.between(first, last), hour.clips > 0
        )
    )
    found: dict[str, list[Hour]] = defaultdict(list)
    for deployment_id, rows_of_deployment in groupby(connection.execute(query).all(), itemgetter(0)):
        if deployment_id in listened:
            station, deployment = listened[deployment_id]
            found[station] += [Hour(deployment, deployment.false_rate(label), *row[1:]) for row in rows_of_deployment]
    return found


def _mean(total: Column, count: Column) -> ColumnElement[float]:
    return total.op("/")(func.nullif(count, 0))


def liveliest_label(connection: Connection, stations: list[str], labels: list[str]) -> str:
    """The label to show first: the one with most positive clips."""
    theirs = positives.c.deployment.in_(
        select(deployments.c.id).where(deployments.c.station.in_(stations[:STATIONS_A_PAGE]))
    )
    query = select(positives.c.label, func.sum(positives.c.clips)).where(theirs).group_by(positives.c.label)
    clips = dict(connection.execute(query).all())
    return max(labels, key=lambda label: clips.get(label, 0), default="")


def read_activity(
    connection: Connection, station: str, label: str, year: int | None, first_month: int | None
) -> Activity:
    """The newest year stands in for one that was not listened to."""
    hours = read_hours(connection, [station], label)[station]
    if not hours:
        return Activity(first_month or 1, [], None, [], [], {})
    nights = judge_nights(hours, read_reviews(connection, [station], label)[station, label])
    first_month = first_month or usual_first_month(nights[-1].latitude)
    seasons = {season.year: season for season in find_seasons(nights, first_month)}
    season = seasons[year if year in seasons else max(seasons)]
    cells: dict[tuple[date, int], Cell] = {}
    for hour in sorted(hours, key=Hour.order):
        if season.nights[0].night <= hour.night <= season.nights[-1].night:
            cell = cells.setdefault((hour.night, hour.hour), Cell(hour.night, hour.hour, 0, 0))
            cell.clips += hour.clips
            cell.positive += hour.positive
    changes = [change for change in _model_changes(nights) if season_year(change.night, first_month) == season.year]
    who = _calling_nights(connection, station, date(season.year, first_month, 1))
    return Activity(first_month, list(seasons), season, list(cells.values()), changes, who)


def _calling_nights(connection: Connection, station: str, new_year: date) -> dict[str, int]:
    last = new_year.replace(year=new_year.year + 1) - timedelta(days=1)
    reviews = read_reviews(connection, [station])
    return {
        label: sum(night.calling for night in judge_nights(hours, reviews[station, label]))
        for label in label_names(connection, station)
        if (hours := read_hours(connection, [station], label, new_year, last)[station])
    }


def _model_changes(nights: list[Night]) -> list[ModelChange]:
    changes = []
    in_use = nights[0].models[:1]
    for night in nights:
        changes += [ModelChange(night.night, model) for model in night.models if model not in in_use]
        in_use = night.models
    return changes


def read_seasons(
    connection: Connection, label: str, station: str | None, page: int, first_month: int | None
) -> Seasons:
    sets = connection.execute(select(deployments.c.station, deployments.c.labels).distinct())
    names = sorted({name for name, labels in sets if label in parse_labels(labels) and station in (None, name)})
    shown = names[(page - 1) * STATIONS_A_PAGE : page * STATIONS_A_PAGE]
    hours, reviews = read_hours(connection, shown, label), read_reviews(connection, shown, label)
    nights = {name: judge_nights(hours[name], reviews[name, label]) for name in shown if name in hours}
    first_month = first_month or next((usual_first_month(theirs[-1].latitude) for theirs in nights.values()), 1)
    return Seasons(
        first_month,
        math.ceil(len(names) / STATIONS_A_PAGE),
        {name: find_seasons(theirs, first_month) for name, theirs in nights.items()},
        temperature_bands(((hours[name], theirs) for name, theirs in nights.items()), first_month),
    )
