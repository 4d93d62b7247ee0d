"""How a run went, in the words that its closing lines, its curve and a report all use."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import stdev
from typing import Any

import numpy as np

from erl.runs.table import figure, number, series

Rows = Sequence[Mapping[str, str]]
MAKERS = {"learner": "the learner", "population": "the population", "island": "the population's island"}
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
    names = {"random_return": "random play scores", "reward_threshold": "the env counts as solved at"}
    return "; ".join(f"{words} {figure(summary[key])}" for key, words in names.items() if summary.get(key) is not None)


def trend(summary: Mapping[str, Any]) -> str:
    if "flat_since" not in summary or "shortfall" in summary:  # too short a run has none
        return ""
    return "still rising" if summary["flat_since"] is None else f"flat since step {summary['flat_since']:,}"


def maker(summary: Mapping[str, Any]) -> str:
    return MAKERS.get(summary.get("champion_source", ""), "nobody: it is the policy that the run began with")


def evolution_words(generations: Rows) -> list[str]:
    """What injection, critic-guided mutation and novelty did, from generations.csv."""
    words = []
    if fates := Counter(row["injected"] for row in generations if row.get("injected")):
        kept = fates.total() - fates["dropped"]
        words.append(f"Injection: the learner survived selection in {kept} of {fates.total()} generations")
    guided, blind = (_successes(generations, is_guided) for is_guided in (True, False))
    if guided[1]:
        others = f"; of the others, {blind[0]} of {blind[1]}" if blind[1] else ""
        words.append(f"Critic-guided mutation: {guided[0]} of {guided[1]} children beat their parents{others}")
    if len(weights := series(generations, "reward_weight")[1]):
        steered = int((weights < 1).sum())
        most = f", with up to {1 - weights.min():.0%} of the weight" if steered else ""
        words.append(f"Novelty: it helped to choose parents in {steered} of {len(weights)} generations{most}")
    return words


def _successes(generations: Rows, is_guided: bool) -> list[int]:
    """How many children beat their parents, and how many were compared with them."""
    cells = [
        cell for row in generations for cell in row.items() if cell[1] and ("critic_guided" in cell[0]) == is_guided
    ]
    return [
        int(sum(number(text) for name, text in cells if name.startswith(kind))) for kind in ("successes/", "compared/")
    ]
