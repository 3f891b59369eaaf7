"""Precision against score from the reviews, and the calls to hear that would measure it better."""

import heapq
import zlib
from collections import Counter, defaultdict

from sqlalchemy import Connection, select

from station.centre.analysis.findings import choose_species, read_findings
from station.centre.analysis.precision import Precision, measure_precision
from station.centre.analysis.queries import REVIEW_SITE, REVIEWS, read_deployments
from station.centre.database.tables import deployments, excerpts, reviews
from station.centre.review.calls import Call, read_excerpt_calls
from station.protocol.bands import band_of
from station.protocol.labels import species_of


def read_precision(connection: Connection, species: str | None = None, site: str | None = None) -> list[Precision]:
    """For each species and model with a call that someone confirmed or rejected. Two models' scores are not pooled."""
    sites = read_findings(connection, site)
    species = choose_species(sites, species) if species else None
    query = select(reviews.c.excerpt, excerpts.c.label, deployments.c.model, excerpts.c.score, reviews.c.verdict)
    query = query.select_from(REVIEWS).where(reviews.c.excerpt.is_not(None))
    rows = connection.execute(query.where(REVIEW_SITE.in_([one.site.id for one in sites])).order_by(reviews.c.id))
    heard = defaultdict(list)
    for _, label, model, score, verdict in {row.excerpt: row for row in rows}.values():
        if verdict != "unsure" and species in (None, species_of(label)):
            heard[species_of(label), model].append((score, verdict == "confirmed"))
    return [measure_precision(*key, *zip(*heard[key], strict=True)) for key in sorted(heard)]


def read_sample(connection: Connection, species: str, site: str | None = None, limit: int = 10) -> list[Call]:
    """Unheard calls from the bands of scores that have fewest reviews, whatever their night's verdict."""
    sites = read_findings(connection, site)
    species = choose_species(sites, species)
    used = read_deployments(connection, [one.site.id for one in sites])
    labels = {label for _, one in used.values() for label in one.labels if species_of(label) == species}
    query = select(excerpts.c.id, excerpts.c.score, excerpts.c.id.in_(select(reviews.c.excerpt)))
    query = query.where(excerpts.c.deployment.in_(used), excerpts.c.label.in_(labels), excerpts.c.counted)
    heard: Counter[int] = Counter()
    unheard = defaultdict(list)
    for excerpt, score, reviewed in connection.execute(query).all():
        if reviewed:
            heard[band_of(score)] += 1
        else:
            unheard[band_of(score)].append(excerpt)
    turns = [
        (heard[band] + turn, band, excerpt)
        for band, ids in unheard.items()
        # Shuffled, and the same way each time.
        for turn, excerpt in enumerate(heapq.nsmallest(limit, ids, key=lambda one: zlib.crc32(one.to_bytes(8))))
    ]
    chosen = [excerpt for *_, excerpt in sorted(turns)[:limit]]
    calls = read_excerpt_calls(connection, chosen)
    return [calls[excerpt] for excerpt in chosen if excerpt in calls]
