"""Gradient learners. `learner.py` is their interface, and each method has a folder or a file of its own."""

from erl.learners.dqn.reference import DQN
from erl.learners.klent import KLENT
from erl.learners.learner import Learner
from erl.learners.ppo.impala import IMPALA
from erl.learners.ppo.reference import A2C, PPO
from erl.learners.sac.reference import SAC
from erl.learners.td3.reference import TD3

__all__ = ["A2C", "DQN", "IMPALA", "KLENT", "PPO", "SAC", "TD3", "Learner"]
