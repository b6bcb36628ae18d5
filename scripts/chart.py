#!/usr/bin/env python3
"""Draws docs/performance.svg from the table in docs/performance.md."""

import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
FASTER, SLOWER = "#0072b2", "#d55e00"
COLUMNS = 3

Ratios = dict[str, float]


def read_ratios(page: str) -> dict[str, Ratios]:
    """By back end, and then by case."""
    header, _, *rows = page[page.index("| Back end | Case |") :].split("\n\n")[0].splitlines()
    names = [name.strip() for name in header.split("|")]
    groups: dict[str, Ratios] = defaultdict(dict)
    for row in rows:
        cells = dict(zip(names, map(str.strip, row.split("|")), strict=True))
        groups[cells["Back end"]][cells["Case"]] = float(cells["Ratio"])
    return groups


def main() -> None:
    groups = read_ratios((DOCS / "performance.md").read_text(encoding="utf-8"))
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    rows = -(-len(groups) // COLUMNS)
    figure = plt.figure(figsize=(3.4 * COLUMNS, 2.1 * rows), layout="constrained")
    figure.suptitle("Abreast's time over its peer's. Left of the line, Abreast is faster.")
    longest = max(max(ratios.values()) for ratios in groups.values())
    for number, (name, ratios) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, number, xlim=(0, 1.2 * longest), xticks=[], frame_on=False)
        colors = [SLOWER if ratio > 1 else FASTER for ratio in ratios.values()]
        bars = axes.barh(list(ratios), list(ratios.values()), color=colors)
        axes.bar_label(bars, fmt="%.2f", padding=3, bbox={"color": "white", "pad": 0})
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(f"{name}: {statistics.geometric_mean(ratios.values()):.2f}", loc="left", weight="bold")
        axes.tick_params(length=0)
        axes.invert_yaxis()
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
