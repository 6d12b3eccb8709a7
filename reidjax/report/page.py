"""Fills a template and writes the page. Jinja escapes every value, so a user's names stay text."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import IO, Any

import jinja2
import numpy as np
from PIL import Image

from reidjax import files, progress
from reidjax.data.images import ImageLike, decode
from reidjax.errors import UserError
from reidjax.report.blocks import Section

THUMBNAIL = (128, 64)


def thumbnail(image: ImageLike) -> str:
    """A JPEG of the pixels alone, so that none of a file's metadata travels with the page."""
    content = io.BytesIO()
    Image.fromarray(np.asarray(decode(image, THUMBNAIL))).save(content, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def check_name(path: str | None) -> None:
    """Keeps a slip in `--report` from overwriting anything but an earlier report."""
    if path is None:
        return
    if not path.lower().endswith((".html", ".htm")):
        raise UserError(f"--report must end in .html, unlike {path}.")
    files.check_replaceable(path, "a report", is_page)


def is_page(file: IO[bytes]) -> bool:
    return " · reidjax</title>".encode() in file.read(1024)


def write_page(
    path: files.PathLike,
    title: str,
    facts: Mapping[str, Any],
    sections: Sequence[Section],
    alert: str = "",
    quiet: bool = False,
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reidjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    page = environment.get_template("page.html").render(
        title=title, facts=facts, sections=sections, alert=alert
    )
    # A file's name need not be valid UTF-8.
    files.write_bytes(path, page.encode(errors="replace"))
    if not quiet:
        progress.say(f"The report is in {path}")
