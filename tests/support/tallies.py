"""What the centre's tables hold, in forms that a test can compare."""

import json
from collections import Counter

from sqlalchemy import select

from station.centre.database import queries, tables
from station.centre.database.tables import deployments, listening, positives, records, sites
from tests.support.records import LABELS


def rows(engine, query):
    with engine.connect() as connection:
        return connection.execute(query).all()


def at_sites(table, *columns):
    """Selects the site's name and these columns, from a table that has `deployment`."""
    query = select(sites.c.name, *columns).join_from(table, deployments, table.c.deployment == deployments.c.id)
    return query.join(sites, deployments.c.site == sites.c.id)


def hours(engine, site="pond", label=LABELS[0]):
    """(day of the month, hour, clips, positive clips), in order."""
    clips, won = Counter(), Counter()
    query = at_sites(listening, deployments.c.labels, *listening.c["night", "hour", "clips"])
    for _, labels, night, hour, count in rows(engine, query.where(sites.c.name == site)):
        if label in json.loads(labels):
            clips[night, (hour - 12) % 24] += count
    query = at_sites(positives, *positives.c["night", "hour", "clips"]).where(positives.c.label == label)
    for _, night, hour, count in rows(engine, query.where(sites.c.name == site)):
        won[night, (hour - 12) % 24] += count
    return [(key[0].day, (key[1] + 12) % 24, clips[key], won[key]) for key in sorted(clips | won or clips)]


def seconds_by_site(engine, label=LABELS[0]):
    found = Counter()
    for name, labels, seconds in rows(engine, at_sites(listening, deployments.c.labels, listening.c.seconds)):
        found[name] += seconds * (label in json.loads(labels))
    return dict(+found)


def counted_calls(engine):
    """By site and label."""
    query = at_sites(records, records.c.label).where(records.c.counted, records.c.type == "call")
    return dict(Counter(map(tuple, rows(engine, query))))


def bodies(engine):
    return [json.loads(body) for (body,) in rows(engine, select(records.c.body).order_by(records.c.seq, records.c.id))]


def night_reviews(engine):
    reviews = tables.reviews
    query = select(sites.c.name, *reviews.c["label", "night", "verdict"]).join(sites, sites.c.id == reviews.c.site)
    return sorted((site, label, str(night), verdict) for site, label, night, verdict in rows(engine, query))


def station(engine, name="pond"):
    with engine.connect() as connection:
        return queries.list_stations(connection, name)[0]
