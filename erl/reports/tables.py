"""A report's numbers, as tables of text."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from erl.reports import curves
from erl.reports.results import StoredRun, grouped, time_unit
from erl.reports.statistics import Estimate, bootstrap, iqm, p_value, probability_of_improvement
from erl.runs import verdict
from erl.runs.files.table import figure, number, read_table

FEWEST_FOR_INTERVAL, FEWEST_TO_TELL, _MOST_COMPARED = 3, 5, 12
_RISK = 0.05
BETTER, TOO_FEW = "better", "too few seeds to tell"
FINAL, AREA, SOONER = "test return", "area under the curve", "steps to the threshold"
Scores = dict[str, dict[str, np.ndarray]]
"""By arm, then by env: the finished seeds' returns."""


class ReportTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    links: Mapping[tuple[int, int], str] = {}
    """By row and column, the relative path that a cell leads to."""


def finished_scores(results: list[StoredRun], measure: Callable[[StoredRun], float] = lambda run: run.score) -> Scores:
    arms = grouped((result for result in results if not math.isnan(result.score)), lambda r: r.arm)
    return {
        arm: {env: np.array(list(map(measure, own))) for env, own in grouped(runs, lambda r: r.env).items()}
        for arm, runs in arms.items()
    }


def thresholds(results: list[StoredRun]) -> dict[str, float]:
    envs = grouped((result for result in results if not math.isnan(result.score)), lambda r: r.env)
    return {env: curves.threshold(runs) for env, runs in envs.items()}


def measures(results: list[StoredRun]) -> dict[str, Scores]:
    """What arms are compared by. More is better in each."""
    goals = thresholds(results)
    return {
        FINAL: finished_scores(results),
        AREA: finished_scores(results, curves.area),
        SOONER: finished_scores(results, lambda run: 1 / max(1, curves.steps_to(run, goals[run.env]))),
    }


def estimate(tasks: list[np.ndarray]) -> Estimate:
    """The IQM, with no interval where a task has too few seeds for one."""
    whole = bootstrap(iqm, tasks)
    return whole if min(map(len, tasks)) >= FEWEST_FOR_INTERVAL else Estimate(whole.value, math.nan, math.nan)


def _interval(value: Estimate) -> str:
    return "too few seeds" if math.isnan(value.low) else f"{figure(value.low)} to {figure(value.high)}"


def _mean(values: Iterable[float]) -> float:
    return float(np.mean(known)) if (known := [value for value in values if not math.isnan(value)]) else math.nan


def _percent(fraction: float) -> str:
    return "-" if math.isnan(fraction) else f"{fraction:.0%}"


def mean_success(results: Iterable[StoredRun]) -> float:
    """Over the finished runs; NaN where their env doesn't report it."""
    return _mean(result.success_rate for result in results)


def returns_table(results: list[StoredRun]) -> ReportTable:
    rows = []
    has_success = not math.isnan(mean_success(results))
    for (env, arm), runs in grouped(results, lambda r: (r.env, r.arm)).items():
        done = [run for run in runs if not math.isnan(run.score)]
        scores, share = np.array([run.score for run in done]), _mean(run.population_share for run in done or runs)
        middle = (
            [figure((own := estimate([scores])).value), _interval(own), figure(np.median(scores))]
            if done
            else ["-"] * 3
        )
        cost = [
            _percent(share),
            figure(_mean(run.latest("generation") for run in done or runs)),
            figure(_mean(run.minutes for run in done or runs)),
        ]
        success = [_percent(mean_success(done))] * has_success
        rows.append([env, arm, f"{len(done)}/{len(runs)}", *middle, *success, *cost])
    header = ["env", "arm", "finished", "IQM", "95% interval", "median"]
    header += ["success rate"] * has_success + ["population's steps", "generations", time_unit(results)]
    note = "IQM is the mean of the middle half of the finished seeds. Intervals are bootstrapped."
    if len({result.env for result in results}) == 1:  # a column less, for a narrow screen
        return ReportTable("Test return", header[1:], [row[1:] for row in rows], f"In {results[0].env}. {note}")
    return ReportTable("Test return", header, rows, note)


def speed_table(results: list[StoredRun]) -> ReportTable:
    rows, goals = [], thresholds(results)
    finished = (result for result in results if not math.isnan(result.score))
    for (env, arm), runs in grouped(finished, lambda r: (r.env, r.arm)).items():
        area = estimate([np.array([curves.area(run) for run in runs])])
        steps = [curves.steps_to(run, goals[env]) for run in runs]
        median = figure(float(np.median(steps))) if np.median(steps) < math.inf else "-"
        reached = verdict.Share(int(np.isfinite(steps).sum()), len(steps))
        rows.append([env, arm, figure(area.value), _interval(area), figure(goals[env]), str(reached), median])
    header = ["env", "arm", "area's IQM", "95% interval", "threshold", "reached by", "median steps"]
    note = "The area under a run's curve is its mean test return over its steps. "
    note += "The threshold is the return at which the env counts as solved, if a run reached that. "
    note += f"Else it lies {curves.THRESHOLD_SHARE:.0%} of the way from the lowest test to the best arm's median."
    return ReportTable("How soon they learn", header, rows, note)


