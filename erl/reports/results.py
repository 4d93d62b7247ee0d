"""Read runs and studies back from their folders, finished or not."""

import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from erl.config import yaml_text
from erl.config.changes import flatten
from erl.config.paths import WRITTEN_IN
from erl.config.study import Plan, env_label
from erl.errors import ErlError
from erl.migrations.studies import FORMAT, migrated
from erl.runs.files.folder import SPENT, read_summary
from erl.runs.files.table import number, read_table
from erl.storage import write_atomically

log = logging.getLogger(__name__)
MANIFEST, PLAN, ERROR, CPU = "study.json", "plan.json", "error.txt", "cpu.json"
_NOT_FACTORS = ("seed", "env", "format", "inherited", "test.every", "test.episodes", WRITTEN_IN)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_bytes())) if path.is_file() else {}
        newer = content.get("format", FORMAT) > FORMAT
    except (ValueError, TypeError):
        raise ErlError(f"{path} is damaged. Delete that one file, and repeat the study's command.") from None
    if newer:
        raise ErlError(f"{path} has format {content['format']}, from a newer erl. Upgrade erl to open it.")
    return content


def read_manifest(folder: Path) -> dict[str, Any]:
    return migrated({"format": FORMAT, "test_every": {}, "scale": {}, "commands": []} | _read_json(folder / MANIFEST))


def read_plan(folder: Path) -> dict[str, Any]:
    """Empty for a run that is not part of a study."""
    return _read_json(folder / PLAN)


def write_plan(out: Path, plan: Plan) -> None:
    """So that a run which never started is still in the report."""
    config, path = plan.config, out / plan.folder / PLAN
    facts = {"env": plan.env, "factors": plan.factors, "seed": config.seed, "pop_size": config.evolution.pop_size}
    if _read_json(path) != (content := {"format": FORMAT, "steps": config.steps} | facts):
        write_atomically(path, json.dumps(content))


def read_cpu_seconds(folder: Path) -> float:
    """Unlike a run's seconds, they don't grow when it has to share its core."""
    return number(_read_json(folder / CPU).get("seconds"))


def add_cpu_seconds(folder: Path, seconds: float) -> None:
    with suppress(ErlError):  # a run that could not be written has said so itself
        write_atomically(
            folder / CPU, json.dumps({"seconds": round(np.nansum([read_cpu_seconds(folder), seconds]), 1)})
        )


def gist(error: str) -> str:
    lines = error.strip().splitlines() or [""]
    return lines[-1] if "Traceback" in error else lines[0]


@dataclass
class StoredRun:
    """One run."""

    path: Path
    env: str
    seed: int
    pop_size: int
    factors: dict[str, Any]
    planned_steps: int
    arm: str = ""
    summary: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.summary = read_summary(self.path)

    @cached_property
    def metrics(self) -> list[dict[str, str]]:
        return read_table(self.path / "metrics.csv")

    @cached_property
    def generations(self) -> list[dict[str, str]]:
        return read_table(self.path / "generations.csv")

    @cached_property
    def error(self) -> str:
        return gist((self.path / ERROR).read_text(errors="replace")) if (self.path / ERROR).is_file() else ""

    @property
    def status(self) -> str:
        status = self.summary.get("status") or ("unfinished" if self.metrics else "not started")
        short = status in SPENT and self.summary["steps"] < self.planned_steps
        return "failed" if self.error else "unfinished" if short or status == "running" else str(status)

    @property
    def score(self) -> float:
        """Its final test return. NaN unless it finished: a shorter run doesn't compare."""
        return number(self.summary.get("test_return")) if self.status in (*SPENT, "target_reached") else math.nan

    @property
    def success_rate(self) -> float:
        """In its final test. NaN unless it finished, in an env that reports success."""
        return self.tested("success_rate")

    def tested(self, name: str) -> float:
        """A figure of its final test. NaN unless it finished, and has that figure."""
        return math.nan if math.isnan(self.score) else number(self.summary.get(name))

    def latest(self, column: str) -> float:
        values = (number(row.get(column)) for row in reversed(self.metrics))
        return next((value for value in values if not math.isnan(value)), number(self.summary.get(column)))

    @cached_property
    def cpu_seconds(self) -> float:
        """Only a study measures them."""
        return read_cpu_seconds(self.path)

    @property
    def minutes(self) -> float:
        """Of CPU time where that is known."""
        return (self.latest("seconds") if math.isnan(self.cpu_seconds) else self.cpu_seconds) / 60

    @property
    def population_share(self) -> float:
        return self.latest("population_steps") / (self.latest("steps") or math.nan)


