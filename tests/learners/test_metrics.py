"""What each learner logs."""

import numpy as np
import pytest
import torch

from erl.learners.experience import Experience
from tests.learners.test_engines import build
from tests.learners.test_policy_gradient import PLAIN, taught
from tests.support import train


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        ("sac", "actor_loss critic_loss q_value entropy temperature gamma"),
        ("td3", "actor_loss critic_loss q_value"),
        ("dqn", "critic_loss q_value"),
        ("ppo", "actor_loss critic_loss entropy approx_kl clip_fraction explained_variance"),
        ("impala", "actor_loss critic_loss entropy explained_variance"),
    ],
)
def test_a_run_has_its_learners_columns(method, columns):
    settings = {"learner.batch_steps": 128} if method == "ppo" else {}
    metrics = train("CartPole-v1", config=method, steps=800, pop_size=0, set=settings).metrics
    assert np.isfinite([metrics[name][-1] for name in columns.split()]).all()


def test_sacs_entropy_and_temperature_start_as_their_closed_forms_say():
    learner, replay = build("torch", "sac", actor={"output_scale": 0}, learner={"batch_size": 4000})
    metrics = learner.measure(Experience(replay, learner.network, 0.99, 0))
    before_tanh = np.exp(-1.5) * np.random.default_rng(0).normal(size=100_000)
    entropy = 0.5 * np.log(2 * np.pi * np.e) - 1.5 + np.log(1 - np.tanh(before_tanh) ** 2).mean()
    assert (metrics["entropy"], metrics["temperature"]) == pytest.approx((2 * entropy, 0.01), abs=0.05, rel=0)
    assert metrics["temperature"] == pytest.approx(0.01)


@pytest.mark.parametrize("method", ["sac", "td3"])
def test_measuring_changes_nothing(method):
    learner, replay = build("numba", method, replay={"prioritized": True})
    before, priorities = learner.state_dict(), replay.priorities.tree.clone()
    learner.measure(Experience(replay, learner.network, 0.99, 0))
    np.testing.assert_equal(learner.state_dict(), before)
    assert torch.equal(replay.priorities.tree, priorities)


def test_ppo_reports_how_far_its_policy_moved():
    metrics = taught("ppo", "numba", [PLAIN])[2]
    assert 0 < metrics["approx_kl"] < 0.5 and 0 < metrics["clip_fraction"] < 1 and metrics["explained_variance"] < 0.5
