"""A label: a species, with its call type where known."""

from typing import NamedTuple


class Label(NamedTuple):
    """Written as "Epidalea calamita" or "Epidalea calamita: release"."""

    species: str
    call_type: str = ""

    @classmethod
    def parse(cls, text: str) -> "Label":
        species, _, call_type = text.partition(":")
        return cls(species.strip(), call_type.strip())

    def __str__(self) -> str:
        return f"{self.species}: {self.call_type}" if self.call_type else self.species


def species_of(label: str) -> str:
    return Label.parse(label).species
