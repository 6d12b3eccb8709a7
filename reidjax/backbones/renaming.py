"""From one library's names for tensors to another's."""

import re
from collections.abc import Callable, Iterable

Renames = Iterable[tuple[str, str | Callable[[re.Match[str]], str]]]
"""Patterns and their replacements, which apply one after another."""


def renamed(key: str, renames: Renames) -> str:
    for pattern, replacement in renames:
        key = re.sub(pattern, replacement, key)
    return key
