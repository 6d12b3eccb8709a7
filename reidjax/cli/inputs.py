"""The arguments of `embed` and `search`, checked so that a slip is named for what it is."""

import os


def check_files(*names: str) -> None:
    """Refuses pipes and videos before anything opens them."""
    from reidjax.data.images import check_file

    for path in map(os.path.expanduser, names):
        if os.path.exists(path) and not os.path.isdir(path):
            check_file(path)
