"""A run as a notebook or a script reads it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from erl.config.layers import build_config
from erl.config.schema import Config
from erl.errors import ErlError
from erl.policy.policy import Policy, load_policy, read_run
from erl.runs.display.curve import plot_run
from erl.runs.files.folder import Folder, read_summary
from erl.runs.files.table import figure, number, read_table
from erl.runs.opening.trust import check_trusted, code_of_policy
from erl.settings import checked
from erl.system.paths import user_path


@dataclass(frozen=True, repr=False)
class Run:
    """What `train` and `load_run` return."""

    path: Path
    """The run's folder."""
    summary: dict[str, Any]
    """summary.json."""
    config: Config
    """Every setting, as in `config.learner.gamma`. `config.stored()` is the same as a dict."""
    trusted: bool = True
    """Whether `policy` may import code that is not the user's own."""

    @cached_property
    def policy(self) -> Policy:
        """The champion."""
        return self.elite(None)

    def elite(self, behavior: ArrayLike | None) -> Policy:
        """The policy of a MAP-Elites run that is nearest to a behaviour. For None, the champion."""
        if not self.trusted:
            check_trusted(code_of_policy(self.config), self.path)
        actor = self.config.actor
        policy = read_run(self.path, actor.factory, actor.encoder_factory, behavior, self.config.wrappers)
        policy._opponents = Folder(self.path).opponents(self.config)
        policy._env = policy._env | {"kwargs": self.config.env_kwargs, "withheld": []}
        return policy

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """The columns of metrics.csv, as `pandas.DataFrame` takes them. NaN is where nothing was measured."""
        rows = read_table(self.path / "metrics.csv")
        return {name: _column([row[name] for row in rows]) for name in (rows[0] if rows else ())}

    def plot(self, ax: Any = None) -> Any:
        """Draw the learning curve on Matplotlib axes, by default those of a new figure, and return them."""
        if ax is None:
            from matplotlib import pyplot  # here: it is slow to load, and chooses a backend

            _, ax = pyplot.subplots(figsize=(8.6, 4), layout="constrained")
        plot_run(ax, read_table(self.path / "metrics.csv"))
        return ax

    def __repr__(self) -> str:
        summary = self.summary
        facts = [Path(str(summary.get("env"))).name, summary.get("status"), f"{summary.get('steps', 0):,} steps"]
        for name in "test_return", "success_rate":
            if summary.get(name) is not None:
                facts.append(f"{name.replace('_', ' ')} {figure(summary[name])}")
        return f"<Run {self.path}: {', '.join(map(str, facts))}>"


def _column(cells: list[str]) -> np.ndarray:
    values = np.array([number(cell) for cell in cells])
    return values.astype(np.int64) if all(str(cell).isdecimal() for cell in cells) else values


def load_run(folder: str | os.PathLike[str], trust: bool = False) -> Run:
    """The run in a folder, finished or not.

    Its `policy` imports the code that its config.yaml names: unless you `trust` it, only your own.
    """
    path = user_path(folder, "the folder")
    if not path.is_dir() or not Folder(path).has_config:
        raise ErlError(
            f"there is no run in {path}: its config.yaml is missing or empty. "
            "Give a run's folder; those of a study are under its runs/."
        )
    return Run(path, read_summary(path), build_config(Folder(path).config_path), checked(trust, bool, "trust"))


def open_policy(
    path: Path, trust: bool, behavior: ArrayLike | None = None, env: Any = None, needs_env: bool = False
) -> tuple[Policy, Any]:
    """The policy of a folder or a file, with `env`. Without one, a folder gives its own."""
    if not path.is_dir() or not Folder(path).has_config:
        return load_policy(path, behavior=behavior), env
    run = load_run(path, trust)
    if env not in (None, run.config.env):
        return run.elite(behavior), env
    if needs_env and env is None and not trust:
        check_trusted([run.config.env], path)
    return run.elite(behavior), run.config.env


def baseline_of(path: Path, trust: bool) -> Any:
    """The one that a run's config names. None for a policy file."""
    if not path.is_dir() or not Folder(path).has_config:
        return None
    baseline = load_run(path).config.baseline
    if not trust:
        check_trusted([baseline], path)
    return baseline
