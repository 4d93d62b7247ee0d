"""What a report says first: its conclusion, then how it was made."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from erl.reports import curves, tables
from erl.reports.results import StoredRun
from erl.reports.statistics import Estimate
from erl.runs.files.table import figure
from erl.system.paths import shell_words

_MOST_NAMED, _MOST_COMMANDS = 4, 5


class Opening(NamedTuple):
    conclusion: str
    commands: list[str]
    budget: str
    versions: str


def opening(results: list[StoredRun], estimates: Mapping[str, Estimate], commands: Sequence[str]) -> Opening:
    """`estimates` are the arms' over all envs. Runs that have no recorded command get one that repeats them."""
    repeats = [
        shell_words("python", "-m", "erl", "run", "--config", Path(os.path.relpath(result.path / "config.yaml")))
        for result in results
        if not (commands and result.planned_steps) and result.summary
    ]
    every = list(dict.fromkeys([*commands, *repeats]))
    more = [f"# and {len(every) - _MOST_COMMANDS} more"] if len(every) > _MOST_COMMANDS else []
    return Opening(conclusion(results, estimates), every[:_MOST_COMMANDS] + more, _budget(results), _versions(results))


def conclusion(results: list[StoredRun], estimates: Mapping[str, Estimate]) -> str:
    scores = tables.finished_scores(results)
    finished = sum(not math.isnan(result.score) for result in results)
    if not scores:
        return "No run has finished yet."
    short = [result for result in results if result.summary.get("shortfall")]
    idle_arms = {result.arm for result in short} - {r.arm for r in results if r.summary and r not in short}
    if len(scores) == 1:
        finding = _level(results, scores)
    elif idle_arms:  # such an arm's name says nothing about what it did
        return f"The arms are not ranked. {_shortfall(short, results)}"
    elif not estimates:
        finding = "The arms have no env in common, so they can't be ranked"
    else:
        finding = _ranking(scores, estimates) + _sooner(results)
    finding += f"; {finished} of {len(results)} runs have finished." if finished < len(results) else "."
    return f"{finding} {_shortfall(short, results)}" if short else finding


def _shortfall(short: list[StoredRun], results: list[StoredRun]) -> str:
    """The last arm's, since arms are sorted by their values and the largest population needs the most."""
    example = f"“{short[-1].arm}” in {short[-1].env}: {short[-1].summary['shortfall']}"
    return f"The budget was too small for {len(short)} of {_count(len(results), 'run')}, as for {example}"


def _level(results: list[StoredRun], scores: tables.Scores) -> str:
    ((arm, by_env),) = scores.items()
    levels = []
    for env, returns in by_env.items():
        success = tables.mean_success(r for r in results if (r.env, r.arm) == (env, arm))
        beside = "" if math.isnan(success) else f", with a success rate of {success:.0%}"
        levels.append(f"{figure(tables.estimate([returns]).value)} in {env} ({_count(len(returns), 'seed')}{beside})")
    return f"The test return{'' if arm == 'run' else f' of “{arm}”'} is {_listed(levels)}"


def _ranking(scores: tables.Scores, estimates: Mapping[str, Estimate]) -> str:
    best, *others = sorted(estimates, key=lambda arm: -estimates[arm].value)
    envs = tables.common_envs(scores)
    if tied := [f"“{arm}”" for arm in others if figure(estimates[arm].value) == figure(estimates[best].value)]:
        where = f"In {envs[0]}" if len(envs) == 1 else f"Over {len(envs)} envs"
        return f"{where}, {_listed([f'“{best}”', *tied])} end level, at {figure(estimates[best].value)}"
    lead = f"Over {len(envs)} envs, “{best}” scores highest"
    if len(envs) == 1:
        first, second = (figure(estimates[arm].value) for arm in (best, others[0]))
        lead = f"In {envs[0]}, “{best}” scores highest ({first} against {second} for “{others[0]}”)"
    verdicts = {f"“{arm}”": tables.compare(scores, best, arm)[1] for arm in others}
    beaten = [arm for arm, verdict in verdicts.items() if verdict == tables.BETTER]
    level = [arm for arm in verdicts if arm not in beaten]
    if not level:
        return f"{lead} and clearly beats {_listed(beaten)}"
    if beaten:
        return f"{lead} and clearly beats {_listed(beaten)}, but not {_listed(level)}"
    if tables.TOO_FEW in verdicts.values():
        return f"{lead}, but it takes {tables.FEWEST_TO_TELL} runs an arm to tell whether it beats {_listed(level)}"
    return f"{lead}, but it doesn't clearly beat {_listed(level)}"


def _sooner(results: list[StoredRun]) -> str:
    """Of the arms that end much alike, those that one arm clearly beats by the area under its curve."""
    final, areas = tables.finished_scores(results), tables.finished_scores(results, curves.area)
    estimates, _ = tables.aggregate(areas, scale={})
    first = max(estimates, key=lambda arm: estimates[arm].value)
    others = [arm for arm in areas if arm != first and tables.compare(areas, first, arm)[1] == tables.BETTER]
    later = [f"“{arm}”" for arm in others if tables.compare(final, first, arm)[1] != tables.BETTER]
    return f". “{first}” clearly learns sooner than {_listed(later)}" if later else ""


def _budget(results: list[StoredRun]) -> str:
    steps = [result.planned_steps or result.summary.get("steps", 0) for result in results]
    each = f"{min(steps):,}" if min(steps) == max(steps) else f"{min(steps):,} to {max(steps):,}"
    grid = [_count(len({getattr(result, part) for result in results}), part) for part in ("env", "arm", "seed")]
    minutes = sum(result.summary.get("seconds") or 0 for result in results) / 60
    runs = _count(len(results), "run")
    return f"{runs} of {each} steps ({', '.join(grid)}), which took {figure(minutes)} minutes in all"


def _versions(results: list[StoredRun]) -> str:
    used: dict[str, set[str]] = {}
    for result in results:
        for name, version in result.summary.get("versions", {}).items():
            used.setdefault(name, set()).add(str(version))
    return ", ".join(f"{name} {' and '.join(sorted(versions))}" for name, versions in used.items()) or "not known yet"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _listed(things: Iterable[str]) -> str:
    *first, last = things
    if len(first) >= _MOST_NAMED:
        first, last = first[: _MOST_NAMED - 1], f"{len(first) + 2 - _MOST_NAMED} more"
    return f"{', '.join(first)} and {last}" if first else last
