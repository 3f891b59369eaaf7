"""What `station survey` prints when it has finished."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection

from station.centre.analysis.findings import read_findings
from station.centre.analysis.seasons import SiteFindings, SpeciesFindings
from station.centre.analysis.wording import duration
from station.centre.review.queue import read_queue
from station.protocol.labels import display_name
from station.replay.progress import printable

UNDATED_ADVICE = (
    "Some recordings have no known time, so they count in the species' totals and on no night. Run the survey again "
    "with --timezone if their names or headers give a time, with --name-pattern if they give it in an unusual form, "
    "or one file at a time with --start."
)


def summarise(connection: Connection, folder: Path) -> str:
    sites = read_findings(connection, exact=True)
    lines = [line for site in sites for line in _site(site)]
    if any(site.undated_s for site in sites):
        lines += [UNDATED_ADVICE, ""]
    lines += [read_queue(connection, limit=1).message, f"To listen: station review {shlex.quote(str(folder))}"]
    lines.append(f"The report: {folder / 'report.html'}")
    return "\n".join(map(printable, lines))


def _site(site: SiteFindings) -> Iterator[str]:
    effort = []
    if nights := sorted(site.listened_s):
        dates = f"{len(nights)} nights, {nights[0]} to {nights[-1]}" if nights[1:] else f"the night of {nights[0]}"
        effort.append(f"{duration(sum(site.listened_s.values()))} on {dates}")
    if site.undated_s:
        effort.append(f"{duration(site.undated_s)} undated")
    yield f"{site.site.name}: {', and '.join(effort)}"
    found = {display_name(name): one for name, one in site.species.items() if one.totals.verdict != "quiet"}
    for name, species in found.items():
        yield f"  {name:{max(map(len, found))}}  {species.totals.verdict:9}  {_nights(species)}"
    if not found:
        yield "  Nothing was detected."
    yield ""


def _nights(species: SpeciesFindings) -> str:
    parts = []
    if calling := [night.night for night in species.nights if night.calling]:
        parts.append(f"{len(calling)} nights, {calling[0]} to {calling[-1]}" if calling[1:] else f"on {calling[0]}")
    if possible := species.totals.possible_nights:
        parts.append(f"{possible} {'more ' * bool(calling)}night{'s' * (possible > 1)} to check")
    if species.undated and species.undated.verdict != "quiet":
        parts.append(f"{species.undated.calls:,} calls in undated recordings")
    return "; ".join(parts)
