"""Learners that follow the gradient of their own policy. `losses.py` and `targets.py` have the equations."""

from erl.learners.policy_gradient.impala import IMPALA
from erl.learners.policy_gradient.ppo import A2C, PPO

__all__ = ["A2C", "IMPALA", "PPO"]
