"""What a user can choose about an export. It imports nothing slow, so that the command's help can use it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Format = Literal["species", "nights", "history", "effort", "hours", "training", "dwc", "csv", "jsonl"]


class Licence(NamedTuple):
    name: str
    url: str


# The three that GBIF takes.
LICENCES = {
    "CC0": Licence("CC0 1.0", "http://creativecommons.org/publicdomain/zero/1.0/legalcode"),
    "CC-BY": Licence("CC BY 4.0", "http://creativecommons.org/licenses/by/4.0/legalcode"),
    "CC-BY-NC": Licence("CC BY-NC 4.0", "http://creativecommons.org/licenses/by-nc/4.0/legalcode"),
}


@dataclass(frozen=True)
class ExportOptions:
    """`confirmed_only` is for history and dwc, `every_replay` for csv and jsonl, and the rest for dwc."""

    confirmed_only: bool = False
    every_replay: bool = False
    exact_positions: bool = False
    title: str = "Calling nights of frogs and toads, from acoustic stations"
    creator: str = ""
    licence: str | None = None
