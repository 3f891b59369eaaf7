"""A Darwin Core Archive with one machine observation for each site, species and calling or confirmed night."""

import hmac
import io
import math
import uuid
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any
from xml.sax.saxutils import escape

from station.centre.analysis.evidence import Site
from station.centre.analysis.verdicts import Night
from station.centre.export.delimited import delimited
from station.centre.export.options import LICENCES, ExportOptions
from station.centre.export.source import Source
from station.protocol.labels import Label, common_name
from station.protocol.records import CLIP_SECONDS

CELLS_A_DEGREE = 10
_METRES_A_DEGREE = 111_700

TERMS = (
    *("occurrenceID", "basisOfRecord", "occurrenceStatus", "scientificName", "verbatimIdentification", "kingdom"),
    *("behavior", "eventDate", "locationID", "decimalLatitude", "decimalLongitude", "geodeticDatum"),
    *("coordinateUncertaintyInMeters", "dataGeneralizations", "informationWithheld", "samplingProtocol"),
    *("sampleSizeValue", "sampleSizeUnit", "organismQuantity", "organismQuantityType", "identifiedBy"),
    *("identificationVerificationStatus", "identificationRemarks", "vernacularName"),
)

_FIELDS = "\n".join(
    f'    <field index="{i}" term="http://rs.tdwg.org/dwc/terms/{term}"/>' for i, term in enumerate(TERMS)
)
_META = f"""<?xml version="1.0" encoding="UTF-8"?>
<archive xmlns="http://rs.tdwg.org/dwc/text/" metadata="eml.xml">
  <core rowType="http://rs.tdwg.org/dwc/terms/Occurrence" encoding="UTF-8" ignoreHeaderLines="1"
        fieldsTerminatedBy="," fieldsEnclosedBy="&quot;" linesTerminatedBy="\\r\\n">
    <files><location>occurrence.csv</location></files>
    <id index="0"/>
{_FIELDS}
  </core>
</archive>
"""
_EML = """<?xml version="1.0" encoding="UTF-8"?>
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="eml://ecoinformatics.org/eml-2.1.1 http://rs.gbif.org/schema/eml-gbif-profile/1.1/eml.xsd"
         packageId="{id}" system="anuran-station" scope="system" xml:lang="en">
  <dataset>
    <title>{title}</title>
    <creator>{party}</creator>
    <metadataProvider>{party}</metadataProvider>
    <pubDate>{today}</pubDate>
    <language>en</language>
    <abstract><para>Machine observations by anuran-station. Each is one species at one site on one night, from noon to
      noon, on which {evidence}. {positions}</para></abstract>{rights}
    <contact>{party}</contact>
  </dataset>
</eml:eml>
"""
# GBIF finds the licence by this link.
_RIGHTS = """
    <intellectualRights><para>Published under
      <ulink url="{url}"><citetitle>{name}</citetitle></ulink>.</para></intellectualRights>"""
_HEARD = "a person heard it in the recordings"
_COARSENED = "Coordinates are the centre of a cell of 0.1 degree."


def archive(source: Source, options: ExportOptions) -> Iterator[bytes]:
    packed, secret = io.BytesIO(), source.secret()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("meta.xml", _META)
        files.writestr("eml.xml", _metadata(options))
        with files.open("occurrence.csv", "w") as table:
            found = (_occurrence(*one, secret, options.exact_positions) for one in _published(source, options))
            rows = ([occurrence.get(term) for term in TERMS] for occurrence in found)
            table.writelines(delimited(chain([TERMS], rows), "utf-8"))
    yield packed.getvalue()


def archive_warnings(source: Source, options: ExportOptions) -> list[str]:
    """What would keep GBIF from taking the archive, or from mapping it."""
    placed = [site.latitude is not None and site.longitude is not None for site, _, _ in _published(source, options)]
    wanted = "confirmed" if options.confirmed_only else "calling or confirmed"
    problems = {
        f"The archive is empty: no night with a known time is {wanted}.": not placed,
        f"{placed.count(False)} of {len(placed)} occurrences have no coordinates: their site has no position.": (
            not all(placed)
        ),
        f"The archive has no licence, and GBIF needs one: {', '.join(LICENCES)}.": placed and not options.licence,
    }
    return [problem for problem, found in problems.items() if found]


