"""A run's `curve.png`."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from erl.runs import verdict
from erl.runs.files.table import number, read_table, series
from erl.storage import write_atomically

_LINES: dict[str, dict[str, Any]] = {
    "best_fitness": {"label": "population's best", "color": "#009E73", "marker": ".", "linestyle": "", "alpha": 0.6},
    "exploration_return": {"label": "learner, exploring", "color": "#E69F00", "linewidth": 0.7, "alpha": 0.6},
    "learner_return": {"label": "learner", "color": "#E69F00", "marker": "D", "markersize": 4, "linestyle": ""},
    "champion_return": {"label": "champion", "color": "#0072B2", "drawstyle": "steps-post"},
    "test_return": {"label": "test return", "color": "black", "marker": "o", "linestyle": ""},
}
_RATING: dict[str, dict[str, Any]] = {"rating": {"label": "rating", "color": "#0072B2"}}
_YARDSTICKS = {
    "random_return": ("random play", ":"),
    "reward_threshold": ("solved", "--"),
    "baseline_return": ("baseline", "-."),
}
_COLOURS = {
    "learner": "#E69F00",
    "population": "#009E73",
    "island": "#CC79A7",
    "evaluation": "#999999",
}
_BARS = 25


def plot_run(axes: Any, rows: list[dict[str, str]]) -> None:
    from matplotlib.ticker import EngFormatter

    is_game = len(series(rows, "rating")[0]) > 0  # its returns say little, since its opponents improve too
    for name, style in (_RATING if is_game else _LINES).items():
        if len((points := series(rows, name))[0]):
            axes.plot(*points, **style)
    steps, lessons = series(rows, "lesson")
    for step in steps[:-1][np.diff(lessons) > 0][:_BARS]:
        axes.axvline(step, color="#999999", linewidth=0.7, linestyle=":")
    axes.set(xlabel="training steps", ylabel="rating (Elo; random play is 0)" if is_game else "return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        _legend(axes)


def _legend(axes: Any) -> None:
    """Beside the axes, since a noisy curve leaves no corner free."""
    axes.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))


def step_shares(rows: list[dict[str, str]]) -> tuple[np.ndarray, np.ndarray]:
    """The edges [bars + 1] of equal parts of a run, and each source's share [sources, bars] of their steps.

    The sources are those of `_COLOURS`. The warm-up counts as the learner's.
    """
    names = "steps", "population_steps", "island_steps", "trial_steps"
    counts = np.nan_to_num([[0] * len(names), *([number(row.get(name)) for name in names] for row in rows)])
    steps, evolution, island, trials = counts.T
    edges = np.linspace(0, max(steps[-1], 1), _BARS + 1)
    spent = steps - evolution - trials, evolution - island, island, trials
    return edges, np.diff([np.interp(edges, steps, own) for own in spent]) / edges[1]


def _plot_shares(axes: Any, rows: list[dict[str, str]]) -> None:
    edges, shares = step_shares(rows)
    below = np.zeros(_BARS)
    for (name, colour), share in zip(_COLOURS.items(), shares, strict=True):
        if share.any():
            axes.stairs(below + share, edges, baseline=below, fill=True, color=colour, label=name)
        below = below + share
    axes.set(ylabel="share of\nthe steps", ylim=(0, 1), yticks=[0, 1], xlabel="training steps")
    if shares.any():
        _legend(axes)


def _plot_holders(axes: Any, champions: list[dict[str, str]], end: float) -> None:
    """Whose the first side's champion was, in the colours of the shares."""
    reigns = [row for row in champions if row["side"] == champions[0]["side"]]
    starts = [number(row["steps"]) for row in reigns]
    for row, start, stop in zip(reigns, starts, [*starts[1:], end], strict=False):
        axes.axvspan(start, stop, color=_COLOURS.get(row["source"], "white"), linewidth=0)
    axes.set_ylabel("champion", rotation="horizontal", ha="right", va="center")
    axes.set_yticks([])


def _plot_yardsticks(axes: Any, summary: dict[str, Any]) -> None:
    for key, (label, style) in _YARDSTICKS.items():
        if summary.get(key) is not None and "rating" not in summary:
            axes.axhline(summary[key], label=label, color="#777777", linestyle=style, linewidth=0.9)
            _legend(axes)


def write_curve(folder: Path, title: str, summary: dict[str, Any]) -> None:
    from matplotlib.figure import Figure  # here: it is slow to load, and not needed to start a run

    picture, image = Figure(figsize=(8.6, 6), layout="constrained"), io.BytesIO()
    returns, holders, shares = picture.subplots(3, sharex=True, height_ratios=[14, 1, 4])
    rows = read_table(folder / "metrics.csv")
    plot_run(returns, rows)
    _plot_yardsticks(returns, summary)
    picture.suptitle(title, parse_math=False)
    returns.set_title(verdict.caption(summary), fontsize="medium")
    notes = [verdict.baseline_words(summary), *verdict.evolution_words(read_table(folder / "generations.csv"))]
    picture.supxlabel("\n".join(filter(None, notes)), fontsize="small")
    returns.set_xlabel("")
    _plot_holders(holders, read_table(folder / "champions.csv"), end=number(rows[-1]["steps"]) if rows else 0)
    _plot_shares(shares, rows)
    picture.savefig(image, format="png", dpi=120)
    write_atomically(folder / "curve.png", image.getvalue())
