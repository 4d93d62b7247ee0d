"""A run's `curve.png`."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from erl.runs.table import number, read_table
from erl.storage import write_atomically

_LINES: dict[str, dict[str, Any]] = {
    "best_fitness": {"label": "population's best", "color": "#009E73", "marker": ".", "linestyle": "", "alpha": 0.6},
    "learner_return": {"label": "learner", "color": "#E69F00", "linewidth": 1},
    "champion_return": {"label": "champion", "color": "#0072B2", "drawstyle": "steps-post"},
    "test_return": {"label": "champion, tested", "color": "black", "marker": "o", "linestyle": ""},
}


def series(rows: list[dict[str, str]], name: str, against: str = "steps") -> tuple[np.ndarray, np.ndarray]:
    """The points at which a column was measured."""
    points = np.array([(number(row.get(against)), number(row.get(name))) for row in rows]).reshape(-1, 2)
    x, y = points[np.isfinite(points).all(axis=1)].T
    return x, y


def plot_run(axes: Any, rows: list[dict[str, str]]) -> None:
    from matplotlib.ticker import EngFormatter

    for name, style in _LINES.items():
        if len((points := series(rows, name))[0]):
            axes.plot(*points, **style)
    axes.set(xlabel="training steps", ylabel="return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        axes.legend(frameon=False)


def write_curve(folder: Path, title: str) -> None:
    from matplotlib.figure import Figure  # here: it is slow to load, and not needed to start a run

    figure, image = Figure(figsize=(7, 4), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    plot_run(axes, read_table(folder / "metrics.csv"))
    axes.set_title(title, parse_math=False)
    figure.savefig(image, format="png", dpi=120)
    write_atomically(folder / "curve.png", image.getvalue())
