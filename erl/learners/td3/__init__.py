"""DDPG with TD3's additions as settings, and MADDPG for teams. Read `reference.py` first."""

from erl.learners.td3.config import TD3Config
from erl.learners.td3.learner import TD3

__all__ = ["TD3", "TD3Config"]
