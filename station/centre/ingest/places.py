"""The sites and deployments in the database, each made when a record first needs it."""

import json
from collections import defaultdict
from datetime import date
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Row, exists, or_, select

from station.centre.database import tables
from station.centre.database.tables import deployments, listening, reviews, sites, undated_listening
from station.centre.ingest.deployment import Deployment
from station.protocol.sites import Site, Sites

_LISTS = ("labels", "false_rates", "thresholds")


@lru_cache(maxsize=1024)
def parse_list(text: str) -> tuple[Any, ...]:
    return tuple(json.loads(text))


def as_deployment(row: Row) -> Deployment:
    """From a row of `deployments`."""
    lists = parse_list(row.labels), parse_list(row.false_rates), parse_list(row.thresholds)
    return Deployment(row.model, *lists, row.latitude, row.longitude, row.timezone, row.site_name, row.site)


HAS_LISTENED = exists().where(
    deployments.c.site == sites.c.id,
    or_(*(exists().where(table.c.deployment == deployments.c.id) for table in (listening, undated_listening))),
)
"""True of a row of `sites` whose tallies are not empty."""


class Places:
    """Holds in memory what it has written: after a rollback, make a new one.

    `label_sets` has, by station, each model and set of labels that it has listened with. `changed` sites await `save`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        columns = sites.c["name", "stem", "latitude", "longitude", "timezone", "id"]
        self.sites: dict[int | None, Site] = {
            row.id: Site(*row) for row in connection.execute(select(*columns).order_by(sites.c.id))
        }
        self.named = Sites(self.sites.values())
        self.changed: set[int | None] = set()
        self.deployments: dict[int, Deployment] = {}
        self.label_sets: dict[str, set[tuple[str, frozenset[str]]]] = defaultdict(set)
        self._ids: dict[tuple[str, Deployment], int] = {}
        self._located: dict[tuple[str, Deployment], Deployment] = {}
        for row in connection.execute(select(deployments).order_by(deployments.c.id)):
            self._remember(row.station, as_deployment(row), row.id)

    def _remember(self, station: str, deployment: Deployment, number: int) -> None:
        self._ids[station, deployment], self.deployments[number] = number, deployment
        self._located.setdefault((station, deployment._replace(site=None)), deployment)
        self.label_sets[station].add((deployment.model, frozenset(deployment.labels)))

    def locate(self, station: str, deployment: Deployment) -> Deployment:
        """The deployment with its `site`. A live one keeps the site that it was first given."""
        if deployment.site:
            return deployment
        if not ((found := self._located.get((station, deployment))) and found.site):
            stem = deployment.site_name or station
            site = next(iter(self.named.candidates(stem, deployment.position)), None) or self.named.add(stem)
            found = self._located[station, deployment] = self.put_at(site, station, deployment)
        return found

    def put_at(self, site: Site, station: str, deployment: Deployment) -> Deployment:
        """The site learns a position that it lacked, and takes the deployment's time zone."""
        before = vars(site).copy()
        if deployment.position and not site.position:
            site.latitude, site.longitude = deployment.position
        site.timezone = deployment.timezone or site.timezone
        row = {name: value for name, value in vars(site).items() if name != "id"}
        if site.id is None:
            site.id = self._connection.scalar(
                sites.insert().returning(sites.c.id), row | {"station": station, "revision": 0}
            )
            self.sites[site.id] = site
        elif vars(site) != before:
            self._connection.execute(sites.update().filter_by(id=site.id), row)
            self.changed.add(site.id)
        return deployment._replace(site=site.id)

    def id_of(self, station: str, deployment: Deployment) -> int:
        if (found := self._ids.get((station, deployment))) is None:
            row = deployment._asdict() | {name: json.dumps(getattr(deployment, name)) for name in _LISTS}
            insert = deployments.insert().returning(deployments.c.id)
            found = self._connection.execute(insert, row | {"station": station}).scalar_one()
            self._remember(station, deployment, found)
        return found

    def follow(self, old: int | None, new: int | None, night: date | None) -> None:
        """Listening has moved between two sites. A night's reviews go with the last of it, and so does a name."""
        theirs = listening.c.deployment.in_(select(deployments.c.id).filter_by(site=old))
        if night and not self._connection.scalar(select(exists().where(theirs, listening.c.night == night))):
            self._connection.execute(
                tables.reviews.update().where(reviews.c.site == old, reviews.c.night == night), {"site": new}
            )
        left, taken = self.sites[old], self.sites[new]
        has_better_name = left.stem == taken.stem and (len(left.name), left.name) < (len(taken.name), taken.name)
        if has_better_name and not self._connection.scalar(select(sites.c.id).where(sites.c.id == old, HAS_LISTENED)):
            left.name, taken.name = taken.name, left.name
            # No two rows may have one name, even for a moment.
            for site, name in (old, ""), (new, taken.name), (old, left.name):
                self._connection.execute(sites.update().filter_by(id=site), {"name": name})

    def save(self) -> None:
        if changed := self.changed - {None}:
            self._connection.execute(
                sites.update().where(sites.c.id.in_(changed)).values(revision=sites.c.revision + 1)
            )
        self.changed.clear()
