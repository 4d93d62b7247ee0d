"""What the default reads from a task, and what must not matter to it."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

import erl
from tests.support import train


class Signs(gymnasium.Env):
    """Ten steps, each of which pays up to 1 for matching a sign, beside a constant."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, actions="box", constant=0.0):
        self.actions, self.constant, box = actions, constant, Box(-1, 1, (1,))
        self.action_space = {"box": box, "discrete": Discrete(2), "both": Tuple([box, Discrete(2)])}[actions]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.sign = self.np_random.choice([-1.0, 1.0])
        return np.array([self.sign], "f")

    def step(self, action):
        parts = action if self.actions == "both" else [action]
        match = np.mean([part[0] if np.ndim(part) else 2 * part - 1 for part in parts]) * self.sign
        self.t += 1
        return self.observe(), self.constant + match, False, self.t == 10, {}


@pytest.mark.parametrize(
    ("env", "chosen"),
    [
        ("CartPole-v1", {"method": "dqn", "gamma": 0.99, "updates_per_step": 0.5}),
        ("Pendulum-v1", {"method": "sac", "gamma": 1 - 5 / 200, "critics": 1, "updates_per_step": 1}),
        ("Hopper-v5", {"method": "sac", "gamma": 0.99, "critics": 2}),
        (Signs, {"method": "sac", "gamma": 0.95}),
    ],
)
def test_the_default_reads_the_actions_and_the_episodes_and_records_its_choice(env, chosen):
    run = train(env, steps=700)
    assert dict(erl.load_run(run.path).config.learner).items() >= chosen.items()


@pytest.mark.parametrize(
    ("config", "actions"), [("default", "box"), ("default", "discrete"), ("default", "both"), ("ppo", "box")]
)
def test_a_constant_of_1000_in_every_reward_is_no_obstacle(config, actions):
    settings = {"evolution.pop_size": 0} | ({"learner.batch_steps": 200, "learner.lr": 3e-3} if config == "ppo" else {})
    run = train(Signs, config=config, env_kwargs={"actions": actions, "constant": 1000}, steps=3000, set=settings)
    assert run.summary["test_return"] - 10_000 > 8


class Balancer(torch.nn.Module):
    def forward(self, observations):
        return (observations @ torch.tensor([0.1, 0.5, 10, 2]) > 0).long()


@pytest.mark.parametrize("method", ["dqn", "sac"])
def test_a_learner_keeps_what_it_started_with(method):
    settings = {"learner.method": method, "exploration.warmup_steps": 1000, "evolution.trial_share": 0.2}
    settings |= {"learner.critic_hidden": [64, 64]} if method == "sac" else {}
    run = erl.train("CartPole-v1", init_from=Balancer(), steps=7000, pop_size=0, workers=0, set=settings)
    assert np.nanmin(run.metrics["learner_return"]) > 400
