"""A report's figures."""

import io
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from erl.experiments import tables
from erl.experiments.results import Result, arm_name, varying
from erl.experiments.statistics import Estimate, iqm
from erl.runs.curve import plot_run, series
from erl.runs.table import read_table

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with two dollar signs is not a formula
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
_COLOURS = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999"
_POP_SIZE = "evolution.pop_size"


def render(figure: Figure, kind: str) -> bytes:
    figure.savefig(
        file := io.BytesIO(), format=kind, dpi=130, metadata={"CreationDate": None} if kind == "pdf" else None
    )
    return file.getvalue()


def _styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    dashes = "-", "--", ":", "-."
    return {
        name: {"color": _COLOURS[k % 8], "linestyle": dashes[k // 8 % 4]} for k, name in enumerate(dict.fromkeys(names))
    }


def _panels(results: list[Result], styles: dict[str, Any], draw: Callable[[Any, list[Result]], None]) -> Figure:
    """A panel for each env, over one legend."""
    envs = tables.grouped(results, lambda r: r.env)
    columns = min(len(envs), 3)
    rows, width = math.ceil(len(envs) / columns), max(6.5, 4.2 * columns)
    across = max(1, min(5, int(width * 11 / (max(map(len, styles), default=0) + 6))))
    figure = Figure(figsize=(width, 3.4 * rows + 0.25 * math.ceil(len(styles) / across)), layout="constrained")
    for k, (env, own) in enumerate(envs.items()):
        axes = figure.add_subplot(rows, columns, k + 1, title=env, ylabel="test return")
        draw(axes, own)
    if len(styles) > 1:
        figure.legend(
            [Line2D([], [], **style) for style in styles.values()],
            list(styles),
            loc="outside lower center",
            ncols=across,
        )
    return figure


def curves(results: list[Result], against: str) -> Figure:
    """Against "steps" or "seconds": each arm's IQM over the range of its seeds, as far as any has come."""
    styles = _styles(result.arm for result in results)

    def draw(axes: Any, own: list[Result]) -> None:
        for arm, runs in tables.grouped(own, lambda r: r.arm).items():
            if not (lines := [line for run in runs if len((line := series(run.metrics, "test_return", against))[0])]):
                continue
            grid = np.unique(np.concatenate([x for x, _ in lines]))
            # In time, a finished run keeps its last return while slower seeds catch up.
            values = np.array(
                [np.interp(grid, x, y, math.nan, math.nan if against == "steps" else None) for x, y in lines]
            ).T
            known = [row[~np.isnan(row)] for row in values]
            grid = grid if against == "steps" else grid / 60
            axes.plot(grid, [iqm([row]) for row in known], marker="." if len(grid) < 4 else "", **styles[arm])
            axes.fill_between(
                grid, [*map(min, known)], [*map(max, known)], color=styles[arm]["color"], alpha=0.13, linewidth=0
            )
        axes.set_xlabel("training steps" if against == "steps" else "minutes")
        if against == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    return _panels(results, styles, draw)


def population_sizes(results: list[Result]) -> Figure | None:
    done = [result for result in results if not math.isnan(result.score)]
    if _POP_SIZE not in (keys := varying(done)):
        return None

    def family(result: Result) -> str:
        return arm_name(result.factors, [key for key in keys if key != _POP_SIZE][:3])

    styles, sizes = _styles(map(family, done)), sorted({result.pop_size for result in done})

    def draw(axes: Any, own: list[Result]) -> None:
        for name, runs in tables.grouped(own, family).items():
            by_size = dict(sorted(tables.grouped(runs, lambda r: sizes.index(r.pop_size)).items()))
            estimates = np.array([tables.estimate([np.array([r.score for r in seeds])]) for seeds in by_size.values()])
            axes.plot(list(by_size), estimates[:, 0], marker="o", **styles[name])
            axes.vlines(list(by_size), estimates[:, 1], estimates[:, 2], color=styles[name]["color"])
            axes.scatter(
                [sizes.index(r.pop_size) + 0.08 for r in runs],
                [r.score for r in runs],
                10,
                styles[name]["color"],
                alpha=0.4,
            )
        shares = {
            size: np.mean([r.population_share for r in seeds])
            for size, seeds in tables.grouped(own, lambda r: r.pop_size).items()
        }
        axes.set_xticks(
            range(len(sizes)), [f"{size}\n{shares[size]:.0%}" if size in shares else size for size in sizes]
        )
        axes.set_xlabel("population size, and its share of the steps")

    return _panels(done, styles, draw)


def intervals(estimates: dict[str, Estimate], unit: str, arms: Sequence[str]) -> Figure:
    figure, styles = Figure(figsize=(6.5, 1.1 + 0.4 * len(estimates)), layout="constrained"), _styles(arms)
    axes = figure.add_subplot(xlabel=textwrap.fill(f"IQM of {unit}", 60))
    for k, (arm, (value, low, high)) in enumerate(estimates.items()):
        if not math.isnan(low):
            axes.barh(k, high - low, 0.5, low, color=styles[arm]["color"], alpha=0.5)
        axes.vlines(value, k - 0.25, k + 0.25, color="black")
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(estimates)), [textwrap.fill(arm, 32) for arm in estimates])
    axes.invert_yaxis()
    return figure


def one_run(result: Result) -> Figure:
    """The populations' spread beside the learner, and which operators and injections paid off."""
    operators, fates = tables.evolution_counts(result)
    figure = Figure(figsize=(9, 6.5 if operators or fates else 4), layout="constrained")
    axes = figure.subplot_mosaic(
        "AA;BC" if operators or fates else "A", height_ratios=[3, 2] if operators or fates else None
    )
    generations = read_table(result.path / "generations.csv")
    for name, colour in ("population", "#009E73"), ("island", "#CC79A7"):
        if rows := [row for row in generations if row["population"] == name and row["side"] == generations[0]["side"]]:
            (steps, worst), (_, best) = series(rows, "worst_fitness"), series(rows, "best_fitness")
            axes["A"].vlines(steps, worst, best, color=colour, alpha=0.5, linewidth=3, label=f"{name}, worst to best")
    plot_run(axes["A"], [row | {"best_fitness": ""} for row in result.metrics])
    axes["A"].set_title(f"{result.env}, seed {result.seed}")
    if operators or fates:
        bars = axes["B"].barh(
            list(operators), [100 * won / max(1, tries) for tries, won in operators.values()], color="#009E73"
        )
        axes["B"].bar_label(bars, [f" {won}/{tries}" for tries, won in operators.values()])
        axes["B"].set(xlabel="children that beat their parent (%)", xlim=(0, 115), xticks=range(0, 101, 25))
        axes["C"].bar(names := ["elite", "selected", "dropped"], [fates[name] for name in names], color="#E69F00")
        axes["C"].set(
            xlabel="what became of the injected learner", ylabel="generations", ylim=(0, max([1, *fates.values()]))
        )
        axes["C"].yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
