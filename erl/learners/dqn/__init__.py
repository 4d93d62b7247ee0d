"""DQN (Mnih et al., 2015). `reference.py` has the update."""

from erl.learners.dqn.learner import DQN

__all__ = ["DQN"]
