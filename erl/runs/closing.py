"""The lines that end a run on the command line."""

from collections.abc import Iterator, Mapping
from typing import Any

from erl.runs import verdict
from erl.runs.progress import duration
from erl.runs.table import figure

_OPPONENTS = {"random": "random play", "pool": "past champions", "opponents": "the fixed opponents"}


def closing_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    status = summary["status"].replace("_", " ").capitalize()
    yield f"{status}: {summary['steps']:,} steps in {duration(summary['seconds'])}"
    yield from _test_lines(summary)
    if "rating" in summary:
        yield f"Rating: {summary['rating']:,.0f} (Elo, with random play at 0)"
    if trend := verdict.trend(summary):
        yield f"Trend: {trend}"
    if summary["generation"]:
        yield f"Generations: {summary['generation']:,}, in {summary['population_steps']:,} of the steps"
    yield f"The saved policy was made by {verdict.maker(summary)}"


def _test_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for side, own in summary.get("sides", {"": summary}).items():
        if own.get("test_return") is not None:
            whose = f" of {side}" if side else ""
            yield f"Test return{whose}: {verdict.with_error(own['test_returns'], own['test_return'])}"
    if yardsticks := verdict.yardsticks(summary):
        yield f"For comparison: {yardsticks}"
    for kind, games in summary.get("games", {}).items():
        yield f"Against {_OPPONENTS[kind]}: {games['wins']} wins, {games['draws']} draws, {games['losses']} losses"
    if broken := summary.get("broken_test_episodes"):
        yield f"Broken test episodes: {broken}, each counted as the worst"
    if "success_rate" in summary:
        yield f"Success rate: {summary['success_rate']:.0%}"
    if "qd_score" in summary:
        yield f"Elites, on fresh episodes: coverage {summary['coverage']:.0%}, QD score {figure(summary['qd_score'])}"
