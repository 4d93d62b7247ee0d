"""Gradient learners. `learner.py` is their interface, and each method has a folder of its own."""

from erl.learners.learner import Learner
from erl.learners.td3 import TD3

__all__ = ["TD3", "Learner"]
