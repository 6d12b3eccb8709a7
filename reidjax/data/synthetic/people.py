"""Identities: what stays the same about a person from one camera to the next."""

from dataclasses import dataclass

import numpy as np
from PIL import ImageColor

Colour = tuple[int, ...]

# The palettes are short, so that strangers share colours as they do in a street.
_TOPS = "#26262b #e6e4de #8b8d92 #27375f #b53232 #3c6db5 #96bad9 #3d7d4e #dbbb48 #dc94a8 #6a4585 #d17a38"
_BOTTOMS = "#222226 #283452 #48658e #7f9abb #6f7075 #b7a27c #d9d6ce #545c3b #5e4332 #722d38"
_SHOES = "#1e1e20 #e4e4e0 #5c3e2a #7b7d82 #a83434"
_BAGS = "#202023 #6b482c #2c3d69 #a53535 #c9b792 #3f6b4a"
_HAIR = "#1b1817 #2c211b #513621 #b8975a #86452a #a5a3a0"
_SKIN = "#efcbb0 #deb08c #c4916a #96643f #66432d"


@dataclass(frozen=True)
class Person:
    """Clothes, colouring and build."""

    top: Colour
    trim: Colour
    pattern: str  # plain, stripes, band, yoke, jacket or logo, in the colour of `trim`
    sleeves: float  # segments of the arm covered: 1 ends at the elbow, 2 at the wrist
    bottom: Colour
    trousers: float  # segments of the leg covered: 1 ends at the knee, 2 at the ankle
    skirt: bool
    shoes: Colour
    bag: str  # none, backpack or satchel
    bag_colour: Colour
    hair: Colour
    long_hair: bool
    skin: Colour
    build: float  # width, relative to the average
    stride: float  # how far the thigh swings, in radians


def sample_person(rng: np.random.Generator) -> Person:
    """A new identity."""

    def colour(palette: str, spread: float) -> Colour:
        base = ImageColor.getrgb(rng.choice(palette.split()))
        return tuple(np.clip(rng.normal(base, spread) * rng.uniform(0.9, 1.1), 0, 255).astype(int).tolist())

    skirt = rng.random() < 0.18
    return Person(
        top=colour(_TOPS, 7),
        trim=colour(_TOPS, 7),
        pattern=str(rng.choice(["plain", "stripes", "band", "yoke", "jacket", "logo"])),
        sleeves=float(rng.choice([0.6, 1.9])),
        bottom=colour(_BOTTOMS, 4),
        trousers=0.5 if skirt else float(rng.choice([0.9, 1.45, 2.0], p=[0.25, 0.1, 0.65])),
        skirt=skirt,
        shoes=colour(_SHOES, 4),
        bag=str(rng.choice(["none", "backpack", "satchel"], p=[0.5, 0.27, 0.23])),
        bag_colour=colour(_BAGS, 6),
        hair=colour(_HAIR, 2),
        long_hair=rng.random() < (0.8 if skirt else 0.25),
        skin=colour(_SKIN, 2),
        build=rng.uniform(0.88, 1.22),
        stride=rng.uniform(0.26, 0.38),
    )