def grouped(results: Iterable[StoredRun], key: Callable[[StoredRun], Any]) -> dict[Any, list[StoredRun]]:
    groups: dict[Any, list[StoredRun]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def time_unit(results: Iterable[StoredRun]) -> str:
    return "minutes" if any(math.isnan(r.cpu_seconds) for r in results if r.metrics) else "CPU minutes"


def _read_run(folder: Path) -> StoredRun:
    if plan := read_plan(folder):
        return StoredRun(folder, plan["env"], plan["seed"], plan["pop_size"], plan["factors"], plan["steps"])
    config = flatten(yaml_text.read(folder / "config.yaml")[0])
    factors = {key: value for key, value in config.items() if key not in _NOT_FACTORS}
    return StoredRun(
        folder,
        env_label(str(config.get("env"))),
        config.get("seed", 0),
        config.get("evolution.pop_size", 0),
        factors,
        0,
    )


def _is_described(folder: Path) -> bool:
    config = folder / "config.yaml"
    return (folder / PLAN).is_file() or (config.is_file() and config.stat().st_size > 0)


def load_results(folders: Sequence[Path]) -> list[StoredRun]:
    """Every run in or below the folders, in the order of envs, arms and seeds."""
    found: dict[Path, StoredRun] = {}
    for folder in folders:
        inside = {path.parent for name in (PLAN, "metrics.csv", "summary.json") for path in folder.rglob(name)}
        runs = sorted(path for path in inside if _is_described(path))
        if not runs:
            raise ErlError(f"there is no run in {folder}. Give the --out folder of a run or a study.")
        for path in sorted(inside.difference(runs)):
            if read_summary(path):
                log.warning("%s is left out, since its config.yaml is missing or empty.", path)
        found |= {path.resolve(): _read_run(path) for path in runs}
    results = list(found.values())
    for planned in True, False:
        _name_arms([result for result in results if bool(result.planned_steps) == planned])
    order = lambda r: [(0, v, "") if isinstance(v, int | float) else (1, 0, str(v)) for v in r.factors.values()]  # noqa: E731
    return sorted(results, key=lambda r: (r.env, order(r), r.seed))


def varying(results: Iterable[StoredRun]) -> list[str]:
    """The factors that differ among the runs of one env."""
    values: dict[tuple[str, str], set[str]] = {}
    results = list(results)
    for key in dict.fromkeys(key for result in results for key in result.factors):
        for result in results:
            values.setdefault((key, result.env), set()).add(json.dumps(result.factors.get(key)))
    return list(dict.fromkeys(key for (key, _), seen in values.items() if len(seen) > 1))


def arm_name(factors: dict[str, Any], keys: Iterable[str]) -> str:
    shown = [key for key in keys if key in factors]
    return ", ".join(
        str(factors[k]) if k in ("config", "arm") else f"{k.removeprefix('evolution.')}={factors[k]}" for k in shown
    )


def _name_arms(results: list[StoredRun]) -> None:
    """By what tells them apart; or where that is a great deal, by the folder of the first run of each."""
    keys, first = varying(results), dict[str, str]()
    for result in results:
        asked_for = result.factors if result.planned_steps else ["config", "arm"]
        result.arm = arm_name(result.factors, keys) or arm_name(result.factors, asked_for) or "run"
        if len(keys) > 3 and not result.planned_steps:
            if result.arm not in first:
                name = result.path.resolve().name
                first[result.arm] = f"{name} ({len(first) + 1})" if name in first.values() else name
            result.arm = first[result.arm]


def in_words(arm: str) -> str:
    """For a legend: `pop_size=10, learner.gamma=0.9` is "population of 10, learner gamma 0.9"."""
    arm = re.sub(r"\bpop_size=0\b", "learner alone", arm)
    arm = re.sub(r"\bpop_size=(?=\d)", "population of ", arm)
    return re.sub(r"([\w.]+)=", lambda key: re.sub("[._]", " ", key[1].removeprefix("env_kwargs.")) + " ", arm)
