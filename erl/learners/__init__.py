"""Gradient learners. `learner.py` is their interface, and each method has a file of its own."""

from erl.learners.dqn import DQN
from erl.learners.impala import IMPALA
from erl.learners.learner import Learner
from erl.learners.ppo import A2C, PPO
from erl.learners.sac import SAC
from erl.learners.td3 import TD3

__all__ = ["A2C", "DQN", "IMPALA", "PPO", "SAC", "TD3", "Learner"]
