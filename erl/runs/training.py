"""`erl.train`: a whole run in one call."""

from collections.abc import Callable
from typing import Any

from erl.runs.result import Run
from erl.runs.trainer import Trainer
from erl.settings import check_callback, checked


def train(
    env: Any = None, *, callback: Callable[[Trainer], Any] | None = None, progress: bool = False, **options: Any
) -> Run:
    """Train on `env`: a name as for `--env`, a factory or an env. The options are `Trainer`'s.

    `callback(trainer)` is called after each round, and may call `trainer.stop()`. `progress` shows a bar in a terminal
    or a notebook, and a line every ten seconds anywhere else.
    """
    check_callback(callback)
    progress = checked(progress or False, bool, "progress")
    return Trainer(env, **options).run(callback, progress)
