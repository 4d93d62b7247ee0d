import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger

from erl.collect.config import ExplorationConfig
from erl.collect.noise import Noise, NoiseTables
from erl.learners.experience import Experience
from erl.learners.learner import Sampled
from erl.learners.methods import METHODS
from erl.learners.ppo.impala import vtrace
from erl.learners.ppo.reference import Trajectory, clipped_surrogate, gae, standardised
from erl.nets.distributions import log_prob_and_entropy
from erl.nets.heads import to_action
from erl.nets.team import TeamNetwork
from erl.play import Job, Sampling
from erl.replay import Replay, ReplayConfig
from tests.learners.test_engines import MIXED, PLAIN
from tests.support import blueprint_of, learner_of, random_episode


def random_trajectory(seed, steps=12, gamma=0.9):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, steps, 1)).astype("f")
    goes_on = (rng.random((steps, 1)) < 0.8) & (np.arange(steps) < steps - 1)[:, None]
    terminated = ~goes_on & (rng.random((steps, 1)) < 0.5)
    next_value = np.where(goes_on, np.roll(value, -1), next_value)
    return Trajectory(reward, value, next_value, np.float32(gamma) * ~terminated, goes_on.astype("f"))


@given(st.integers(0, 999), st.floats(0, 1))
def test_advantages_equal_stable_baselines3s(seed, lam):
    steps = random_trajectory(seed)
    buffer = RolloutBuffer(12, Box(-1, 1), Box(-1, 1), "cpu", gae_lambda=lam, gamma=0.9)
    buffer.rewards[:] = steps.reward + (1 - steps.goes_on) * steps.discount * steps.next_value  # as it bootstraps
    buffer.values[:] = steps.value
    buffer.episode_starts[1:] = 1 - steps.goes_on[:-1]
    buffer.compute_returns_and_advantage(torch.zeros(1), np.ones(1))
    np.testing.assert_allclose(gae(steps, lam), [buffer.advantages, buffer.returns], atol=1e-4)


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0.5, 2), st.floats(0.5, 2))
def test_vtrace_equals_its_definition_as_a_sum(seed, lam, most_rho, most_c):
    steps, ratio = random_trajectory(seed), np.random.default_rng(seed).lognormal(size=(12, 1)).astype("f")
    rho, c = np.minimum(ratio, most_rho), lam * np.minimum(ratio, most_c)
    delta = rho * (steps.reward + steps.discount * steps.next_value - steps.value)
    expected = steps.value.copy()
    for s in range(12):
        end = s + int(steps.goes_on[s:].argmin())
        expected[s] += sum(0.9 ** (t - s) * c[s:t].prod() * delta[t] for t in range(s, end + 1))
    later = np.where(steps.goes_on, np.roll(expected, -1), steps.next_value)
    advantage = rho * (steps.reward + steps.discount * later - steps.value)
    np.testing.assert_allclose(vtrace(steps, ratio, lam, most_rho, most_c), [advantage, expected], atol=1e-3)


def test_on_its_own_steps_vtrace_is_the_n_step_return():
    steps = random_trajectory(0)._replace(discount=np.full((12, 1), 0.9, "f"), goes_on=np.ones((12, 1), "f"))
    steps.goes_on[-1], steps.next_value[:-1] = 0, steps.value[1:]
    expected = 0.9 ** np.arange(12) @ steps.reward + 0.9**12 * steps.next_value[-1]
    np.testing.assert_allclose(vtrace(steps, np.ones((12, 1), "f"), 1, 1, 1)[1][0], expected, atol=1e-5)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("method", [PPO, A2C])
def test_the_losses_and_their_gradients_equal_stable_baselines3s(method, env):
    """Its policy is made to act through tanh and well inside the bounds, where ours is the same."""
    own = {"n_epochs": 1, "batch_size": 64, "clip_range": 0.1} if method is PPO else {"normalize_advantage": False}
    options = {"n_steps": 64, "learning_rate": 0.0, "ent_coef": 0.1, "max_grad_norm": 1e9, "seed": 0, "device": "cpu"}
    model = method("MlpPolicy", gymnasium.make(env), policy_kwargs={"log_std_init": -2}, **options | own)
    policy, is_discrete = model.policy, env == "CartPole-v1"
    last = policy.action_net
    policy.action_net = last if is_discrete else torch.nn.Sequential(last, torch.nn.Tanh())
    model.learn(64)
    if method is PPO:
        last.weight.data += 0.03 * torch.randn_like(last.weight)  # so that some ratios are clipped
    model.set_logger(log := Logger(None, []))
    model.train()
    their_gradient = last.weight.grad.clone()

    batch = next(model.rollout_buffer.get())
    agent = blueprint_of((Box(-1, 1), Discrete(2) if is_discrete else Box(-1, 1))).spec.agents[0]
    action = torch.eye(2)[batch.actions.long()[:, 0]] if is_discrete else batch.actions
    raw = last(policy.mlp_extractor.forward_actor(batch.observations))
    log_std, everyone = getattr(policy, "log_std", torch.zeros(0)), torch.ones(64)
    log_prob, entropy = log_prob_and_entropy(raw, log_std, action, torch.ones_like(action).bool(), agent)
    advantage = standardised(batch.advantages, everyone) if method is PPO else batch.advantages
    surrogate = clipped_surrogate(log_prob - batch.old_log_prob, advantage, 0.1).mean()
    (gradient,) = torch.autograd.grad(surrogate - 0.1 * entropy.mean(), last.weight)
    torch.testing.assert_close(gradient, their_gradient, atol=1e-4, rtol=1e-3)
    assert -entropy.mean().item() == pytest.approx(log.name_to_value["train/entropy_loss"], abs=1e-5)
    if method is PPO:
        assert surrogate.item() == pytest.approx(log.name_to_value["train/policy_gradient_loss"], abs=1e-5)
        assert 0 < log.name_to_value["train/clip_fraction"] < 1


