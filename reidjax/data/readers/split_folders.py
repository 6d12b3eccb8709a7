"""Which folders are a set's splits, going by their names."""

import re
from collections.abc import Iterable
from pathlib import Path

from reidjax.data.readers.folders import distinct_folders, holds_images, holds_loose_images, subfolders
from reidjax.data.records import SPLIT_NAMES, SPLITS
from reidjax.errors import UserError

PLAIN_NAMES = SPLIT_NAMES | {"bounding_box_train": "train", "bounding_box_test": "gallery"}
_VALIDATION = dict.fromkeys(("val", "valid", "validation"), "val")
_WORDS = SPLIT_NAMES | _VALIDATION | {"training": "train", "testing": "gallery"}
_WORDS |= {"queries": "query", "probe": "query"}
_WORD = re.compile(rf"(?<![a-z])({'|'.join(_WORDS)})(?=(set|data|images?)?(?![a-z]))")


def split_folders(folder: Path, meaning: str | None) -> dict[str, Path]:
    """Each split's folder, where two subfolders, or the only one, are named as splits.

    `meaning` is what the user says the subfolders are.
    """
    children = [child for child in subfolders(folder) if holds_images(child)]
    if len(distinct := distinct_folders(children)) == 1 and not holds_loose_images(folder):
        split = PLAIN_NAMES.get(distinct[0].name.lower())
        return split_folders(distinct[0], meaning) or ({split: distinct[0]} if split else {})
    parsed = {child: found for child in children if (found := _parsed(child.name))}
    named = {child: parsed[child] for child in distinct_folders(parsed)}
    plain = [child for child in named if child.name.lower() in PLAIN_NAMES | _VALIDATION]
    kinds = set(named.values())
    alike = [
        child
        for child, (split, rest) in named.items()
        if any((other, rest) in kinds for other in {*_WORDS.values()} - {split})
    ]
    every = len(parsed) == len(children) and names_splits(child.name for child in named)
    # A camera may well be called `train_station` or `north_gallery`.
    if str(meaning).startswith("cameras"):
        alike *= every
    elif every and meaning != "ignore":
        alike = list(named)
    if len({*plain, *alike}) < 2:
        return {}
    chosen = {}
    for split in SPLITS:
        # `train` goes before a `train_all` beside it.
        for candidates in (plain, alike):
            if found_here := [child for child in candidates if named[child][0] == split]:
                if len(found_here) > 1:
                    raise UserError(
                        f"{found_here[0]} and {found_here[1]} are both the {split}. Move one out."
                    )
                chosen[split] = found_here[0]
                break
    return chosen


def names_splits(names: Iterable[str]) -> bool:
    """Whether these folders' names speak of more than one split."""
    return len({found[0] for name in names if (found := _parsed(name))}) > 1


def _parsed(name: str) -> tuple[str, str] | None:
    """The split in a name such as `image_train` or `TestSet`, and the rest of the name."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    words = list(_WORD.finditer(spaced))
    # `test_query` is the query.
    word = next((word for word in words if word[1] not in ("test", "testing")), words[0] if words else None)
    return (_WORDS[word[1]], _WORD.sub("", spaced).strip("_- ")) if word else None
