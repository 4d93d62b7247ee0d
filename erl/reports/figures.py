"""A report's figures."""

import io
import math
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from erl.reports import tables
from erl.reports.curves import Curve, Line, drawn, of_arm, over_seeds
from erl.reports.results import StoredRun, arm_name, grouped, in_words, time_unit, varying
from erl.reports.statistics import Estimate
from erl.runs.display.curve import plot_run
from erl.runs.files.table import series
from erl.runs.verdict import FATES, operator_wins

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
_MARKERS = "os^Dv<P>"
_CHAMPION = {"color": "#0072B2", "marker": "o", "markersize": 3}
_LEARNER = {"color": "#E69F00", "marker": ".", "linestyle": "--"}
_POP_SIZE = "evolution.pop_size"
_MOST_PANELS, _FEWEST_POINTS = 36, 5


class FigureLayout(NamedTuple):
    width: float
    """Inches, at least."""
    columns: int
    """Panels side by side, at most."""


PAGE, PHONE = FigureLayout(6.5, 3), FigureLayout(4.0, 1)


def render(figure: Figure, kind: str) -> bytes:
    figure.savefig(
        file := io.BytesIO(), format=kind, dpi=130, metadata={"CreationDate": None} if kind == "pdf" else None
    )
    return file.getvalue()


