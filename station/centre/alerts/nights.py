"""Alerts on what was heard: a season's first calling night, and the morning's digest."""

from datetime import date, timedelta
from urllib.parse import urlencode

from station.centre.alerts.outbox import Alert
from station.centre.alerts.visits import Told, describe_needs
from station.centre.analysis.seasons import SiteFindings
from station.centre.database.queries import Station
from station.protocol.labels import common_name, display_name

# An older first night comes from a replayed card, and is no news. One this soon after calling is in the same season.
NEWS = timedelta(days=60)
MAX_SEPARATE = 5


def first_nights(sites: list[SiteFindings], told: Told, today: date, pages_url: str) -> list[Alert]:
    """If a person rejects a night that was told, the next first night is told too."""
    found = []
    for site in sites:
        for species, findings in site.species.items():
            subject = f"first night/{site.site.name}/{species}"
            for season in findings.seasons:
                if not (first := season.first) or today - first > NEWS:
                    continue
                calling = {night.night: night for night in findings.nights if night.calling}
                is_told = any(night.calling and str(night.night) in told.get(subject, ()) for night in season.nights)
                if not is_told and not any(first - NEWS < night < first for night in calling):
                    told[subject] = [*told.get(subject, ()), str(first)]
                    link = f"{pages_url}night?{urlencode({'site': site.site.name, 'species': species, 'night': first})}"
                    found.append((f"{display_name(species)} at {site.site.name}", calling[first], link))
    if len(found) > MAX_SEPARATE:
        lines = [f"{who}, {night.night}: {link}" for who, night, link in found]
        return [Alert.of(f"{len(found)} first calling nights of the season", lines, f"{pages_url}review")]
    return [
        Alert.of(f"First calling night: {who}", [f"The night of {night.night}. {night.reason}"], f"Listen: {link}")
        for who, night, link in found
    ]


def digest(sites: list[SiteFindings], stations: list[Station], night: date, pages_url: str) -> Alert:
    visits = [f"Visit {describe_needs(station, station.needs)}" for station in stations if station.needs]
    heard, quiet, missing = [], [], []
    for site in sites:
        verdicts: dict[str, list[str]] = {"confirmed": [], "calling": [], "possible": []}
        for species, findings in site.species.items():
            for one in findings.nights[-3:]:
                if one.night == night and one.verdict in verdicts:
                    verdicts[one.verdict].append(common_name(species) or species)
        if found := [f"{verdict}: {', '.join(names)}" for verdict, names in verdicts.items() if names]:
            heard.append(f"{site.site.name}, {site.listened_s.get(night, 0) / 3600:.1f} h. {'; '.join(found)}.")
        elif site.listened_s.get(night):
            quiet.append(site.site.name)
        elif any(night - timedelta(days) in site.listened_s for days in range(1, 8)):
            missing.append(site.site.name)
    lists = {"Nothing has arrived from": missing, "Nothing to listen to at": quiet}
    lines = [f"{lead} {', '.join(names)}." for lead, names in lists.items() if names]
    title = f"The night of {night}: detections at {len(heard)} of {len(heard) + len(quiet)} sites that listened"
    return Alert.of(title, [*lines, *visits, *heard], f"{pages_url}review")
