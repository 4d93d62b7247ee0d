import copy
import pickle

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import erl
from tests.support import train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("Pendulum-v1", steps=3000, out=tmp_path_factory.mktemp("run"), set={"actor.history": 2})


def test_a_loaded_policy_plays_as_evaluate_says(run):
    policy, env, total = erl.load_policy(run.path / "policy.safetensors"), gymnasium.make("Pendulum-v1"), 0
    observation, _ = env.reset(seed=7)
    for _ in range(200):
        assert env.action_space.contains(action := policy.act(observation))
        observation, reward, *_ = env.step(action)
        total += reward
    assert erl.evaluate(run.policy, "Pendulum-v1", episodes=2, seed=6)[1] == pytest.approx(total, rel=1e-3)


def test_observation_statistics_travel_with_the_policy(run):
    network = erl.load_policy(run.path).network
    assert network.scale[2] < 0.6 < 1 < network.scale[1]  # a pendulum's speed varies more than its sine


def test_predict_on_a_batch_equals_act_on_each(run):
    observations, policy, state = np.random.default_rng(0).normal(size=(3, 4, 3)).astype("f"), run.policy, None
    for t, batch in enumerate(observations):
        actions, state = policy.predict(batch, state, np.array([t == 0, t == 0, t == 0, True]))
    for b, start in enumerate([0, 0, 0, 2]):
        policy.reset()
        np.testing.assert_allclose(actions[b], [policy.act(o) for o in observations[start:, b]][-1], atol=1e-5)
    assert policy.predict(observations[0, 0])[0].shape == (1,)


def test_stable_baselines_can_evaluate_a_policy(run):
    mean, _ = evaluate_policy(run.policy, Monitor(gymnasium.make("Pendulum-v1")), n_eval_episodes=2)
    assert -2000 < mean < 0


def test_a_wrong_env_or_observation_is_named(run):
    with pytest.raises(erl.ErlError, match="doesn't fit MountainCarContinuous"):
        erl.evaluate(run.policy, "MountainCarContinuous-v0")
    with pytest.raises(erl.ErlError, match=r"shape \[4\]"):
        run.policy.act(np.zeros(4))


def test_evaluate_defaults_to_the_env_as_it_was_trained_in():
    policy = train("Pendulum-v1", steps=200, env_kwargs={"g": 2.0}).policy
    assert erl.evaluate(policy) == erl.evaluate(policy, "Pendulum-v1")
    assert erl.evaluate(policy) != erl.evaluate(policy, "Pendulum-v1", env_kwargs={"g": 10.0})


def test_act_follows_the_module_that_shares_its_weights(run):
    policy, observation = erl.load_policy(run.path), np.float32([0.6, -0.8, 1])
    before = policy.act(observation)
    policy.module.load_state_dict({name: 0.5 * tensor for name, tensor in policy.module.state_dict().items()})
    expected = policy.module.step(observation[None])[0][0].detach()
    assert policy.act(observation) != pytest.approx(before)
    policy.reset()
    np.testing.assert_allclose(policy.act(observation), expected, atol=1e-5)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda policy: pickle.loads(pickle.dumps(policy))])
def test_a_copy_of_a_policy_goes_on_with_its_episode(run, copied):
    policy, (first, second) = erl.load_policy(run.path), np.float32([[1, 0, 3], [0, 1, -3]])
    policy.act(first)
    twin = copied(policy)
    np.testing.assert_array_equal(twin.act(second), policy.act(second))
