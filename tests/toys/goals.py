"""Goal envs, after Gymnasium-Robotics' convention."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Point(gymnasium.Env):
    """Steer a point to within `radius` of a goal, in 12 steps. Each step that ends elsewhere pays -1."""

    action_space = Box(-1, 1, (3,), np.float32)

    def __init__(self, radius=0.15, stops=False, falls=False, key="is_success"):
        self.radius, self.stops, self.falls, self.key = radius, stops, falls, key
        place = Box(-9, 9, (3,), np.float32)
        self.observation_space = Dict(achieved_goal=place, desired_goal=place, observation=Box(0, 12, (1,), np.float32))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 3)).astype(np.float32)
        return self.observe(), {}

    def observe(self):
        return {"observation": np.float32([self.t]), "achieved_goal": self.at.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > self.radius)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.stops and np.linalg.norm(achieved_goal - desired_goal) <= self.radius

    def step(self, action):
        self.t += 1
        self.at = self.at + np.float32(0.3) * action
        reward = self.compute_reward(self.at, self.goal, {})
        terminated = self.compute_terminated(self.at, self.goal, {}) or (self.falls and self.t == 5)
        return self.observe(), reward, terminated, self.t == 12, {self.key: reward == 0}


class Penalised(Point):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.5, *rest


class NeedsInfo(Point):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return info["crashed"]

    def step(self, action):
        return self.observe(), -1.0, False, True, {}


class NoMethod(Point):
    compute_reward = None
    step = NeedsInfo.step


def many_points(**options):
    return gymnasium.vector.SyncVectorEnv([lambda: Point(**options)] * 3)
