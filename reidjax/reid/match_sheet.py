"""One picture of several models' ranked matches, side by side."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

Row = tuple[str, Sequence[tuple[str, bool]]]
"""A query's file, and its matches' files with whether each shows the same person."""

CROP, FRAME, GAP, TITLE = (48, 96), 3, 12, 30
RIGHT, WRONG = "#1a9850", "#d73027"


def ranked_matches(panels: Mapping[str, Sequence[Row]]) -> Image.Image:
    """Titled panels side by side. Each row is a query, then its matches framed in green or red."""
    cell_width, cell_height = (side + 2 * FRAME + 2 for side in CROP)
    rows = next(iter(panels.values()))
    panel_width = (1 + len(rows[0][1])) * cell_width + 3 * GAP
    sheet = Image.new("RGB", (len(panels) * panel_width, TITLE + len(rows) * cell_height + GAP), "white")

    def paste(path: str, colour: str, x: int, y: int) -> None:
        with Image.open(path) as image:
            sheet.paste(ImageOps.expand(image.convert("RGB").resize(CROP), FRAME, colour), (x, y))

    for index, (title, rows) in enumerate(panels.items()):
        left = index * panel_width + GAP
        ImageDraw.Draw(sheet).text((left + FRAME, 5), title, "black", ImageFont.load_default(18))
        for line, (query, matches) in enumerate(rows):
            top = TITLE + line * cell_height
            paste(query, "white", left, top)
            for rank, (path, right) in enumerate(matches, 1):
                paste(path, RIGHT if right else WRONG, left + GAP + rank * cell_width, top)
    return sheet
