"""A Darwin Core Archive with one machine observation for each station, species and calling night."""

import io
import logging
import math
import uuid
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

from station.centre.analysis.season import Night, judge_nights
from station.centre.export.records import delimited
from station.centre.export.source import Source
from station.protocol.labels import Label
from station.protocol.records import CLIP_SECONDS

log = logging.getLogger(__name__)

CELLS_A_DEGREE = 10
_METRES_A_DEGREE = 111_700
# Ids derive from this, so that GBIF knows an occurrence again in a later export.
_NAMESPACE = uuid.UUID("6f1d0c52-8a0e-4b57-9c3b-2e7a41d5b9f0")

TERMS = (
    *("occurrenceID", "basisOfRecord", "occurrenceStatus", "scientificName", "verbatimIdentification", "kingdom"),
    *("behavior", "eventDate", "locationID", "decimalLatitude", "decimalLongitude", "geodeticDatum"),
    *("coordinateUncertaintyInMeters", "dataGeneralizations", "informationWithheld", "samplingProtocol"),
    *("sampleSizeValue", "sampleSizeUnit", "organismQuantity", "organismQuantityType", "identifiedBy"),
    *("identificationVerificationStatus", "identificationRemarks"),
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
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" packageId="{id}" system="anuran-station" xml:lang="en">
  <dataset>
    <title>Calling nights of frogs and toads, from acoustic stations</title>
    <creator><positionName>Operator of the stations</positionName></creator>
    <pubDate>{today}</pubDate>
    <language>en</language>
    <abstract><para>Machine observations by anuran-station. Each is one species at one station on one night,
      noon to noon, on which positive 10 s clips clearly exceeded the model's false alarms or which a user confirmed.
      So is a brief recording full of calling, with a remark. Nights that a user rejected are left out.
      {positions}</para></abstract>
    <contact><positionName>Operator of the stations</positionName></contact>
  </dataset>
</eml:eml>
"""
_BRIEF = "Too brief a recording to rule out a burst of false alarms."
_COARSENED = "Coordinates are the centre of a cell of 0.1 degree."


def archive(source: Source, exact_positions: bool = False) -> Iterator[bytes]:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("meta.xml", _META)
        about = {"id": uuid.uuid4(), "today": datetime.now(UTC).date()}
        files.writestr("eml.xml", _EML.format(**about, positions="" if exact_positions else _COARSENED))
        with files.open("occurrence.csv", "w") as table:
            rows = ([occurrence.get(term) for term in TERMS] for occurrence in _occurrences(source, exact_positions))
            table.writelines(delimited(chain([TERMS], rows)))
    yield packed.getvalue()


def _occurrences(source: Source, exact_positions: bool) -> Iterator[dict[str, Any]]:
    count = unplaced = 0
    for station, label, hours in source.hours():
        for night in judge_nights(hours, source.reviews.get((station, label), {})):
            if night.calling or night.brief:
                position = _position(night, exact_positions)
                count, unplaced = count + 1, unplaced + (not position)
                place = {"locationID": station if exact_positions else uuid.uuid5(_NAMESPACE, station).urn}
                yield _occurrence(station, label, night) | place | position
    if not count:
        log.warning(
            "The archive is empty: no night with a known time clearly exceeds the false alarms or is confirmed."
        )
    elif unplaced:
        log.warning("%d of %d occurrences have no coordinates: their station gave no position.", unplaced, count)


def _occurrence(station: str, label: str, night: Night) -> dict[str, Any]:
    species, call_type = Label.parse(label)
    confirmed = night.verdict == "confirmed"
    return {
        "occurrenceID": uuid.uuid5(_NAMESPACE, f"{station}/{night.night}/{label}").urn,
        "basisOfRecord": "MachineObservation",
        "occurrenceStatus": "present",
        "scientificName": " ".join(species.split()),
        "verbatimIdentification": " ".join(label.split()),
        "kingdom": "Animalia",
        "behavior": " ".join(["calling:", *call_type.split()]).rstrip(":"),
        "eventDate": f"{night.night}/{night.night + timedelta(days=1)}",
        "samplingProtocol": "passive acoustic monitoring",
        "sampleSizeValue": night.clips,
        "sampleSizeUnit": f"clips of {CLIP_SECONDS} s",
        "organismQuantity": night.positive,
        "organismQuantityType": "positive clips",
        "identifiedBy": " | ".join(f"anuran-station model {' '.join(model.split())}" for model in night.models),
        "identificationVerificationStatus": "confirmed by a user" if confirmed else "unverified",
        "identificationRemarks": _BRIEF if night.brief else f"False alarms could explain up to {night.needed} clips.",
    }


def _position(night: Night, exact: bool) -> dict[str, Any]:
    if night.latitude is None or night.longitude is None:
        return {}
    if exact:
        return {"decimalLatitude": night.latitude, "decimalLongitude": night.longitude, "geodeticDatum": "EPSG:4326"}
    latitude = _cell_centre(night.latitude, 90)
    half_cell = _METRES_A_DEGREE / CELLS_A_DEGREE / 2
    widest = math.cos(math.radians(abs(latitude) - 0.5 / CELLS_A_DEGREE))
    return {
        "decimalLatitude": latitude,
        "decimalLongitude": _cell_centre(night.longitude, 180),
        "geodeticDatum": "EPSG:4326",
        "coordinateUncertaintyInMeters": math.ceil(half_cell * math.hypot(1, widest)),
        "dataGeneralizations": _COARSENED,
        "informationWithheld": "The station's exact position and name, to protect the species.",
    }


def _cell_centre(degrees: float, greatest: int) -> float:
    cell = min(math.floor(degrees * CELLS_A_DEGREE), greatest * CELLS_A_DEGREE - 1)
    return round((cell + 0.5) / CELLS_A_DEGREE, 2)
