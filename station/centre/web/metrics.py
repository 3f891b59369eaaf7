"""/metrics, for Prometheus. It names stations, sites and species, and gives no position."""

from collections.abc import Callable, Iterable
from types import SimpleNamespace

from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import func, select

from station.centre.analysis.findings import read_findings
from station.centre.analysis.seasons import SiteFindings
from station.centre.database.queries import Station, list_stations
from station.centre.database.tables import alerts

router = APIRouter()

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def _health(field: str, scale: float = 1) -> Callable[[Station], float | None]:
    """Health is whatever a station sent, so a field may be absent or no number."""

    def read(station: Station) -> float | None:
        value = station.health.get(field)
        return value * scale if isinstance(value, int | float) and abs(value) < 1e18 else None

    return read


_STATION: dict[str, tuple[str, Callable[[Station], float | None]]] = {
    "online": ("Whether the station is connected and heard.", lambda one: one.state == "online"),
    "needs_visit": ("Whether it needs a visit.", lambda one: bool(one.needs)),
    "last_heard_timestamp_seconds": (
        "When it was last heard.",
        lambda one: one.last_heard.timestamp() if one.last_heard else None,
    ),
    "stored_records": ("Records of it that the centre holds.", lambda one: one.records),
    "backlog_records": ("Records that are still to come.", lambda one: one.backlog),
    "lost_records": ("Records that will never come.", lambda one: one.lost),
    "dropped_frames": ("Frames that it could not analyse since it started.", _health("dropped_frames")),
    "noise_decibels": ("Background level of its last clip, in dB below full scale.", _health("noise_db")),
    "clipped_ratio": ("Share of its last minute's samples that clipped.", _health("clipped_percent", 0.01)),
    "disk_free_bytes": ("Free space on its card.", _health("disk_free_mb", 1e6)),
    "battery_volts": ("Its battery's voltage.", _health("battery_v")),
    "air_temperature_celsius": ("The air's temperature there.", _health("temperature_c")),
}


@router.get("/metrics", include_in_schema=False)
def metrics(request: Request) -> Response:
    with request.app.state.engine.connect() as connection:
        stations, sites = list_stations(connection), read_findings(connection)
        unsent = connection.scalar(select(func.count()).where(alerts.c.sent.is_(None)))
    storing = not request.app.state.live.trouble
    families = [
        _gauge("centre_storing", "Whether the centre hears its broker and can store.", (), [(storing,)]),
        _gauge("centre_unsent_alerts", "Alerts that a service has yet to take.", (), [(unsent,)]),
        *_of_stations([station for station in stations if station.health or station.update]),
        *_of_sites(sites),
    ]
    return Response(generate_latest(SimpleNamespace(collect=lambda: families)), media_type=CONTENT_TYPE)


def _of_stations(stations: list[Station]) -> Iterable[Metric]:
    for name, (meaning, read) in _STATION.items():
        yield _gauge(f"station_{name}", meaning, ["station"], ((one.station, read(one)) for one in stations))
    needs = ((one.station, need, 1) for one in stations for need in one.needs)
    yield _gauge("station_need", "Each reason for a visit.", ["station", "need"], needs)
    models = ((one.station, str(one.health["model"]), 1) for one in stations if "model" in one.health)
    yield _gauge("station_model_info", "The model that it runs.", ["station", "model"], models)
    updates = [(one.station, one.update) for one in stations if one.update]
    for name, meaning, values in (
        ("running", "The update that it runs; 0 is none.", [status.running for _, status in updates]),
        ("pending", "The update that it has yet to take; 0 is none.", [status.pending or 0 for _, status in updates]),
        ("refused", "Whether it refused or undid its last update.", [bool(status.refusal) for _, status in updates]),
    ):
        rows = zip((station for station, _ in updates), values, strict=True)
        yield _gauge(f"station_update_{name}", meaning, ["station"], rows)


def _of_sites(sites: list[SiteFindings]) -> Iterable[Metric]:
    """Gauges and not counters, since a review or a later replay can take some back."""
    listened = ((one.site.name, sum(one.listened_s.values()) + one.undated_s) for one in sites)
    yield _gauge("site_listened_seconds", "Time listened at a site.", ["site"], listened)
    totals = [(one.site.name, name, found.totals) for one in sites for name, found in one.species.items()]
    for field, meaning in {
        "calls": "Calls detected, less those of rejected nights.",
        "calling_nights": "Nights that are calling or confirmed.",
        "possible_nights": "Nights that need a listen.",
    }.items():
        rows = ((site, species, getattr(total, field)) for site, species, total in totals)
        yield _gauge(f"site_{field}", meaning, ["site", "species"], rows)


def _gauge(name: str, meaning: str, labels: Iterable[str], rows: Iterable[tuple]) -> Metric:
    """Each row is the labels' values and then the gauge's, which is None where it is not known."""
    family = GaugeMetricFamily(f"anuran_{name}", meaning, labels=list(labels))
    for *names, value in rows:
        if value is not None:
            family.add_metric(names, float(value))
    return family
