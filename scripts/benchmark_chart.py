# /// script
# requires-python = ">=3.14"
# dependencies = ["matplotlib", "typer"]
# ///
"""Draws the times that benchmark.py saved.

uv run scripts/benchmark_chart.py times.json docs/performance.svg
"""

from __future__ import annotations

import json
from pathlib import Path

import matplotlib.pyplot as plt
import typer

LABELS = {
    "cldelegate": "cldelegate",
    "cudnn": "cuDNN, one CUDA graph",
    "litert-gpu": "LiteRT GPU",
    "xnnpack": "XNNPACK",
    "portable": "cldelegate, portable",
}


def main(times: Path, chart: Path) -> None:
    rows = sorted(json.loads(times.read_text()).items(), key=lambda item: -item[1]["cldelegate"]["us"])
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.24 * len(rows)), layout="constrained")
    for (runtime, label), marker in zip(LABELS.items(), "oD^sx", strict=True):
        points = [(row[runtime]["us"], y) for y, (_, row) in enumerate(rows) if "us" in row.get(runtime, {})]
        if points:
            axes.scatter(*zip(*points, strict=True), label=label, marker=marker, s=24, zorder=2)
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    axes.set(xscale="log", xlabel="microseconds, NumPy in to NumPy out (less is better)")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=len(LABELS), frameon=False)
    figure.savefig(chart)


if __name__ == "__main__":
    typer.run(main)