def _metadata(options: ExportOptions) -> str:
    party = "<positionName>Operator of the stations</positionName>"
    if creator := _one_line(options.creator):
        party = f"<organizationName>{escape(creator)}</organizationName>"
    return _EML.format(
        id=uuid.uuid4(),
        today=datetime.now(UTC).date(),
        title=escape(_one_line(options.title) or ExportOptions.title),
        party=party,
        evidence=_HEARD if options.confirmed_only else f"{_HEARD}, or its detections clearly exceeded false alarms",
        positions="" if options.exact_positions else _COARSENED,
        rights=_RIGHTS.format(**LICENCES[options.licence]._asdict()) if options.licence else "",
    )


def _published(source: Source, options: ExportOptions) -> Iterator[tuple[Site, str, Night]]:
    for site in source.findings():
        for species, found in site.species.items():
            for night in found.nights:
                if night.verdict == "confirmed" or (night.calling and not options.confirmed_only):
                    yield site.site, species, night


def _occurrence(site: Site, species: str, night: Night, secret: bytes, exact: bool) -> dict[str, Any]:
    call_types = ", ".join(filter(None, (Label.parse(label).call_type for label in night.labels)))
    confirmed = night.verdict == "confirmed"
    return {
        "occurrenceID": _hidden(secret, site.name, str(night.night), species),
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present",
        "scientificName": _one_line(species),
        "vernacularName": common_name(species),
        "verbatimIdentification": " | ".join(map(_one_line, night.labels or [species])),
        "kingdom": "Animalia",
        "behavior": f"calling: {_one_line(call_types)}" if call_types else "calling",
        "eventDate": f"{night.night}/{night.night + timedelta(days=1)}",
        "locationID": site.name if exact else _hidden(secret, site.name),
        "samplingProtocol": "passive acoustic monitoring",
        "sampleSizeValue": night.clips,
        "sampleSizeUnit": f"clips of {CLIP_SECONDS} s",
        "organismQuantity": night.positive or None,
        "organismQuantityType": "positive clips" if night.positive else None,
        "identifiedBy": " | ".join(f"anuran-station model {_one_line(model)}" for model in night.models),
        "identificationVerificationStatus": "confirmed by a user" if confirmed else "unverified",
        # A confirmed night's reason names its reviewer.
        "identificationRemarks": "A person heard it in the recordings." if confirmed else night.reason,
        **_position(site, exact),
    }


def _hidden(secret: bytes, *names: str) -> str:
    """The same in every export, so that GBIF knows it again. Without the secret, a guessed name cannot be checked."""
    return uuid.UUID(bytes=hmac.digest(secret, "\n".join(names).encode(), "sha256")[:16], version=4).urn


def _one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def _position(site: Site, exact: bool) -> dict[str, Any]:
    if site.latitude is None or site.longitude is None:
        return {}
    if exact:
        return {"decimalLatitude": site.latitude, "decimalLongitude": site.longitude, "geodeticDatum": "EPSG:4326"}
    latitude = cell_centre(site.latitude, 90)
    half_cell = _METRES_A_DEGREE / CELLS_A_DEGREE / 2
    widest = math.cos(math.radians(abs(latitude) - 0.5 / CELLS_A_DEGREE))
    return {
        "decimalLatitude": latitude,
        "decimalLongitude": cell_centre(site.longitude, 180),
        "geodeticDatum": "EPSG:4326",
        "coordinateUncertaintyInMeters": math.ceil(half_cell * math.hypot(1, widest)),
        "dataGeneralizations": _COARSENED,
        "informationWithheld": "The site's exact position and name, to protect the species.",
    }


def cell_centre(degrees: float, greatest: int) -> float:
    cell = min(math.floor(degrees * CELLS_A_DEGREE), greatest * CELLS_A_DEGREE - 1)
    return round((cell + 0.5) / CELLS_A_DEGREE, 2)
