"""From labels as people write them to one spelling for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from station.errors import StationError
from station.protocol.labels import COMMON_NAMES, matching_labels, species_of
from station.tables import Faults, fold_name, read_table

# R writes NA for an empty cell. The last three are BirdNET's.
NO_FROG = {"background", "none", "na", "n/a", "nan", "null", "-", "noise", "other", "silence"}
UNNAMED = {"", "?", "unknown", "unidentified"}
MAP_COLUMNS = {"code": ["code", "from"], "label": ["label", "labels", "species", "scientific name", "to"]}
GRADE = re.compile(r"_[A-Za-z]$")
ANURASET_CODE = re.compile(r"[A-Z]{6}_[LMHCF]")
# As in Bufo bufo_Common Toad.
BIRDNET_NAME = re.compile(r"([a-z]+ [a-z .-]+|noise|other|silence|background)_[^\W\d_][^_]*", re.IGNORECASE)
BINOMIAL = re.compile(r"[A-Z][a-z]+[ _][a-z]{3,}(:|$)")
LATIN = re.compile(r"[A-Z][a-z]+[ _][a-z]+(a|i|ae|us|um|is|ns|x|o|or|[fg]er|[dp]es)( [a-z]+)?")
MAX_LABEL_LETTERS = 1000


class Reading(NamedTuple):
    """What a label's text says, as keys. `unnamed` is a sound that someone marked and did not name.

    `absent` are labels that a recording is known not to hold, where nothing is known of others.
    """

    sure: tuple[str, ...] = ()
    unsure: tuple[str, ...] = ()
    unnamed: bool = False
    absent: tuple[str, ...] = ()


class Names:
    """Labels that differ only in case or spacing share a key, spelled as in `known` or else as most often written."""

    def __init__(self, label_map: Path | None, known: Sequence[str], faults: Faults) -> None:
        self._map = _read_map(label_map, faults) if label_map else {}
        self._known = {fold_name(label): label for label in known}
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)
        self._faults = faults
        self._mapped = cache(self._map_label)

    def read(self, text: str) -> Reading:
        """Several labels are joined by semicolons or line breaks. A question mark after one makes it unsure."""
        sure: list[str] = []
        unsure: list[str] = []
        absent: list[str] = []
        unnamed = False
        for written in [part for part in re.split(r"[;\n]", self.split(text)) if part.strip()] or [""]:
            doubted = written.rstrip().endswith("?")
            denied = bool(re.match(r"\s*-[^\W\d]", written))
            for label in self._mapped(written.strip()[denied:].rstrip("? ")).split(";"):
                if (key := fold_name(label)) in UNNAMED:
                    unnamed = True
                elif key not in NO_FROG:
                    self._spellings[key][re.sub(r" ?: ?", ": ", " ".join(label.split()))] += 1
                    (absent if denied else unsure if doubted else sure).append(key)
        return Reading(tuple(sure), tuple(unsure), unnamed, tuple(absent))

    def split(self, text: str, is_folder: bool = False) -> str:
        """BirdNET's commas between labels become semicolons. In a table, only its own form of name is split."""
        parts = [part.strip() for part in text[:MAX_LABEL_LETTERS].split(",")]
        if len(parts) > 1 and fold_name(text) not in self._map:
            bare = [part.removeprefix("-") for part in parts]
            if all(BIRDNET_NAME.fullmatch(part) or (is_folder and self.may_be_label(part)) for part in bare):
                return ";".join(parts)
        return text

    def may_be_label(self, text: str) -> bool:
        return bool(self.is_listed(text) or BINOMIAL.match(text) or BIRDNET_NAME.fullmatch(text[:MAX_LABEL_LETTERS]))

    def is_species(self, text: str) -> bool:
        """Whether a folder's or a column's name is plainly a species, and no site or remark."""
        name = _in_its_case(species_of(self._mapped(text)))
        is_named = self.is_listed(text) or LATIN.fullmatch(name) or matching_labels(name, COMMON_NAMES)
        return bool(is_named or BIRDNET_NAME.fullmatch(text[:MAX_LABEL_LETTERS])) and fold_name(name) not in NO_FROG

    def is_listed(self, text: str) -> bool:
        """Whether the map or the known labels have it, or it stands for background."""
        key, known = fold_name(text), self._known.values()
        return key in self._map or key in NO_FROG or bool(matching_labels(text, known))

    def spell(self, key: str) -> str:
        spellings = self._spellings[key]
        usual = max(spellings, key=lambda text: (text == text.capitalize(), spellings[text], " " in text, text))
        return self._known.get(key) or _in_its_case(usual)

    def check_joined(self, keys: Iterable[str]) -> None:
        """Two labels joined by a comma would otherwise be learnt as a third."""
        keys = set(keys)
        for key in sorted(keys):
            parts = re.split(r"[,|+&]", key)
            if len(parts) > 1 and not (keys | self._known.keys()).isdisjoint(parts) and key not in self._known:
                self._faults.append(f'"{self.spell(key)}" looks like several labels. Join those with ";".')

    def _map_label(self, text: str) -> str:
        if len(text) > MAX_LABEL_LETTERS:
            self._faults.append(f'"{text[:50]}..." is too long for a label.')
            return ""
        birdnet = BIRDNET_NAME.fullmatch(text) if fold_name(text) not in self._known else None
        name = birdnet[1] if birdnet else text
        for code in text, GRADE.sub("", text), name:
            if (label := self._map.get(fold_name(code))) is not None:
                return label or "background"
        if ANURASET_CODE.fullmatch(text):
            self._faults.append(f'The code "{text[:-2]}" comes with a quality grade. Give its label in a --label-map.')
        # A model's species may be written by its English name.
        meant = matching_labels(species_of(name), {species_of(label) for label in self._known.values()})
        return meant[0] + "".join(name.partition(":")[1:]) if len(meant) == 1 else name


def _in_its_case(label: str) -> str:
    """A scientific name that is written in one case gets its capital, and no other."""
    is_latin = " " in label and (label.capitalize() in COMMON_NAMES or LATIN.fullmatch(label.capitalize()))
    return label.capitalize() if is_latin and (label.isupper() or label.islower()) else label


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
