"""How a run went, in the words that its closing lines, its curve and a report all use."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import stdev
from typing import Any, NamedTuple

import numpy as np

from erl.runs.table import figure, number, series

Rows = Sequence[Mapping[str, str]]
MAKERS = {"learner": "the learner", "population": "the population", "island": "the population's island"}
YARDSTICKS = {"random_return": "random play scores", "reward_threshold": "the env counts as solved at"}
_PARTS, _LAST_PARTS, _NEARLY = 10, 2, 0.95


def random_return(rows: Rows, warm_up_steps: int) -> float | None:
    """The warm-up's mean return, from metrics.csv."""
    steps, returns = series(rows, "episode_return")
    random = returns[: steps.searchsorted(warm_up_steps, "right")]
    return float(random.mean()) if len(random) else None


def flat_since(rows: Rows) -> int | None:
    """The step by which the last lesson's returns had made 95% of their gain. None if that was in its last fifth."""
    rows = [row for row in rows if row.get("lesson") == rows[-1].get("lesson")]
    names = ["rating"] if rows and rows[-1].get("rating") else ["champion_return", "exploration_return"]
    reached = [_levels_off(*line) for line in (series(rows, name) for name in names) if len(line[0])]
    if not reached:
        return None
    first, last = number(rows[0]["steps"]), number(rows[-1]["steps"])
    return int(max(reached)) if max(reached) <= last - (last - first) * _LAST_PARTS / _PARTS else None


def _levels_off(steps: np.ndarray, values: np.ndarray) -> float:
    parts = [part for part in np.array_split(np.arange(len(steps)), _PARTS) if len(part)]
    means = np.array([values[part].mean() for part in parts])
    nearly_best = means.max() - (1 - _NEARLY) * np.ptp(means)
    return float(steps[parts[int(np.argmax(means >= nearly_best))][-1]])


def with_error(returns: Sequence[float | None], mean: float) -> str:
    sound = [value for value in returns if value is not None and not math.isnan(value)]
    error = f" ± {figure(stdev(sound) / math.sqrt(len(sound)))}" if len(sound) > 1 else ""
    return f"{figure(mean)}{error} (standard error, {len(sound)} fresh episode{'s' * (len(sound) != 1)})"


def yardsticks(summary: Mapping[str, Any]) -> str:
    """What to compare the test return with, or nothing."""
    known = {words: summary[key] for key, words in YARDSTICKS.items() if summary.get(key) is not None}
    return "; ".join(f"{words} {figure(value)}" for words, value in known.items())


def trend(summary: Mapping[str, Any]) -> str:
    if "flat_since" not in summary or "shortfall" in summary:  # too short a run has none
        return ""
    return "still rising" if summary["flat_since"] is None else f"flat since step {summary['flat_since']:,}"


def maker(summary: Mapping[str, Any]) -> str:
    return MAKERS.get(summary.get("champion_source", ""), "nobody: it is the policy that the run began with")


def caption(summary: Mapping[str, Any]) -> str:
    tested = f"test return {figure(summary.get('test_return'))}" * bool(summary.get("test_returns"))
    return ", ".join(filter(None, [tested, trend(summary), f"saved policy made by {maker(summary)}"]))


class Share(NamedTuple):
    hits: int
    total: int

    def __str__(self) -> str:
        return f"{self.hits:,} of {self.total:,}" if self.total else "-"


class Evolution(NamedTuple):
    """What injection, critic-guided mutation and novelty did."""

    survived: Share
    """Of the generations that the learner was injected into, those in which it survived selection."""
    guided: Share
    """Of the critic-guided children that met their parents' seeds, those that beat them."""
    unguided: Share
    steered: Share
    """Of the generations with novelty search, those in which it helped to choose parents."""

    @classmethod
    def of(cls, generations: Rows) -> "Evolution":
        fates = Counter(row["injected"] for row in generations if row.get("injected"))
        weights = series(generations, "reward_weight")[1]
        wins = operator_wins(generations)
        guided = [share for name, share in wins.items() if name.startswith("critic_guided")]
        unguided = [share for name, share in wins.items() if not name.startswith("critic_guided")]
        survived = Share(fates.total() - fates["dropped"], fates.total())
        return cls(survived, _summed(guided), _summed(unguided), Share(int((weights < 1).sum()), len(weights)))


def operator_wins(generations: Rows) -> dict[str, Share]:
    """By operator, the children that beat their parents, of those that could be compared with them."""
    columns = {column for row in generations for column in row if column.startswith("compared/")}
    names = sorted(column.removeprefix("compared/") for column in columns)

    def total(column: str) -> int:
        return int(series(generations, column)[1].sum())

    return {name: Share(total(f"successes/{name}"), total(f"compared/{name}")) for name in names}


def _summed(shares: Sequence[Share]) -> Share:
    return Share(sum(share.hits for share in shares), sum(share.total for share in shares))


def evolution_words(generations: Rows) -> list[str]:
    """From generations.csv."""
    did, words = Evolution.of(generations), []
    if did.survived.total:
        words.append(f"Injection: the learner survived selection in {did.survived} generations")
    if did.guided.total:
        others = f"; of the others, {did.unguided}" if did.unguided.total else ""
        words.append(f"Critic-guided mutation: {did.guided} children beat their parents{others}")
    if did.steered.total:
        weight = 1 - series(generations, "reward_weight")[1].min()
        most = f", with up to {weight:.0%} of the weight" if did.steered.hits else ""
        words.append(f"Novelty: it helped to choose parents in {did.steered} generations{most}")
    return words