def repertoires_table(results: list[StoredRun]) -> ReportTable:
    rows = []
    kept = [result for result in results if not math.isnan(result.tested("qd_score"))]
    for (env, arm), runs in grouped(kept, lambda r: (r.env, r.arm)).items():
        score = estimate([np.array([run.tested("qd_score") for run in runs])])
        coverage = _mean(run.tested("coverage") for run in runs)
        rows.append([env, arm, figure(score.value), _interval(score), _percent(coverage)])
    note = "From a fresh episode of each elite. Runs compare only if they set the same cells, bounds and floor."
    return ReportTable("Repertoires", ["env", "arm", "QD score's IQM", "95% interval", "coverage"], rows, note)


def common_envs(scores: Scores) -> list[str]:
    return [env for env in next(iter(scores.values()), {}) if all(env in own for own in scores.values())]


def aggregate(scores: Scores, scale: Mapping[str, float]) -> tuple[dict[str, Estimate], str]:
    """Each arm's IQM over the envs that all arms have, and how the returns were scaled."""
    envs = common_envs(scores)
    if len(envs) < 2:
        return {arm: estimate([own[envs[0]]]) for arm, own in scores.items() if envs}, "test return"
    given = all(env in scale for env in envs)
    pooled = {env: np.concatenate([own[env] for own in scores.values()]) for env in envs}
    units = {env: (0, scale[env]) if given else (pooled[env].min(), np.ptp(pooled[env]) or 1) for env in envs}
    estimates = {
        arm: estimate([(own[env] - low) / size for env, (low, size) in units.items()]) for arm, own in scores.items()
    }
    return (
        estimates,
        "return over each env's scale" if given else "return from each env's worst run (0) to its best (1)",
    )


def aggregate_table(estimates: dict[str, Estimate], unit: str) -> ReportTable:
    rows = [[arm, figure(value.value), _interval(value)] for arm, value in estimates.items()]
    return ReportTable(
        "Over all envs",
        ["arm", "IQM", "95% interval"],
        rows,
        f"The unit is {unit}. The bootstrap is stratified by env.",
    )


def compare(scores: Scores, first: str, second: str) -> tuple[Estimate, str]:
    """The probability that a run of one arm beats a run of another in the envs that they share, and the verdict.

    Among many arms some would differ by luck, so the 5% risk of a wrong verdict is divided among all their pairs.
    """
    envs = [env for env in scores[first] if env in scores[second]]
    x, y = [scores[first][env] for env in envs], [scores[second][env] for env in envs]
    probability, fewest = bootstrap(probability_of_improvement, x, y), min(map(len, x + y))
    if fewest < FEWEST_FOR_INTERVAL or fewest * len(envs) < FEWEST_TO_TELL:
        return probability._replace(low=math.nan), TOO_FEW
    if probability.low <= 0.5 <= probability.high or p_value(x, y) > _RISK / math.comb(len(scores), 2):
        return probability, "no clear difference"
    return probability, BETTER if probability.value > 0.5 else "worse"


def comparison_table(by_measure: Mapping[str, Scores]) -> ReportTable:
    rows, scores = [], by_measure[FINAL]
    pairs = itertools.combinations(scores, 2)
    for second, first in itertools.islice(pairs, len(scores) - 1) if len(scores) > _MOST_COMPARED else pairs:
        for measure, own in by_measure.items() if scores[first].keys() & scores[second].keys() else ():
            probability, outcome = compare(own, first, second)
            interval = "-" if math.isnan(probability.low) else _interval(probability)
            rows.append([first, second, measure, f"{probability.value:.2f}", interval, outcome])
    note = "The probability that a run of one arm beats a run of the other. "
    note += f"A verdict takes {FEWEST_TO_TELL} runs an arm, and {FEWEST_FOR_INTERVAL} in each env. "
    note += "It allows for the number of pairs, so more arms need more seeds."
    return ReportTable(
        "Probability of improvement", ["arm", "against", "by", "probability", "95% interval", "verdict"], rows, note
    )


def trouble_table(results: list[StoredRun]) -> ReportTable:
    rows = [
        [r.env, r.arm, str(r.seed), r.status, figure(r.latest("steps")), figure(r.latest("test_return")), r.error]
        for r in results
        if math.isnan(r.score)
    ]
    header = ["env", "arm", "seed", "status", "steps", "latest test", "error"]
    return ReportTable(
        "Runs that have not finished",
        header,
        rows,
        "They are in no statistic, and in a curve only until one of their arm's runs has finished.",
    )


def runs_table(results: list[StoredRun], page_folder: Path) -> ReportTable:
    rows, links = [], {}
    for row, result in enumerate(results):
        folder = Path(os.path.relpath(result.path, page_folder)).as_posix()
        has_curve = (result.path / "curve.png").is_file()
        outcome = result.status if math.isnan(result.score) else figure(result.score)
        trend = verdict.trend(result.summary)
        rows.append([f"seed {result.seed}", result.arm, outcome, "curve" * has_curve, trend, result.env])
        links[row, 0] = f"{folder}/"
        if has_curve:
            links[row, 3] = f"{folder}/curve.png"
    note = "A run links to its folder, which the commands play and export take."
    return ReportTable("Runs", ["run", "arm", "test return", "", "trend", "env"], rows, note, links)


def yardsticks_table(results: list[StoredRun]) -> ReportTable:
    rows = []
    for env, runs in grouped(results, lambda r: r.env).items():
        random, solved = (_mean(number(run.summary.get(key)) for run in runs) for key in verdict.YARDSTICKS)
        if not (math.isnan(random) and math.isnan(solved)):
            rows.append([env, figure(random), figure(solved)])
    note = "Random play is the mean of the warm-up's episodes."
    return ReportTable("For comparison", ["env", *verdict.YARDSTICKS.values()], rows, note)


def evolution_table(results: list[StoredRun]) -> ReportTable:
    rows = []
    for (env, arm), runs in grouped(results, lambda r: (r.env, r.arm)).items():
        if generations := [row for run in runs for row in run.generations]:
            makers = [run.summary["champion_source"] for run in runs if "champion_source" in run.summary]
            evolved = verdict.Share(sum(maker in ("population", "island") for maker in makers), len(makers))
            rows.append([env, arm, *map(str, verdict.Evolution.of(generations)), str(evolved)])
    header = ["env", "arm", "injection", "critic-guided mutation", "other children", "novelty", "saved policies"]
    note = (
        "Over all seeds. Injection: generations in which the learner survived selection. Critic-guided mutation, "
        "and other children: those that beat their parents. Novelty: generations in which it helped to choose parents. "
        "Saved policies: those made by the population."
    )
    return ReportTable("What evolution did", header, rows, note)


def operators_table(results: list[StoredRun]) -> ReportTable:
    rows = []
    for (env, arm), runs in grouped(results, lambda r: (r.env, r.arm)).items():
        for name, share in verdict.operator_wins([row for run in runs for row in run.generations]).items():
            if share.total:
                rows.append([env, arm, name, str(share), _percent(share.hits / share.total)])
    note = "Over all seeds: each operator's children that beat their parents."
    return ReportTable("Operators", ["env", "arm", "operator", "successes", "rate"], rows, note)


def injection_table(results: list[StoredRun]) -> ReportTable:
    """Table 1 of Khadka and Tumer (2018)."""
    rows = []
    for (env, arm), runs in grouped(results, lambda r: (r.env, r.arm)).items():
        of_seeds = (Counter(row["injected"] for row in run.generations if row.get("injected")) for run in runs)
        shares = np.array([[100 * own[fate] / own.total() for fate in verdict.FATES] for own in of_seeds if own])
        if len(shares):
            rows.append([env, arm, str(len(shares)), *map(_with_spread, shares.T)])
    note = "In per cent of the generations that it was injected into: the mean and standard deviation over seeds."
    return ReportTable("The injected actor", ["env", "arm", "seeds", *verdict.FATES], rows, note)


def _with_spread(values: np.ndarray) -> str:
    return f"{values.mean():.0f} ± {values.std(ddof=1):.0f}" if len(values) > 1 else f"{values.mean():.0f}"


def baseline_table(results: list[StoredRun]) -> ReportTable:
    rows = []
    compared = (result for result in results if not math.isnan(result.tested("baseline_return")))
    for (env, arm), runs in grouped(compared, lambda r: (r.env, r.arm)).items():
        lead = verdict.lead_over_baseline([run.summary for run in runs])
        rows.append([env, arm, figure(_mean(run.tested("baseline_return") for run in runs)), lead])
    note = "The baseline played each test's seeds. The standard error is over the runs, or over one run's episodes."
    return ReportTable("Beside the baseline", ["env", "arm", "baseline's return", "policy's lead"], rows, note)


def ancestry_table(result: StoredRun) -> ReportTable:
    champions = read_table(result.path / "champions.csv")
    rows = [
        [figure(number(c["steps"])), c["side"], c["source"], figure(number(c["return"])), c["ancestry"]]
        for c in champions[-10:]
    ]
    note = f"The latest {len(rows)} of {len(champions)}. Ancestry runs from an origin through each operator."
    return ReportTable(
        f"Champions of {result.path.resolve().name}", ["step", "side", "source", "return", "ancestry"], rows, note
    )
