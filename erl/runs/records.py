"""What a run writes about itself as it goes: its tables, its policy and its summary."""

import functools
import importlib.metadata
import logging
import platform
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from erl.envs.codec import privileged
from erl.envs.numbers import MOST_NAMES
from erl.envs.wrappers import configured as wrappers
from erl.nets.team import TeamNetwork
from erl.policy import onnx_model, policy_file, source
from erl.policy.policy import Policy
from erl.runs import verdict
from erl.runs.closing import Choice, Test
from erl.runs.files.table import Table, read_table
from erl.runs.verdict import shortfall
from erl.system import files
from erl.system.plain import kwargs_to_plain, untyped
from erl.training.duel import mean_return
from erl.training.source import RoundReport
from erl.training.training import Training
from erl.version import VERSION

log = logging.getLogger(__name__)
_COLUMNS = {
    "metrics": "steps population_steps generation updates seconds best_fitness mean_fitness champion_return "
    "learner_return test_return exploration_return diversity island_steps trial_steps critic_loss faults",
    "generations": "steps side population generation best_fitness mean_fitness worst_fitness diversity injected "
    "champion_source",
    "champions": "steps side source return episodes ancestry",
}


def check_tables(folder: Path) -> None:
    """Refuse a table that can't be read, before it could be written over."""
    for name in _COLUMNS:
        read_table(folder / f"{name}.csv")


def _known(**metrics: float | None) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None}


