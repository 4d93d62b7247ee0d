"""What a runner is asked to play."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from erl.episode import Job


class Turn(NamedTuple):
    """A round's play for many slots, which go on with their episodes from one turn to the next."""

    tickets: list[int]
    """A rising number for each job. A job is listed in every turn until its episode has come back."""
    steps: int
    """About how many to play."""
    restart: bool = False
    """Begin with a reset."""
    keep_spares: bool = True
    """False lets waiting jobs cut the spare slots' episodes, if no job is being played."""
    whole_jobs: bool = False
    """Hand over the jobs' episodes whole, as they end, and not in bundles."""
    whole_spares: bool = False
    """Likewise those of the spare slots."""
    flush: bool = False
    """Hand over the unfinished ones too."""


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    spare: Job | None = None
    """What slots with no job play. Without it they copy the first job, and their episodes are dropped."""
    limit: float = math.inf
    """Stop after this many steps."""
    device: str = "cpu"
    """Where many slots act, if they need PyTorch. One slot always acts on the CPU, next to the simulator."""
    turn: Turn | None = None
    """Without one, the jobs are played from a reset to their ends."""
    env_values: dict[str, Any] | None = None
    """Set on the env before any of them. `Rollouts` fills in the run's own."""
