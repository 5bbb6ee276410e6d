"""Draws the speed-ups in a file from `check.py --json`: `chart.py FIGURES.json OUT.svg`."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from cards import card_of, peers_on

# From the chart's foot up.
RANKS = {"kernel": 0, "core": 1, "model": 1, "wide": 2}
SUFFIXES = {"kernel": " (one kernel)", "wide": " (wide)"}
WIN, LOSS = "#2a7f62", "#c0392b"


def main() -> None:
    source, destination = sys.argv[1:]
    figures = json.loads(Path(source).read_text())
    (device,) = {figure["device"] for figure in figures.values()}
    peers = peers_on(device)
    speedups = {name: peers[name]["best_peer"] / figures[name]["latency_us"] for name in figures if name in peers}
    names = sorted(speedups, key=lambda name: (RANKS[peers[name]["group"]], speedups[name]))
    values = [speedups[name] for name in names]

    figure = Figure(figsize=(7.5, 0.5 + len(names) / 4), layout="constrained")
    axes = figure.subplots()
    labels = [name + SUFFIXES.get(peers[name]["group"], "") for name in names]
    bars = axes.barh(labels, values, color=[WIN if value >= 1 else LOSS for value in values])
    axes.bar_label(bars, [f"{value:.2f}x" for value in values], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"best peer's time / ATLAS's time, on one {card_of(device)} (under 1 is a loss)")
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same figures give the same bytes.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "atlas"}):
        figure.savefig(destination, metadata={"Date": None})


if __name__ == "__main__":
    main()