class RunLog:
    def __init__(self, folder: Path, state: dict[str, Any] | None, tensorboard: bool) -> None:
        self.tables = {name: Table(folder / f"{name}.csv", columns.split()) for name, columns in _COLUMNS.items()}
        for name, table in self.tables.items():
            table.start(state and state[name])
        self.metrics, self._board = self.tables["metrics"], None
        self._untold: dict[str, float] = {}
        self._tested: dict[str, float] = {}
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            # Events after the checkpoint are about to be written again, so TensorBoard should drop them.
            self._board = SummaryWriter(
                folder / "tensorboard", purge_step=self.metrics.last.get("steps", 0) + 1, flush_secs=10
            )

    @property
    def latest(self) -> dict[str, Any]:
        """The last row of metrics.csv. A test within a round has a row before the round's, and is added here."""
        return self._tested | self.metrics.last

    def add_round(self, report: RoundReport, seconds: float) -> None:
        self._tested, self._untold = self._untold, {}
        self.metrics.append(self._within_limit(report.metrics) | {"seconds": round(seconds, 3)})
        self._log(report.metrics["steps"], self.metrics.last)
        for name in "generations", "champions":
            for row in getattr(report, name):
                self.tables[name].append(row)

    def add_final_choice(self, training: Training, choice: Choice) -> None:
        """A row of champions.csv for each side's saved policy."""
        for side, champion in zip(training.sides, choice.champions, strict=True):
            if champion is not side.champion.measured and champion.episodes:
                self.tables["champions"].append(side.champion_row(champion, training.steps))

    def add_test(self, progress: dict[str, Any], test: Test, seconds: float) -> None:
        """In the row of `progress["steps"]`, or in a new one if the last has other steps."""
        means = {f"test_return/{side}": mean_return(own) for side, own in test.returns.items()}
        row = {"test_return": next(iter(means.values()))} | (means if len(means) > 1 else {})
        row |= _known(success_rate=test.success_rate)
        row |= {f"test_{name}": value for name, value in test.repertoire_metrics.items()}
        self._log(progress["steps"], row)
        self._untold = row
        if self.metrics.last.get("steps") == progress["steps"]:
            self.metrics.amend(row)
        else:
            self.metrics.append(progress | row | {"seconds": round(seconds, 3)})

    def state_dict(self) -> dict[str, Any]:
        return {name: table.state_dict() for name, table in self.tables.items()}

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _within_limit(self, row: dict[str, Any]) -> dict[str, Any]:
        """Without those of the env's numbers that come after its first `MOST_NAMES`."""
        names = [name for name in dict.fromkeys([*self.metrics.columns, *row]) if name.startswith("env/")]
        beyond = set(names[MOST_NAMES:])
        return {name: value for name, value in row.items() if name not in beyond}

    def _log(self, steps: int, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if self._board is not None and name != "steps" and not np.isnan(value):
                self._board.add_scalar(name, value, steps)


def champion_policy(training: Training, choice: Choice) -> Policy:
    config = training.config
    network = TeamNetwork(replace(training.blueprint, spec=training.blueprint.spec.for_acting()), config.seed)
    for side, best in enumerate(choice.champions):
        network.load(side, best.player)
    stored = config.model_dump(mode="json", include={"env", "env_kwargs", "wrappers"})
    drawn = choice.champions[0].sampling
    learned = drawn or (training.learning and training.learning.learner.learned_sampling())
    policy = Policy(
        network,
        {
            "name": stored["env"],
            "kwargs": stored["env_kwargs"],
            "withheld": [],
            "critic_sensors": [privileged.shapes(agent) for agent in training.blueprint.spec.agents],
            "values": kwargs_to_plain(training.curriculum.values),
            "action_bounds": config.action_bounds,
            "action_repeat": config.action_repeat,
            "max_episode_steps": config.rollout.max_episode_steps,
            "wrappers": stored["wrappers"],
            "wrappers_in_play": wrappers.to_plain(wrappers.needed_in_play(config.wrappers)),
        },
        config.wrappers,
        policy_file.ActionDistribution(learned.scale.tolist() if learned else None, is_default=drawn is not None),
    )
    return policy


def write_policy(policy: Policy, folder: Path) -> None:
    """A Unity run keeps its ONNX model as fresh as its policy, so that it has one however it ends.

    Any other model, or one that can't be written again, is set aside. Else it would be taken for this policy's.
    """
    path = folder / policy_file.NAME
    before = path.read_bytes() if path.is_file() else None
    policy.save(path)
    if policy.network.spec.unity:
        try:
            onnx_model.export_onnx(policy, folder / onnx_model.NAME)
            return
        except Exception as error:  # such as an onnx that the old protobuf of Unity's own package can't load
            log.warning("No %s was written: %s", onnx_model.NAME, error)
    sources = (file for file in map(folder.joinpath, ["policy.h", "policy.py"]) if source.is_exported(file))
    models = [*folder.glob(onnx_model.NAME), *folder.glob("policy-*.onnx"), *sources]
    for model in models if before != path.read_bytes() else ():
        files.replace(model, model.with_name(f"earlier-{model.name}"))


def summarise(training: Training, choice: Choice, status: str, seconds: float, test: Test) -> dict[str, Any]:
    progress, champion, first = training.progress(), choice.champions[0], next(iter(test.returns.values()), [])
    sides = {side: {"test_return": mean_return(own), "test_returns": own} for side, own in test.returns.items()}
    return {
        "status": status,
        "limited_by": "minutes" if training.config.is_timed else "steps",
        "env": untyped(training.config.env),
        "seed": training.config.seed,
        **{key: progress[key] for key in ("steps", "population_steps", "generation", "updates", "faults")},
        "final_evaluation_steps": choice.steps,
        **({"shortfall": lack} if (lack := shortfall(training, status)) else {}),
        "seconds": round(seconds, 3),
        "test_return": mean_return(first),
        "test_returns": first,
        "broken_test_episodes": int(np.isnan(first).sum()),
        **_known(success_rate=test.success_rate),
        **({"baseline_return": mean_return(test.baseline), "baseline_returns": test.baseline} if test.baseline else {}),
        **test.repertoire_metrics,
        **({"sides": sides} if len(sides) > 1 else {}),
        **({"games": dict(test.games)} if test.games else {}),
        **{key: progress[key] for key in ("rating", "lesson") if key in progress},
        **({"lessons_left": left} if (left := training.curriculum.lessons_left) else {}),
        "champion_return": champion.mean if champion.episodes else progress["champion_return"],
        "champion_source": champion.source,
        "champion_ancestry": champion.ancestry,
        "learner_restarts": training.learning.restarts if training.learning else 0,
        "device": str(training.replay.device),
        "engine": training.learning.learner.engine_name if training.learning else None,
        "versions": _versions(),
    }


def looking_back(training: Training, folder: Path) -> dict[str, Any]:
    """What the summary of an ended run adds. A lesson or a trained start makes the warm-up no yardstick."""
    rows, is_comparable = (
        read_table(folder / "metrics.csv"),
        not (training.config.starts_trained or training.curriculum.lesson or training.curriculum.lessons_left),
    )
    random = verdict.random_return(rows, training.config.exploration.warmup_steps) if is_comparable else None
    trend = {} if training.is_warming_up else {"flat_since": verdict.flat_since(rows)}
    return (
        _known(
            random_return=None if training.league.is_game else random, reward_threshold=training.facts.reward_threshold
        )
        | trend
    )


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"erl": VERSION, "python": platform.python_version()}
    for name in "torch", "numpy", "numba", "gymnasium", "mujoco":
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions
