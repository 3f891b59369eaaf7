"""A site's evidence, read from the tables that ingest keeps up. Nothing here reads a record."""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, date, datetime

from sqlalchemy import ColumnElement, Connection, Select, func, select

from station.centre.analysis.evidence import (
    UNDATED,
    DetectedHour,
    Detections,
    Effort,
    ExcerptEntry,
    Pitch,
    Review,
    Site,
    SiteEvidence,
)
from station.centre.analysis.hours import ListenedHour
from station.centre.database.tables import (
    deployments,
    detections,
    excerpts,
    listening,
    pitches,
    positives,
    reviews,
    sites,
    undated_detections,
    undated_listening,
)
from station.centre.ingest.deployment import Deployment
from station.centre.ingest.places import as_deployment
from station.errors import StationError
from station.protocol.labels import species_of

# A call's review is at the site, and on the night, where its excerpt now is.
REVIEW_SITE = func.coalesce(deployments.c.site, reviews.c.site)
REVIEWS = reviews.outerjoin(excerpts, reviews.c.excerpt == excerpts.c.id).outerjoin(
    deployments, excerpts.c.deployment == deployments.c.id
)


class NotFound(StationError):
    """No such site, species, night, excerpt or review."""


def read_sites(connection: Connection, name: str | None = None) -> dict[Site, int]:
    """Each site with its revision, by name; or the one that has this name."""
    query = select(sites).where(sites.c.name == name) if name else select(sites)
    rows = sorted(connection.execute(query), key=lambda row: row.name)
    if name and not rows:
        known = [site.name for site in read_sites(connection)]
        raise NotFound(f"There is no site {name!r}. There are: {', '.join(known[:20]) or 'none'}.")
    return {
        Site(row.id, row.name, row.station, row.latitude, row.longitude, row.timezone): row.revision for row in rows
    }


def read_deployments(connection: Connection, site_ids: Collection[int]) -> dict[int, tuple[int, Deployment]]:
    """By id, each with its site's."""
    rows = connection.execute(select(deployments).where(deployments.c.site.in_(site_ids)))
    return {row.id: (row.site, as_deployment(row)) for row in rows}


def read_evidence(connection: Connection, wanted: Collection[Site]) -> list[SiteEvidence]:
    found = {site.id: SiteEvidence(site, [], [], [], [], [], []) for site in wanted}
    used = read_deployments(connection, found)
    hour = listening.c
    sums = hour.clips, hour.seconds, hour.temperature_sum, hour.temperature_clips, hour.noise_sum, hour.noise_clips
    query = (
        select(hour.deployment, hour.night, func.count(), *(func.sum(column).cast(column.type) for column in sums))
        .where(hour.deployment.in_(used))
        .group_by(hour.deployment, hour.night)
        .order_by(hour.deployment, hour.night)
    )
    for key, *values in connection.execute(query).all():
        site, deployment = used[key]
        found[site].efforts.append(Effort(deployment, *values))
    band = detections.c
    query = select(band.deployment, *band[Detections._fields]).where(band.deployment.in_(used))
    for key, *values in connection.execute(query).all():
        found[used[key][0]].detections.append(Detections(*values))
    query = select(positives.c.deployment, *positives.c[DetectedHour._fields]).where(positives.c.deployment.in_(used))
    for key, *values in connection.execute(query.where(positives.c.clips > 0)).all():
        found[used[key][0]].hours.append(DetectedHour(*values))
    for row in connection.execute(select(undated_listening).where(undated_listening.c.deployment.in_(used))):
        site, deployment = used[row.deployment]
        found[site].efforts.append(Effort(deployment, UNDATED, 1, row.clips, row.seconds))
    for row in connection.execute(select(undated_detections).where(undated_detections.c.deployment.in_(used))):
        undated = Detections(row.label, UNDATED, row.band, row.clips, row.calls, row.best)
        found[used[row.deployment][0]].detections.append(undated)
    query = select(excerpts.c.deployment, *excerpts.c[ExcerptEntry._fields])
    for key, number, label, night, *values in connection.execute(
        query.where(excerpts.c.deployment.in_(used), excerpts.c.counted)
    ).all():
        found[used[key][0]].excerpts.append(ExcerptEntry(number, label, night or UNDATED, *values))
    for site, theirs in read_reviews(connection, REVIEW_SITE.in_(found)).items():
        found[site].reviews.extend(theirs)
    # Pitch matters only for telling a rejected sound from others.
    rejecting = {site for site, one in found.items() if any(review.verdict == "rejected" for review in one.reviews)}
    query = select(pitches.c.deployment, *pitches.c[Pitch._fields])
    theirs_too = pitches.c.deployment.in_([key for key, (site, _) in used.items() if site in rejecting])
    for key, *values in connection.execute(query.where(theirs_too)).all():
        found[used[key][0]].pitches.append(Pitch(*values))
    return list(found.values())


def read_reviews(connection: Connection, which: ColumnElement[bool]) -> dict[int, list[Review]]:
    """By site, the newest review of each call and of each night, oldest first."""
    night = func.coalesce(excerpts.c.night, reviews.c.night)
    query = select(REVIEW_SITE, night, excerpts.c.score, excerpts.c.peak_hz, reviews).select_from(REVIEWS)
    newest: dict[tuple[int, int | None, str, date | None], Review] = {}
    for row in connection.execute(query.where(which).order_by(reviews.c.id)).all():
        site, night_now, score, peak_hz = row[:4]
        key, time = (site, row.excerpt, row.label, night_now), datetime.fromtimestamp(row.time, UTC)
        newest.pop(key, None)
        details = row.excerpt, row.heard, score, peak_hz, row.positive
        newest[key] = Review(row.id, row.label, night_now, row.verdict, row.reviewer, time, *details)
    found = defaultdict(list)
    for (site, *_), review in newest.items():
        found[site].append(review)
    return found


def review_stamps(connection: Connection) -> dict[int, tuple[int, float]]:
    """By site, something that changes whenever its reviews do."""
    query = select(REVIEW_SITE, func.count(), func.max(reviews.c.time)).select_from(REVIEWS).group_by(REVIEW_SITE)
    return {site: (count, newest) for site, count, newest in connection.execute(query)}


def read_hours(
    connection: Connection, site_ids: Collection[int], species: str | None = None
) -> dict[int, tuple[list[ListenedHour], list[DetectedHour]]]:
    """By site, what was listened to, and what was detected of one species or of all."""
    found: dict[int, tuple[list[ListenedHour], list[DetectedHour]]] = {site: ([], []) for site in site_ids}
    used = read_deployments(connection, site_ids)
    query: Select = select(*listening.c[ListenedHour._fields]).where(listening.c.deployment.in_(used))
    for key, *values in connection.execute(query).all():
        site, deployment = used[key]
        found[site][0].append(ListenedHour(deployment, *values))
    query = select(positives.c.deployment, *positives.c[DetectedHour._fields]).where(positives.c.deployment.in_(used))
    if species:
        labels = {label for _, deployment in used.values() for label in deployment.labels}
        query = query.where(positives.c.label.in_([label for label in labels if species_of(label) == species]))
    for key, *values in connection.execute(query).all():
        found[used[key][0]][1].append(DetectedHour(*values))
    return found
