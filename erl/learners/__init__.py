"""Gradient learners. `learner.py` is their interface, and each method has a folder of its own."""

from erl.learners.dqn import DQN
from erl.learners.learner import Learner
from erl.learners.policy_gradient import A2C, IMPALA, PPO
from erl.learners.sac import SAC
from erl.learners.td3 import TD3

__all__ = ["A2C", "DQN", "IMPALA", "PPO", "SAC", "TD3", "Learner"]
