"""What training scenes hold, and how far their calls stray from the recordings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mix:
    species_counts: tuple[float, ...]
    """How often a scene has no species, one, two or three."""
    lone_share: float
    """Of the scenes with one species, those with single calls that are cut out."""
    lone_far_share: float
    """Of those, the ones in which the calls barely stand out of the background."""
    lone_weight: float
    """What a frame of a lone call counts for in the loss, against a frame of a chorus."""
    stranger_shares: tuple[float, float]
    """How often an animal without a label calls: in a scene without calls, and in one with them."""
    pitch_spread: float
    speed_spread: float
    """Both are standard deviations of a factor's logarithm."""
    colour_db: float


USUAL = Mix(
    species_counts=(0.27, 0.33, 0.22, 0.18),
    lone_share=0.5,
    lone_far_share=0.45,
    lone_weight=1,
    stranger_shares=(0.45, 0.15),
    pitch_spread=0.1,
    speed_spread=0.16,
    colour_db=4,
)

# A long training draws each label so tightly round its few recordings that another male's single call falls outside.
FINISHING = Mix(
    species_counts=(0.27, 0.4, 0.15, 0.18),
    lone_share=0.7,
    lone_far_share=0.15,
    lone_weight=5,
    stranger_shares=(0.3, 0.05),
    pitch_spread=0.13,
    speed_spread=0.3,
    colour_db=6,
)
