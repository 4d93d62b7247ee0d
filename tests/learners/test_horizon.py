"""The reward rate, and the discount that grows: after a stall, or in the first steps where episodes end early."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import erl
from erl.learners import SAC
from erl.learners.experience import Experience
from erl.learners.learner import RewardScale
from erl.learners.sac import horizon
from erl.learners.sac.horizon import Horizon, grown_gamma
from erl.replay import Replay, ReplayConfig
from tests.support import assert_same_run, blueprint_of, learner_of, random_episode, small, train


def gammas(mean_rewards, others=0.0, deviation=0.1):
    """After each of the learner's episodes of 1,000 steps. Someone else plays one in between."""
    wobble = deviation * (-1.0) ** np.arange(1000)[:, None]
    spec, rule, found = blueprint_of().spec, Horizon(), []
    replay, episode = Replay(spec, ReplayConfig()), random_episode(spec, 1000, np.random.default_rng(0), False)
    for count, mean in enumerate(mean_rewards, 1):
        rewards = (own + wobble for own in (mean, others * count))
        replay.add([replace(episode, reward=own) for own in rewards], [True, False])
        rule.follow(replay, 1000 * count)
        found.append(rule.gamma(0.99, 0.999, 1000 * count))
    return np.array(found)


@pytest.mark.parametrize("means", [np.sqrt(np.arange(150)), 10 - 10 / np.arange(1, 150)])
def test_a_learner_that_keeps_improving_keeps_its_discount(means):
    assert set(gammas(means)) == {0.99}


@pytest.mark.parametrize("offset", [0, -1000])
def test_after_a_stall_the_horizon_grows_geometrically_whatever_others_earn(offset):
    horizons = 1 / (1 - gammas(offset + np.arange(120).clip(max=20), others=1))
    growing = horizons[(horizons > 100.001) & (horizons < 999.9)]
    assert horizons[:40] == pytest.approx(100) and horizons[-10:] == pytest.approx(1000)
    assert growing[1:] / growing[:-1] == pytest.approx(growing[0] / 100)


def test_a_gain_that_is_lost_in_the_rewards_own_spread_is_a_stall():
    creeping = 0.0001 * np.arange(80)
    assert gammas(creeping, deviation=0.5)[-1] == pytest.approx(0.999)
    assert set(gammas(creeping, deviation=1e-4)) == {0.99}


