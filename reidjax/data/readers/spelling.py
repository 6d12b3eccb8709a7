"""One spelling for names that look the same. macOS writes `ë` as two characters, and most others as one."""

import os
import re
import unicodedata

# How `write_manifest` keeps a byte of a file's name that is not UTF-8.
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")


def canonical(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def existing_file(folder: str | os.PathLike[str], name: str) -> str | None:
    """The path of the regular file that a list calls `name`, in the spelling that it has on the disk."""
    name = _ESCAPED_BYTE.sub(lambda byte: chr(int(byte[1], 16)), name).replace("\\", "/")
    for spelling in (name, canonical(name), unicodedata.normalize("NFD", name)):
        if os.path.isfile(path := os.path.join(folder, spelling)):
            return path
    return None
