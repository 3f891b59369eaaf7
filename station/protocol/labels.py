"""A label: a species, with its call type where known, and the species' English names."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

# The first name is the one shown. All are accepted.
COMMON_NAMES = {
    "Alytes obstetricans": ("Midwife toad", "Common midwife toad"),
    "Bufo bufo": ("Common toad", "European toad"),
    "Epidalea calamita": ("Natterjack toad", "Natterjack"),
    "Hyla meridionalis": ("Mediterranean tree frog", "Stripeless tree frog"),
    "Pelodytes punctatus": ("Parsley frog", "Common parsley frog"),
    "Pelophylax perezi": ("Iberian water frog", "Iberian green frog", "Perez's frog"),
    # Species that users are likely to train models for.
    "Acris gryllus": ("Southern cricket frog",),
    "Alytes cisternasii": ("Iberian midwife toad",),
    "Anaxyrus americanus": ("American toad",),
    "Anaxyrus fowleri": ("Fowler's toad",),
    "Bombina bombina": ("Fire-bellied toad",),
    "Bombina variegata": ("Yellow-bellied toad",),
    "Bufo spinosus": ("Spiny toad",),
    "Bufotes viridis": ("Green toad",),
    "Dryophytes chrysoscelis": ("Cope's gray tree frog",),
    "Dryophytes cinereus": ("American green tree frog",),
    "Dryophytes gratiosus": ("Barking tree frog",),
    "Dryophytes squirellus": ("Squirrel tree frog",),
    "Dryophytes versicolor": ("Gray tree frog",),
    "Gastrophryne carolinensis": ("Eastern narrow-mouthed toad",),
    "Hyla arborea": ("European tree frog",),
    "Hyla molleri": ("Iberian tree frog",),
    "Lithobates catesbeianus": ("American bullfrog", "Bullfrog"),
    "Lithobates clamitans": ("Green frog",),
    "Lithobates palustris": ("Pickerel frog",),
    "Lithobates sphenocephalus": ("Southern leopard frog",),
    "Lithobates sylvaticus": ("Wood frog",),
    "Pelobates cultripes": ("Iberian spadefoot",),
    "Pelobates fuscus": ("Common spadefoot",),
    "Pelophylax lessonae": ("Pool frog",),
    "Pelophylax ridibundus": ("Marsh frog",),
    "Pseudacris crucifer": ("Spring peeper",),
    "Pseudacris feriarum": ("Upland chorus frog",),
    "Pseudacris nigrita": ("Southern chorus frog",),
    "Pseudacris ocularis": ("Little grass frog",),
    "Rana arvalis": ("Moor frog",),
    "Rana dalmatina": ("Agile frog",),
    "Rana temporaria": ("Common frog",),
    "Rhinella marina": ("Cane toad",),
    "Scaphiopus holbrookii": ("Eastern spadefoot",),
}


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


@lru_cache(maxsize=4096)
def species_of(label: str) -> str:
    return Label.parse(label).species


def common_name(label: str) -> str:
    """The English name of the label's species, or "" if we know none."""
    return COMMON_NAMES.get(species_of(label), ("",))[0]


def display_name(label: str) -> str:
    """Such as "Natterjack toad (Epidalea calamita)", or the label alone."""
    return f"{name} ({label})" if (name := common_name(label)) else label


def matching_labels(name: str, labels: Iterable[str]) -> list[str]:
    """The labels that a person means by a scientific or English name, whatever its case, spaces and punctuation.

    A species stands for all its call types, and "natterjack: release" for that one.
    """
    species, call_type = map(_letters, Label.parse(name))
    return [
        label
        for label in labels
        if species in map(_letters, _names_of(species_of(label)))
        and call_type in ("", _letters(Label.parse(label).call_type))
    ]


@lru_cache(maxsize=4096)
def _names_of(species: str) -> tuple[str, ...]:
    return species, display_name(species), *COMMON_NAMES.get(species, ())


@lru_cache(maxsize=4096)
def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold()) or text
