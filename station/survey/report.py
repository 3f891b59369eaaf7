"""A survey as one HTML file that can be mailed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NamedTuple

from jinja2 import PackageLoader
from sqlalchemy import Connection, select

from station.centre.analysis import verdicts
from station.centre.analysis.evidence import Site
from station.centre.analysis.findings import (
    Activity,
    Seasons,
    read_activity,
    read_findings,
    read_overview,
    read_seasons,
)
from station.centre.analysis.precision import Precision
from station.centre.analysis.seasons import SiteFindings
from station.centre.database.tables import deployments, passes
from station.centre.export.darwin_core import cell_centre
from station.centre.ingest.places import parse_list
from station.centre.review.queue import read_queue
from station.centre.review.sample import read_precision
from station.centre.web.rendering import environment, stylesheet
from station.survey.summary import UNDATED_ADVICE

MAPS_A_SPECIES = 8  # A season's map takes up to half a megabyte, and the file must fit in a mail.


class Chapter(NamedTuple):
    """One species that was detected. `unmapped` more seasons with detections have no map."""

    seasons: Seasons
    maps: list[Activity]
    unmapped: int
    precision: list[Precision]


def render_report(connection: Connection, title: str, exact_positions: bool) -> Iterator[bytes]:
    sites, overview = read_findings(connection, exact=True), read_overview(connection)
    detected = [one.totals for one in overview.species.values() if one.totals.verdict != "quiet"]
    detected.sort(key=lambda totals: (-totals.calling_nights, -totals.possible_nights))
    template = environment(PackageLoader(__package__)).get_template("report.html")
    page = template.generate(
        title=title,
        stylesheet=stylesheet(),
        overview=overview,
        sites=sites,
        nights=sorted({night for site in sites for night in site.listened_s}),
        queue=read_queue(connection, limit=1),
        chapters={totals.species: _chapter(connection, totals.species) for totals in detected},
        position=lambda site: _position(site, exact_positions),
        exact_positions=exact_positions,
        models=_models(connection),
        reviewers=_reviewers(sites),
        undated_advice=UNDATED_ADVICE,
        rule=verdicts,
        version=version("anuran-station"),
        today=datetime.now(UTC).astimezone().date(),
    )
    return (text.encode(errors="replace") for text in page)


def _chapter(connection: Connection, species: str) -> Chapter:
    seasons = read_seasons(connection, species, page=None)
    heard = [
        (site, one) for site, theirs in seasons.stations.items() for one in theirs if one.totals.verdict != "quiet"
    ]
    heard.sort(key=lambda entry: (-entry[1].calling_nights, -entry[1].totals.possible_nights))
    maps = [read_activity(connection, site, species, one.year) for site, one in heard[:MAPS_A_SPECIES]]
    return Chapter(seasons, maps, len(heard) - len(maps), read_precision(connection, species))


def _position(site: Site, exact: bool) -> str:
    if site.latitude is None or site.longitude is None:
        return ""
    if exact:
        return f"{site.latitude:.5f}, {site.longitude:.5f}"
    return f"near {cell_centre(site.latitude, 90)}, {cell_centre(site.longitude, 180)}"


def _models(connection: Connection) -> list[tuple[str, dict[str, float | None]]]:
    """Each model whose results count, with the threshold at which it listened for each label."""
    used = deployments.c.id.in_(select(passes.c.deployment).where(passes.c.counted))
    rows = connection.execute(select(*deployments.c["model", "labels", "thresholds"]).where(used).distinct())
    return [
        (model, dict(zip(parse_list(labels), parse_list(thresholds), strict=False)))
        for model, labels, thresholds in sorted(rows)
    ]


def _reviewers(sites: list[SiteFindings]) -> list[str]:
    nights = (night for site in sites for species in site.species.values() for night in species.judged)
    return sorted({night.review.reviewer for night in nights if night.review} - {""})
