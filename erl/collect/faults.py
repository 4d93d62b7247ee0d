"""How what goes wrong in an env is put into words."""

import traceback
from pathlib import Path

import numpy as np

from erl.errors import EnvError

_PACKAGE = Path(__file__).parents[1]


def reward_flaw(reward: float | np.ndarray) -> str:
    return f"the reward is {'NaN' if np.isnan(reward).any() else 'infinite'}"


def describe_fault(problem: str, step: int, seed: int) -> str:
    return f"{problem} at step {step} of the episode with seed {seed}"


def is_from_env(error: BaseException) -> bool:
    """Whether it was raised in an env, or in reading what one gave. Else it is erl's own, or an actor's."""
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    ours = [file for file in files if file.is_relative_to(_PACKAGE)]
    return ours[-1] == _PACKAGE / "collect/solo.py" or any(file.is_relative_to(_PACKAGE / "envs") for file in ours)


def blame_env(error: BaseException, where: str) -> EnvError:
    """With the traceback of the env's own code."""
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not Path(frame.filename).is_relative_to(_PACKAGE)]
    report.stack[:] = theirs or report.stack
    what = "called sys.exit" if isinstance(error, SystemExit) else "raised an exception"
    return EnvError(f"the env {what} {where}.\n{''.join(report.format())}")
