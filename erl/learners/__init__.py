"""Gradient learners. `learner.py` is their interface, and each method has a folder of its own."""

from erl.learners.learner import Learner
from erl.learners.sac import SAC
from erl.learners.td3 import TD3

__all__ = ["SAC", "TD3", "Learner"]