class Steady(gymnasium.Env):
    """Pays by the action and by nothing else. With `falls_after`, its later episodes terminate."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, length=250, falls_after=np.inf):
        self.length, self.falls_after, self.calls = length, falls_after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.t, self.calls = self.t + 1, self.calls + 1
        falls = self.calls > self.falls_after and self.t == 100
        return self.np_random.uniform(-1, 1, 1).astype("f"), float(action[0]), falls, self.t == self.length, {}


@pytest.mark.parametrize(
    ("env", "settings", "long_gamma"),
    [
        ({"length": 1000}, {}, 0.999),
        ({"length": 500}, {}, 0.996),
        ({"length": 200}, {}, 0),
        ({"length": 1000}, {"learner.gamma": 0.9}, 0),
        ({"length": 1000, "falls_after": 1000}, {}, 0),
    ],
)
def test_only_long_episodes_that_never_terminate_get_a_longer_horizon(env, settings, long_gamma):
    with erl.Trainer(
        **small(lambda: Steady(**env), steps=9000, set=settings | {"exploration.warmup_steps": 1500})
    ) as run:
        while run.steps < 1500:
            run.round()
        assert run.config.learner.long_gamma == long_gamma


def test_a_scheduled_horizon_doubles_in_eight_times_the_steps_until_it_is_gammas():
    horizons = [1 / (1 - grown_gamma(0.99, progress)) for progress in (0, 1 / 8, 1, 8, 1e9)]
    assert horizons == pytest.approx([40, 50, 100, 100, 100])
    assert (grown_gamma(0.0, 0), grown_gamma(1.0, 0)) == (0, 1)


@pytest.mark.parametrize(
    ("env", "options", "horizon_steps"),
    [
        ({"length": 1000, "falls_after": 1000}, {}, 80_000),
        ({"length": 1000}, {}, 0),
        ({"length": 200, "falls_after": 1000}, {}, 0),
        ({"length": 1000, "falls_after": 1000}, {"learner": {"gamma": 0.99}}, 0),
        ({"length": 1000, "falls_after": 1000}, {"init_from": torch.nn.Tanh()}, 0),
    ],
)
def test_a_fresh_learners_horizon_starts_short_where_long_episodes_end_early(env, options, horizon_steps):
    settings = {"exploration.warmup_steps": 1500}
    with erl.Trainer(**small(lambda: Steady(**env), steps=9000, set=settings, **options)) as run:
        while run.steps < 1500:
            run.round()
        assert run.config.learner.horizon_steps == horizon_steps
        assert run.learner.gamma == pytest.approx(0.975 if horizon_steps else run.config.learner.gamma)


@pytest.mark.parametrize(
    ("env", "critics", "n_step", "entropy_falls_from"),
    [
        (lambda: Steady(1000), 1, (1, 3), 300_000),
        (lambda: Steady(1000, falls_after=1000), 2, (1, 3), 300_000),
        ("InvertedPendulum-v5", 2, (1, 1, 3, 8), 50_000),
    ],
    ids=["none", "some", "all"],
)
def test_sac_suits_itself_to_how_many_episodes_end_early(env, critics, n_step, entropy_falls_from):
    settings = {"exploration.warmup_steps": 1500, "learner.updates_per_step": 0.5}
    with erl.Trainer(**small(env, steps=9000, set=settings)) as run:
        while run.steps < 1500:
            run.round()
        learner = run.config.learner
    assert (learner.critics, learner.n_step, learner.entropy.after) == (critics, n_step, entropy_falls_from)


@pytest.fixture
def _impatient(monkeypatch):
    for name, value in ("_WINDOW", 200), ("_LEAST_STALL", 200), ("_GROWTH_STEPS", 2000), ("_MARGIN", 100):
        monkeypatch.setattr(horizon, name, value)


QUICK = {
    "learner.updates_per_step": 0.2,
    "learner.shard_size": 16,
    "learner.recent_steps": 300,
    "evolution.pop_size": 0,
}


@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("options", [{}, {"num_envs": 2}])
def test_a_run_resumes_exactly_while_its_horizon_grows(options):
    whole = train(Steady, steps=4500, set=QUICK, out="whole", **options)
    assert np.nanmax(whole.metrics["gamma"]) > whole.config.learner.gamma
    for steps in 2600, 4500:
        train(Steady, steps=steps, set=QUICK, out="parts", resume=True, **options)
    if not options:  # many slots start their episodes again
        assert_same_run("whole", "parts")
    assert erl.load_run("parts").metrics["gamma"][-2] == pytest.approx(whole.metrics["gamma"][-2], abs=1e-3)


def test_values_follow_a_scheduled_horizon_beyond_their_first_support():
    blueprint = blueprint_of()
    settings = {"critics": 1, "critic_hidden": (16,), "batch_size": 32, "tau": 0.2, "temperature": 1e-6}
    learner = learner_of(blueprint, method=SAC, gamma=0.95, horizon_steps=8000, temperature_lr=0, **settings)
    replay, rng = Replay(blueprint.spec, ReplayConfig()), np.random.default_rng(0)
    experience = Experience(replay, learner.network, 0.95, 0)
    for experience.steps, horizon_then in (125, 8), (8000, 20):
        replay.add([replace(random_episode(blueprint.spec, 200, rng, False), reward=np.ones((200, 1)))], [True])
        for _ in range(40):
            learner.update(experience, 50)
        assert learner.measure(experience)["q_value"] == pytest.approx(horizon_then, rel=0.1)


def test_a_run_resumes_exactly_on_a_scheduled_horizon():
    options = {"set": QUICK | {"learner.horizon_steps": 1500}}
    whole = train(lambda: Steady(falls_after=300), steps=3000, out="whole", **options)
    assert (
        np.nanmin(whole.metrics["gamma"])
        < np.nanmax(whole.metrics["gamma"])
        == pytest.approx(whole.config.learner.gamma)
    )
    for steps in 1700, 3000:
        train(lambda: Steady(falls_after=300), steps=steps, out="parts", resume=True, trust=True, **options)
    assert_same_run("whole", "parts")


@pytest.mark.usefixtures("_impatient")
def test_a_first_termination_takes_the_horizon_back():
    with erl.Trainer(**small(lambda: Steady(falls_after=4000), steps=9000, set=QUICK)) as trainer:
        seen = []
        while trainer.steps < 5000:
            trainer.round()
            seen.append(trainer.learner.gamma)
        assert max(seen) > seen[-1] == trainer.config.learner.gamma


@pytest.mark.parametrize("gamma", [0.9, 0.999])
def test_each_agents_rate_keeps_its_values_near_zero_and_their_sum_is_the_true_value(gamma):
    agent = Box(-1, 1, (1,)), Box(-1, 1, (1,))
    blueprint, paid = blueprint_of(agent, agent), np.array([2.0, -1.0])
    settings = {"critics": 1, "critic_hidden": (16,), "batch_size": 32, "tau": 0.2, "temperature": 1e-6, "atoms": 101}
    learner = learner_of(blueprint, method=SAC, gamma=0.9, long_gamma=gamma, temperature_lr=0, **settings)
    learner.rescale(learner.network.normaliser, RewardScale(is_continuing=True))
    learner.horizon._stalled_at = -(10**6)
    replay, episode = (
        Replay(blueprint.spec, ReplayConfig()),
        random_episode(blueprint.spec, 200, np.random.default_rng(0), False),
    )
    replay.add([replace(episode, reward=np.tile(paid, (200, 1)))], [True])
    experience = Experience(replay, learner.network, gamma, 0)
    for _ in range(80):
        learner.update(experience, 50)
    batch = experience.sample(100)
    for i in range(2):
        with torch.no_grad():
            value = learner.q_value(i, batch.states, batch.actions).mean()
        assert abs(value) < 4.2
        assert learner.in_env_units(float(value), agents=[i]) == pytest.approx(paid[i] / (1 - gamma), rel=0.05)


def test_the_command_that_began_a_run_keeps_what_its_warm_up_chose():
    options = {"config": "default", "out": "run", "resume": True, "set": QUICK}
    first = train(lambda: Steady(falls_after=900), steps=1500, **options).config.learner
    later = train(lambda: Steady(falls_after=900), steps=1700, trust=True, **options).config.learner
    assert first.long_gamma > first.gamma and later.model_dump() == first.model_dump()
