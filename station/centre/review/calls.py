"""The calls behind a verdict, with their excerpts and what people said of them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, Table, and_, false, func, or_, select

from station.centre.analysis.evidence import Review
from station.centre.analysis.findings import choose_species, read_findings
from station.centre.analysis.queries import NotFound, read_deployments, read_reviews
from station.centre.database.tables import deployments, excerpts, records, reviews, sites, sounds
from station.centre.ingest.deployment import Deployment
from station.protocol.fields import Fields
from station.protocol.labels import common_name, species_of
from station.protocol.nights import night_of, zone_of

CALLS_A_PAGE = 100


@dataclass(frozen=True)
class Sound:
    """An excerpt, which is `seconds` long. The call starts `offset` seconds into it."""

    excerpt: int
    offset: float
    seconds: float


@dataclass(frozen=True)
class Call:
    """`time` is on the site's clock, and `start` in seconds into `file`. `review` is of this call alone."""

    site: str
    label: str
    species: str
    common_name: str
    time: datetime | None
    night: date | None
    seconds: float
    score: float
    peak_hz: int | None
    snr_db: float | None
    chorus: bool
    file: str | None
    start: float
    sound: Sound | None
    review: Review | None


@dataclass(frozen=True)
class Calls:
    """One page of the `total` calls of a night or hour, in order of time, and all that have sound, the best first.

    A metered station keeps its calls' records back, and then only those with sound are here.
    """

    total: int
    pages: int
    calls: list[Call]
    with_sound: list[Call]


def read_calls(
    connection: Connection, site: str, species: str, night: date | None, hour: int | None = None, page: int = 1
) -> Calls:
    """A `night` of None stands for the recordings with no known time."""
    (found,) = read_findings(connection, site)
    species = choose_species([found], species)
    labels = {label for one in found.species[species].judged for label in one.labels}
    used = {key: deployment for key, (_, deployment) in read_deployments(connection, [found.site.id]).items()}

    def during(table: Table, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
        # Spelled out for each deployment and condition, so that each is one range of an index.
        each = (
            and_(table.c.deployment == key, condition, _between(table.c.time, deployment, night, hour))
            for key, deployment in used.items()
            for condition in conditions
        )
        return or_(false(), *each) & table.c.counted

    corrected = excerpts.c.id.in_(select(reviews.c.excerpt).where(reviews.c.heard == species))
    heard = [
        (body, call)
        for body, call in _with_sound(connection, during(excerpts, excerpts.c.label.in_(labels), corrected))
        if call.species == species or (call.review and call.review.heard == species)
    ]
    theirs = during(records, *(records.c.label == label for label in labels))
    by_id = {body["id"]: call for body, call in heard}
    total = connection.execute(select(func.count()).where(theirs)).scalar_one()
    query = select(*records.c["call", "body", "time", "deployment"]).where(theirs)
    query = query.order_by(records.c.time, records.c.id).offset((page - 1) * CALLS_A_PAGE).limit(CALLS_A_PAGE)
    calls = []
    for call, body, moment, key in connection.execute(query) if (page - 1) * CALLS_A_PAGE < total else ():
        calls.append(by_id.get(call) or _call(site, from_json(body), moment, used[key].timezone, used[key].longitude))
    return Calls(total, -(-total // CALLS_A_PAGE), calls, [call for _, call in heard])


def read_excerpt_calls(connection: Connection, ids: Collection[int]) -> dict[int, Call]:
    """The calls in these excerpts, by excerpt."""
    return {call.sound.excerpt: call for _, call in _with_sound(connection, excerpts.c.id.in_(ids)) if call.sound}


def read_excerpt_call(connection: Connection, excerpt: int) -> Call:
    if not (0 < excerpt < 2**63 and (found := read_excerpt_calls(connection, [excerpt]))):
        raise NotFound(f"There is no excerpt {excerpt}.")
    return found[excerpt]


def read_audio(connection: Connection, excerpt: int) -> bytes:
    """The excerpt's Ogg file."""
    query = select(sounds.c.audio).where(sounds.c.excerpt == excerpt)
    if not (0 < excerpt < 2**63 and (audio := connection.scalar(query))):
        raise NotFound(f"There is no excerpt {excerpt}.")
    return audio


def reference_call(connection: Connection, species: str, site: str | None = None) -> Call | None:
    """The clearest call of this species that a person has confirmed, from this site if it has one."""
    theirs = read_reviews(connection, reviews.c.label.startswith(species, autoescape=True)).values()
    confirmed = [
        one
        for at_site in theirs
        for one in sorted(
            (one for one in at_site if one.excerpt and one.verdict == "confirmed" and one.species == species),
            key=lambda one: -(one.score or 0),
        )[:3]
    ]
    calls = read_excerpt_calls(connection, [one.excerpt for one in confirmed if one.excerpt]).values()
    return max(calls, key=lambda call: (call.site == site, round(call.score, 1), call.snr_db or 0), default=None)


def _between(
    moment: ColumnElement[float], deployment: Deployment, night: date | None, hour: int | None
) -> ColumnElement[bool]:
    if night is None:
        return moment.is_(None)
    noon = datetime.combine(night, time(12), zone_of(deployment.timezone, deployment.longitude))
    first, hours = (0, 24) if hour is None else ((hour - 12) % 24, 1)
    start, end = (noon + timedelta(hours=later) for later in (first, first + hours))
    return (moment >= start.timestamp()) & (moment < end.timestamp())


def _with_sound(connection: Connection, which: ColumnElement[bool]) -> list[tuple[Fields, Call]]:
    query = select(*excerpts.c["id", "body", "time", "lead", "seconds"], sites.c.name)
    query = query.add_columns(deployments.c.timezone, deployments.c.longitude)
    query = query.join_from(excerpts, deployments, excerpts.c.deployment == deployments.c.id)
    query = query.join(sites, deployments.c.site == sites.c.id)
    rows = connection.execute(query.where(which).order_by(excerpts.c.score.desc(), excerpts.c.id)).all()
    said = read_reviews(connection, reviews.c.excerpt.in_([row.id for row in rows])).values()
    review_of = {review.excerpt: review for theirs in said for review in theirs}
    found = []
    for row in rows:
        body, sound = from_json(row.body), Sound(row.id, row.lead, row.seconds)
        found.append((body, _call(row.name, body, row.time, row.timezone, row.longitude, sound, review_of.get(row.id))))
    return found


def _call(
    site: str,
    body: Fields,
    moment: float | None,
    timezone: str | None,
    longitude: float | None,
    sound: Sound | None = None,
    review: Review | None = None,
) -> Call:
    local = None if moment is None else datetime.fromtimestamp(moment, zone_of(timezone, longitude))
    return Call(
        site=site,
        label=body["label"],
        species=species_of(body["label"]),
        common_name=common_name(body["label"]),
        time=local,
        night=night_of(local) if local else None,
        seconds=round(body["end"] - body["start"], 3),
        score=body["score"],
        peak_hz=body.get("peak_hz"),
        snr_db=body.get("snr_db"),
        chorus=body.get("chorus", False),
        file=body.get("file"),
        start=body["start"],
        sound=sound,
        review=review,
    )
