"""What a station listened with, what for, and where."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Self

from station.protocol.nights import zone_of
from station.protocol.records import DeploymentRecord
from station.protocol.sites import Position, position_of

# Assumed of a model whose station does not say.
FALSE_CLIP_RATE = 0.02


class Deployment(NamedTuple):
    """`false_rates` and `thresholds` have a value for each of the `labels`, which are sorted.

    `site_name` is what the station called the place, if anything. `site` is the id that a database gave it.
    """

    model: str = ""
    labels: tuple[str, ...] = ()
    false_rates: tuple[float, ...] = ()
    thresholds: tuple[float | None, ...] = ()
    latitude: float | None = None
    longitude: float | None = None
    timezone: str | None = None
    site_name: str | None = None
    site: int | None = None

    @classmethod
    def of(cls, record: DeploymentRecord) -> Self:
        labels = tuple(sorted(set(record.labels)))
        overall = FALSE_CLIP_RATE if record.false_clip_rate is None else record.false_clip_rate
        rates = tuple((record.false_rates or {}).get(label, overall) for label in labels)
        thresholds = tuple(map((record.thresholds or {}).get, labels))
        place = record.latitude, record.longitude, record.timezone, record.site
        return cls(record.model or "", labels, rates, thresholds, *place)

    @property
    def position(self) -> Position | None:
        return position_of(self.latitude, self.longitude)

    def false_rate(self, label: str) -> float:
        """The share of background clips that are given this label."""
        return self.false_rates[self.labels.index(label)] if label in self.labels else FALSE_CLIP_RATE

    def threshold(self, label: str) -> float | None:
        return self.thresholds[self.labels.index(label)] if label in self.labels else None

    def listening_for(self, labels: Iterable[str], model: str) -> Self:
        """The same place, with what is known of these labels of this model."""
        labels = tuple(sorted(labels))
        if labels == self.labels and model == self.model:
            return self
        known = self if model == self.model else Deployment()
        rates, thresholds = tuple(map(known.false_rate, labels)), tuple(map(known.threshold, labels))
        return self._replace(model=model, labels=labels, false_rates=rates, thresholds=thresholds)


def local_time(time: float, deployment: Deployment) -> datetime:
    return datetime.fromtimestamp(time, zone_of(deployment.timezone, deployment.longitude))