def _styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    dashes = "-", "--", ":", "-."
    return {
        name: {"color": _COLOURS[k % 8], "marker": _MARKERS[k % 8], "markersize": 4, "linestyle": dashes[k // 8 % 4]}
        for k, name in enumerate(dict.fromkeys(names))
    }


def _grid(
    titles: Sequence[str], legend: dict[str, Any], layout: FigureLayout, height: float
) -> tuple[Figure, list[Any]]:
    """A panel of that height for each title, over one legend."""
    columns = min(len(titles), layout.columns)
    rows, width = math.ceil(len(titles) / columns), max(layout.width, 3.6 * columns)
    labels = [textwrap.fill(in_words(label), int(width * 9)) for label in legend]
    across = max(1, min(5, int(width * 11 / (max(map(len, labels), default=0) + 6))))
    figure = Figure(figsize=(width, height * rows + 0.25 * math.ceil(len(labels) / across)), layout="constrained")
    panels = [figure.add_subplot(rows, columns, k + 1) for k in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(textwrap.fill(title, int(10 * width / columns)), fontsize="medium")
    if len(legend) > 1:
        lines = [Line2D([], [], **style) for style in legend.values()]
        figure.legend(lines, labels, loc="outside lower center", ncols=across)
    return figure, panels


def _by_env(
    results: list[StoredRun], styles: dict[str, Any], draw: Callable[[Any, list[StoredRun]], None], layout: FigureLayout
) -> Figure:
    envs = grouped(results, lambda r: r.env)
    figure, panels = _grid(list(envs), styles, layout, height=3.4)
    for axes, own in zip(panels, envs.values(), strict=True):
        axes.set_ylabel("test return")
        draw(axes, own)
    return figure


def _draw(axes: Any, curve: Curve | None, style: dict[str, Any]) -> None:
    if curve is not None:
        axes.plot(curve.x, curve.iqm, markevery=max(1, len(curve.x) // 10), **style)
        axes.fill_between(curve.x, curve.low, curve.high, color=style["color"], alpha=0.15, linewidth=0)
        if len(curve.x) == 1:  # its band has no width
            axes.vlines(curve.x, curve.low, curve.high, color=style["color"], alpha=0.4)


def _label_steps(axes: Any) -> None:
    axes.set_xlabel("training steps")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def curves(results: list[StoredRun], against: str, column: str, layout: FigureLayout) -> Figure:
    """A column of the tests against "steps" or "minutes", with a line for each arm."""
    styles = _styles(result.arm for result in results)

    def draw(axes: Any, own: list[StoredRun]) -> None:
        for arm, runs in grouped(own, lambda r: r.arm).items():
            _draw(axes, of_arm(runs, column, against), styles[arm])
        baselines = [value for run in own if not math.isnan(value := run.tested("baseline_return"))]
        if baselines and column == "test_return":
            axes.axhline(np.mean(baselines), color="#777777", linestyle="-.", linewidth=0.9)
            axes.annotate("baseline", (0.01, np.mean(baselines)), xycoords=("axes fraction", "data"), va="bottom")
        axes.set(xlabel=time_unit(own), ylabel=column.replace("_", " "))
        if against == "steps":
            _label_steps(axes)

    return _by_env(results, styles, draw, layout)


def learners_and_champions(results: list[StoredRun], layout: FigureLayout) -> Figure | None:
    """A panel for each arm in each env. Those of an env share their scales."""
    groups = grouped(results, lambda r: (r.env, r.arm))
    if len(groups) > _MOST_PANELS:
        return None
    several_envs = len({env for env, _ in groups}) > 1
    titles = [f"{env}, {in_words(arm)}" if several_envs else in_words(arm) for env, arm in groups]
    figure, panels = _grid(titles, {"champion": _CHAMPION, "learner": _LEARNER}, layout, height=2.4)
    first_of_env: dict[str, Any] = {}
    for axes, ((env, _), runs) in zip(panels, groups.items(), strict=True):
        if first_of_env.setdefault(env, axes) is not axes:
            axes.sharey(first_of_env[env])
        _draw(axes, of_arm(runs, "test_return"), _CHAMPION)
        _draw(axes, over_seeds(map(_learner_line, drawn(runs)[0]), have_ended=False), _LEARNER)
        axes.set_ylabel("return")
        _label_steps(axes)
    return figure


def _learner_line(result: StoredRun) -> Line:
    """The mean of the learner's episodes between one test and the next, at the later."""
    steps, returns = series(result.metrics, "learner_return")
    tests, _ = series(result.metrics, "test_return")
    if len(tests) < _FEWEST_POINTS:
        tests = np.linspace(0, result.latest("steps"), 11)[1:]
    period = np.searchsorted(tests, steps)
    played = [k for k in range(len(tests)) if k in period]
    return tests[played], np.array([returns[period == k].mean() for k in played])


def population_sizes(results: list[StoredRun], layout: FigureLayout) -> Figure | None:
    done = [result for result in results if not math.isnan(result.score)]
    if _POP_SIZE not in (keys := varying(done)):
        return None

    def family(result: StoredRun) -> str:
        return arm_name(result.factors, [key for key in keys if key != _POP_SIZE][:3])

    styles, sizes = _styles(map(family, done)), sorted({result.pop_size for result in done})

    def draw(axes: Any, own: list[StoredRun]) -> None:
        for name, runs in grouped(own, family).items():
            by_size = dict(sorted(grouped(runs, lambda r: sizes.index(r.pop_size)).items()))
            estimates = np.array([tables.estimate([np.array([r.score for r in seeds])]) for seeds in by_size.values()])
            axes.plot(list(by_size), estimates[:, 0], **styles[name])
            axes.vlines(list(by_size), estimates[:, 1], estimates[:, 2], color=styles[name]["color"])
            places, scores = zip(*((sizes.index(r.pop_size), r.score) for r in runs), strict=True)
            axes.scatter(places, scores, 14, facecolors="none", edgecolors=styles[name]["color"], alpha=0.6)
        shares = {
            size: np.mean([r.population_share for r in seeds])
            for size, seeds in grouped(own, lambda r: r.pop_size).items()
        }
        axes.set_xticks(
            range(len(sizes)), [f"{size}\n{shares[size]:.0%}" if size in shares else size for size in sizes]
        )
        axes.set_xlabel("population size, and its share of the steps")

    return _by_env(done, styles, draw, layout)


def intervals(estimates: dict[str, Estimate], unit: str, arms: Sequence[str], layout: FigureLayout) -> Figure:
    figure, styles = Figure(figsize=(layout.width, 1.1 + 0.4 * len(estimates)), layout="constrained"), _styles(arms)
    axes = figure.add_subplot(xlabel=textwrap.fill(f"IQM of {unit}", int(7 * layout.width)))
    for k, (arm, (value, low, high)) in enumerate(estimates.items()):
        if not math.isnan(low):
            axes.barh(k, high - low, 0.5, low, color=styles[arm]["color"], alpha=0.5)
        axes.vlines(value, k - 0.25, k + 0.25, color="black")
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(estimates)), [textwrap.fill(in_words(arm), int(6 * layout.width)) for arm in estimates])
    axes.invert_yaxis()
    return figure


def one_run(result: StoredRun, layout: FigureLayout) -> Figure:
    """The population's spread beside the learner, and which operators and injections paid off."""
    generations = [row for row in result.generations if row["side"] == result.generations[0]["side"]]
    wins = {name: share for name, share in operator_wins(generations).items() if share.total}
    fates = Counter(row["injected"] for row in generations if row["injected"])
    lower = "B" * bool(wins) + "C" * bool(fates)
    rows = ["A" * len(lower), lower] if lower and layout.columns > 1 else ["A", *lower]
    figure = Figure(figsize=(9 if layout.columns > 1 else layout.width, 1.5 + 2.5 * len(rows)), layout="constrained")
    axes = figure.subplot_mosaic(";".join(rows), height_ratios=[3, 2, 2][: len(rows)])
    if generations:
        (steps, worst), (_, best) = series(generations, "worst_fitness"), series(generations, "best_fitness")
        axes["A"].vlines(
            steps, worst, best, color="#009E73", alpha=0.25, linewidth=2, label="population, worst to best"
        )
    plot_run(axes["A"], [row | {"best_fitness": ""} for row in result.metrics])
    if axes["A"].lines:  # under the panel, where it takes no width from those below
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
        axes["A"].legend(fontsize="small", ncols=2 * layout.columns, **place)
    axes["A"].set_title(f"{result.env}, seed {result.seed}")
    if wins:
        bars = axes["B"].barh(list(wins), [100 * own.hits / own.total for own in wins.values()], color="#009E73")
        axes["B"].bar_label(bars, [f" {own}" for own in wins.values()])
        axes["B"].set(xlabel="children that beat their parents (%)", xlim=(0, 135), xticks=range(0, 101, 25))
    if fates:
        axes["C"].bar(FATES, [fates[name] for name in FATES], color="#E69F00")
        axes["C"].set(xlabel="what became of the injected learner", ylabel="generations")
        axes["C"].yaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
