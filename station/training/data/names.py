"""From labels as people write them to one spelling for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from station.errors import StationError
from station.protocol.labels import species_of
from station.tables import Faults, fold_name, read_table

# R writes NA for an empty cell.
NO_FROG = {"background", "none", "na", "n/a", "nan", "null", "-"}
UNNAMED = {"", "?", "unknown", "unidentified"}
MAP_COLUMNS = {"code": ["code", "from"], "label": ["label", "labels", "species", "scientific name", "to"]}
GRADE = re.compile(r"_[A-Za-z]$")
ANURASET_CODE = re.compile(r"[A-Z]{6}_[LMHCF]")


class Reading(NamedTuple):
    """What a label's text says, as keys. `unnamed` is a sound that someone marked and did not name."""

    sure: tuple[str, ...] = ()
    unsure: tuple[str, ...] = ()
    unnamed: bool = False


class Names:
    """Labels that differ only in case or spacing share a key, spelled as in `known` or else as most often written."""

    def __init__(self, label_map: Path | None, known: Sequence[str], faults: Faults) -> None:
        self._map = _read_map(label_map, faults) if label_map else {}
        self._known = {fold_name(label): label for label in known}
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)
        self._faults = faults

    def read(self, text: str) -> Reading:
        """Several labels are joined by semicolons or line breaks. A question mark after one makes it unsure."""
        sure: list[str] = []
        unsure: list[str] = []
        unnamed = False
        for written in [part for part in re.split(r"[;\n]", text) if part.strip()] or [""]:
            doubted = written.rstrip().endswith("?")
            for label in self._mapped(written.strip().rstrip("? ")).split(";"):
                if (key := fold_name(label)) in UNNAMED:
                    unnamed = True
                elif key not in NO_FROG:
                    self._spellings[key][re.sub(r" ?: ?", ": ", " ".join(label.split()))] += 1
                    (unsure if doubted else sure).append(key)
        return Reading(tuple(sure), tuple(unsure), unnamed)

    def is_listed(self, text: str) -> bool:
        """Whether the map or the known labels have it, or it stands for background."""
        key = fold_name(text)
        return key in self._map or key in NO_FROG or any(key == species_of(label) for label in self._known)

    def spell(self, key: str) -> str:
        spellings = self._spellings[key]
        return self._known.get(key) or max(
            spellings, key=lambda text: (text == text.capitalize(), spellings[text], " " in text, text)
        )

    def check_joined(self, keys: Iterable[str]) -> None:
        """Two labels joined by a comma would otherwise be learnt as a third."""
        keys = set(keys)
        for key in sorted(keys):
            parts = re.split(r"[,|+&]", key)
            if len(parts) > 1 and not (keys | self._known.keys()).isdisjoint(parts) and key not in self._known:
                self._faults.append(f'"{self.spell(key)}" looks like several labels. Join those with ";".')

    def _mapped(self, text: str) -> str:
        for code in text, GRADE.sub("", text):
            if (label := self._map.get(fold_name(code))) is not None:
                return label or "background"
        if ANURASET_CODE.fullmatch(text):
            self._faults.append(f'The code "{text[:-2]}" comes with a quality grade. Give its label in a --label-map.')
        return text


def _read_map(path: Path, faults: Faults) -> dict[str, str]:
    table = read_table(path, MAP_COLUMNS, MAP_COLUMNS.keys(), faults)
    if table is None:
        raise StationError(f"{path}: a label map needs a header with the columns code and label.")
    labels: dict[str, str] = {}
    for row in table.rows:
        with faults.caught():
            code, label = row.text("code"), row.text("label")
            if fold_name(labels.setdefault(fold_name(code), label)) != fold_name(label):
                raise StationError(f'{row}: the code "{code}" has another label higher up.')
    return labels
