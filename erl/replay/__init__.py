"""The replay memory that the population fills and the learner samples."""

from erl.replay.memory import Replay, ReplayConfig
from erl.replay.priorities import Priorities

__all__ = ["Priorities", "Replay", "ReplayConfig"]
