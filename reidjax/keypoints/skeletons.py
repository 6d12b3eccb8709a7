"""Joints are known by name, so that sets with other joints or another order go together."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from reidjax.data.readers.spelling import canonical
from reidjax.errors import UserError

_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
_JOINED = re.compile(r"^(left|right|[lr](?=ank|ear|elb|eye|foot|hand|heel|hip|kne|sho|toe|wri))")
_OTHER = {"left": "right", "right": "left"}


def plain_name(name: str) -> str:
    """`left_hip` for `LeftHip`, `L hip`, `LHip`, `hip-left` and their like."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^[LR])(?=[A-Z][a-z])", " ", canonical(name).strip())
    words = re.findall(r"[^\W_]+", _JOINED.sub(r"\1 ", spaced.lower()))
    sides = [_SIDES[word] for word in words if word in _SIDES]
    return "_".join(sides + [word for word in words if word not in _SIDES])


def mirror_order(joints: Sequence[str]) -> Int[np.ndarray, " joints"] | None:
    """The joint that each becomes in a mirror. None where the names do not tell."""
    names = [plain_name(joint) for joint in joints]
    mirrored = [re.sub(r"^(left|right)(?=_|$)", lambda side: _OTHER[side[0]], name) for name in names]
    if mirrored == names or set(mirrored) != set(names):
        return None
    return np.array([names.index(name) for name in mirrored])


def shared_joints(wanted: Sequence[str], given: Sequence[str], owner: str) -> dict[int, int]:
    """The place in `given`, the joints of `owner`, for each place in `wanted` that it has."""
    places = {plain_name(joint): place for place, joint in enumerate(given)}
    shared = {own: places[name] for own, name in enumerate(map(plain_name, wanted)) if name in places}
    if not shared:
        raise UserError(
            f"The joints of {owner}, {list(given)}, share no name with the model's, {list(wanted)}. "
            "Rename them under `categories`."
        )
    return shared


def rearranged(
    labels: Float[np.ndarray, "n given 3"], shared: dict[int, int], joints: int
) -> Float[np.ndarray, "n joints 3"]:
    """Labels in the model's order. The joints that they lack are unlabelled."""
    arranged = np.zeros((len(labels), joints, 3), np.float32)
    arranged[:, list(shared)] = labels[:, list(shared.values())]
    return arranged
