"""Draws docs/speed.svg from the tables in docs/results.md. It needs the `benchmarks` extra."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parent


def table(heading: str) -> list[dict[str, str]]:
    """The rows of the table whose first column has this heading."""
    text = re.search(rf"^\| {heading} \|.*?\n\n", (DOCS / "results.md").read_text(), re.M | re.S)[0]
    names, _, *rows = (
        [cell.strip(" *").replace("`", "") for cell in line.split("|")[1:-1]]
        for line in text.strip().splitlines()
    )
    return [dict(zip(names, row, strict=True)) for row in rows]


def main() -> None:
    rows = table("Route")
    # A median and its range. The baseline has no range.
    figures = [np.resize(np.array(re.findall(r"[\d.]+", row["× torch.compile"]), float), 3) for row in rows]
    median, low, high = np.transpose(figures)
    routes = [row["Route"] for row in rows]
    plt.rcParams |= {
        "svg.fonttype": "none",
        "svg.hashsalt": "",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
    colours = ["tab:blue" if "reidjax" in route else "silver" for route in routes]
    axes.barh(routes, median, xerr=[median - low, high - median], color=colours)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Speed from files to embeddings on two cores, × torch.compile")
    figure.savefig(DOCS / "speed.svg", metadata={"Creator": None, "Date": None, "Format": None, "Type": None})


if __name__ == "__main__":
    main()
