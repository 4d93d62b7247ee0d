"""The gradient learner: DDPG with TD3's additions as settings, and MADDPG for teams."""

from erl.learners.config import LearnerConfig
from erl.learners.learner import Learner

__all__ = ["Learner", "LearnerConfig"]
