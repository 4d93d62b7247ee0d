"""Soft actor-critic with categorical, batch-normalised critics. Read `reference.py` first."""

from erl.learners.sac.config import SACConfig
from erl.learners.sac.learner import SAC

__all__ = ["SAC", "SACConfig"]