def test_actions_are_drawn_with_the_probabilities_that_the_loss_gives_them():
    blueprint = blueprint_of((Box(-1, 1), gymnasium.spaces.Tuple([Box(-1, 1), Discrete(3)])))
    job = Job(TeamNetwork(blueprint, 0).players(), seed=0, sampling=Sampling(np.float32([0.7, 1, 1, 1])))
    noise, agent = Noise(NoiseTables(blueprint, ExplorationConfig()), [job]), blueprint.spec.agents[0]
    draws = torch.from_numpy(np.concatenate([noise.block() for _ in range(200)]))
    raw = torch.tensor([0.8, 0.5, 2, -0.5]).expand(len(draws), 4)
    mask = torch.tensor([True, True, False, True]).expand(len(draws), 4)
    actions = to_action(raw, agent, mask, draws)
    log_prob, _ = log_prob_and_entropy(raw, torch.tensor([0.7]).log(), actions, mask, agent)

    at_bound = (actions[:, 0] == 1) & (actions[:, 3] == 1)
    assert at_bound.float().mean() == pytest.approx(float(log_prob[at_bound][0].exp()), rel=0.05)
    inside = (actions[:, 0].abs() < 1) & (actions[:, 1] == 1)
    density = stats.norm(np.tanh(0.8), 0.7).pdf(actions[inside, 0]) / (1 + np.exp(-1))
    np.testing.assert_allclose(log_prob[inside].exp(), density, rtol=1e-4)


def taught(method, engine, agents, **actor):
    blueprint, rng = blueprint_of(*agents, **actor), np.random.default_rng(0)
    options = {"engine": engine, "batch_steps": 100, "entropy_bonus": 0.05, "lr": 2e-3, "value_hidden": (20,)}
    options |= {"epochs": 4, "batch_size": 32, "clip": 0.05} if method == "ppo" else {}
    learner = learner_of(blueprint, seed=1, method=METHODS[method], **options)
    start, memory = learner.state_dict()["weights"], Replay(blueprint.spec, ReplayConfig(capacity=300))
    replay = Experience(memory, learner.network, 0.9, 0)
    for _ in range(4):
        episodes = [random_episode(blueprint.spec, 15, rng, k % 3 > 0, len(agents) > 1) for k in range(7)]
        for episode in episodes:
            episode.action[:, 0] = (1.5 * episode.action[:, 0]).clip(-1, 1)
        job = Job(learner.explorers(), 0, sampling=learner.sampling(0))
        metrics = learner.observe([Sampled(job, ids) for ids in memory.add(episodes, [True] * 7)], replay)[1]
        if count := learner.due(0):
            metrics = learner.update(replay, count)
    return start, learner.state_dict()["weights"], metrics


@pytest.mark.parametrize("method", ["ppo", "a2c", "impala"])
@pytest.mark.parametrize("case", [(PLAIN, {"activation": "tanh", "layer_norm": False}), (MIXED, {"history": 2})])
def test_the_engines_agree(method, case):
    agent, actor = case
    (start, expected, metrics), (_, got, compiled) = (taught(method, e, [agent], **actor) for e in ("torch", "numba"))
    for name in "actor", "value", "log_std":
        gap, change = (np.linalg.norm(expected[name]["params"] - other[name]["params"]) for other in (got, start))
        assert gap <= 0.02 * change and change > 0, name
    assert compiled == pytest.approx(metrics, rel=1e-2, abs=1e-4)


def test_a_team_with_absences_and_a_memory_trains_all_its_parts():
    start, after, _ = taught("ppo", "auto", [PLAIN, MIXED], memory="gru", sequence_length=2)
    for name, weights in after.items():
        assert np.isfinite(weights["params"]).all() and (weights["params"] != start[name]["params"]).mean() > 0.5
