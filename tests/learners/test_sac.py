"""SAC's parts against closed forms and PyTorch's own, and whole runs of it."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import distributions

import erl
from erl.learners import SAC as SACLearner
from erl.learners.sac.critics import Twins, initial_critic
from erl.learners.sac.reference import project
from erl.learners.sac.return_scale import LARGEST_RETURN, ReturnScale
from erl.nets.distributions import categorical_entropy, squashed_gaussian
from erl.replay import Replay, ReplayConfig
from tests.learners.test_engines import MIXED, build
from tests.support import assert_same_run, blueprint_of, learner_of, random_episode, table, train
from tests.toys.simple import Match
from tests.toys.teams import Lists, Shifts
from tests.training.test_scales import BLUEPRINT, paying

SAC = {"learner.method": "sac", "rollout.scales": "running"}
QUICK = SAC | {"learner.gamma": 0.5, "learner.actor_lr": 3e-3, "learner.critic_lr": 3e-3, "evolution.pop_size": 0}


def test_the_squashed_gaussians_density_is_pytorchs():
    mean, spread, noise = torch.randn(3, 50, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    drawn, entropy = squashed_gaussian(mean, spread / 3, noise)
    normal = distributions.Normal(mean, (drawn - mean) / noise)
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(entropy, -squashed.log_prob(drawn.tanh()))


def test_only_allowed_options_count_towards_a_choices_entropy():
    logits = torch.tensor([[0.3, 9.0, -1.0]])
    entropy = categorical_entropy(logits, torch.tensor([[True, False, True]]))
    torch.testing.assert_close(entropy, distributions.Categorical(logits=logits[:, ::2]).entropy())


def test_a_projection_splits_mass_between_neighbours_and_keeps_it_inside():
    atoms, probs = torch.tensor([-1.0, 0, 1]), torch.tensor([[0.0, 0.4, 0.6]] * 3)
    projected = project(probs, atoms, reward=torch.tensor([0.25, -0.5, 7]), discount=torch.tensor([0.5, 0, 1]))
    torch.testing.assert_close(projected, torch.tensor([[0, 0.45, 0.55], [0.5, 0.5, 0], [0, 0, 1]]))


def test_each_twin_is_pytorchs_batch_norm_in_each_shard():
    twins = Twins(torch.stack([initial_critic([5, 7, 3]) for _ in range(2)]), [5, 7, 3], (slice(3), slice(2)))
    x, (weight, _, _, last, bias) = torch.randn(20, 5), twins.parameters
    log_probs, _ = twins.in_training(x[:, :3], x[:, 3:], shards=2)
    for twin in range(2):
        shards = (x[shard::2] @ weight[twin].T for shard in range(2))
        normed = [torch.nn.functional.batch_norm(own, None, None, training=True, eps=1e-3).relu() for own in shards]
        logits = torch.stack(normed, dim=1).flatten(0, 1) @ last[twin].T + bias[twin].T
        torch.testing.assert_close(log_probs[twin], logits.log_softmax(dim=1))
    torch.testing.assert_close(
        twins.beside(x[:, :3].repeat(2, 1), x[:, 3:].repeat(2, 1), shards=2).log_softmax(2), log_probs
    )


def test_units_keep_their_length_and_entropies_reach_their_targets():
    learner, replay = build("numba", "sac", [MIXED], learner={"temperature_lr": 0.05, "actor_lr": 5e-3, "gamma": 0.5})
    excess = []
    for _ in range(30):
        learner.train(replay, 50, steps=0)
        excess.append(learner.engine._scratches[0].policy.excess[0].mean(axis=1))
    np.testing.assert_allclose(np.mean(excess[15:], axis=0), 0, atol=0.15)
    for layer in learner.nets.critics[0].hidden:
        np.testing.assert_allclose(layer.weight.detach().norm(dim=2), 1, atol=1e-5)


def test_the_averaged_actor_spans_a_twentieth_of_its_updates_up_to_a_limit():
    learner, replay = build("numba", "sac", learner={"averaging": 50, "actor_period": 1})
    actor = learner.nets.weights["actor"]
    for steps, rate in (0, 1), (400, 0.1), (20_000, 0.02):
        before = actor.target.clone()
        learner.train(replay, 1, steps)
        torch.testing.assert_close(actor.target, before.lerp(actor.params, rate))


def return_scale(*episodes, gamma=0.9):
    scale, replay = ReturnScale(gamma), Replay(BLUEPRINT.spec, ReplayConfig())
    for episode in episodes:
        replay.add([episode], [True])
        latest = scale.follow(replay)
    return latest


@pytest.mark.parametrize(("terminates", "value"), [(True, 1.9), (False, 10)])
def test_returns_go_on_past_a_time_limit_and_not_past_a_termination(terminates, value):
    assert value * return_scale(paying([1, 1], terminates)) == pytest.approx(LARGEST_RETURN)


@pytest.mark.parametrize(("reward", "is_own", "largest"), [(-3, True, 3), (-3, False, 1), (3, False, 3)])
def test_of_others_episodes_only_the_gains_move_the_return_scale(reward, is_own, largest):
    scale, replay = ReturnScale(gamma=0), Replay(BLUEPRINT.spec, ReplayConfig())
    for episode, own in (paying([-1] * 9), False), (paying([reward] * 9), is_own):  # the first is the warm-up's
        replay.add([episode], [own])
        latest = scale.follow(replay)
    assert latest == pytest.approx(LARGEST_RETURN / largest)


def test_one_reward_among_zeros_sets_the_return_scale():
    assert return_scale(paying([0] * 100)) == 1
    assert return_scale(paying([0] * 100), paying([0, 0, 1e6])) == LARGEST_RETURN / 1e6


def test_a_rare_prize_among_small_costs_is_believed_once_it_recurs():
    costs = paying([-0.1] * 1000)
    assert return_scale(costs, paying([100])) == return_scale(costs)
    assert return_scale(costs, *[paying([100])] * 10) == LARGEST_RETURN / 100


CASES = {
    "masks": ("erl/Masked-v0", {}),
    "a team": (Shifts, {}),
    "images": ("erl/Catch-v0", {"actor.image_features": 4}),
    "sub-policies": ("erl/Regimes-v0", {"actor.sub_policies": 2}),
    "sides with memory": (
        lambda: Lists(zero_sum=True),
        {"sides": ["agent_0", "agent_1"], "actor.memory": "gru", "actor.sequence_length": 2, "actor.memory_size": 4},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_run_with_a_population_and_priorities_resumes_exactly(case):
    env, settings = CASES[case]
    busy = {"evolution.step_share": 0.6, "evolution.island": False, "learner.updates_per_step": 0.03}
    options = {"per": True, "set": SAC | busy | settings}
    whole = train(env, steps=800, **options)
    train(env, steps=550, out="pieces", **options)
    assert_same_run(whole.path, train(env, steps=800, out="pieces", resume=True, **options).path)
    assert any(row["injected"] for row in table(whole.path, "generations"))


@pytest.mark.parametrize(("env", "least"), [("erl/Masked-v0", 8), ("erl/Mixed-v0", 8), (Shifts, 10)])
def test_choices_and_teams_are_learned(env, least):
    assert train(env, steps=4000, set=QUICK | {"test.episodes": 20}).summary["test_return"] > least


class Wild(gymnasium.Env):
    """Answer with the number shown. The best return is 0, and ignoring it gets about -10."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

    def __init__(self, sight=None, pay=None, spread=None):
        """Each is a function from the count of steps to a factor on its part."""
        self.sight, self.pay, self.spread = (own or (lambda calls: 1) for own in (sight, pay, spread))
        self.calls = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.x = self.np_random.uniform(-1, 1) * self.spread(self.calls)
        return np.float32([self.x * self.sight(self.calls), 0])

    def step(self, action):
        self.t, self.calls = self.t + 1, self.calls + 1
        reward = -abs(float(action[0]) - self.x) * self.pay(self.calls)
        return self.observe(), reward, self.t >= 20, False, {}


WILD = {
    "a wild observation in the warm-up": {"sight": lambda calls: 1e9 if calls == 110 else 1},
    "a wild observation long after it": {"sight": lambda calls: 1e9 if calls == 2010 else 1},
    "a wild reward in the warm-up": {"pay": lambda calls: 1e9 if calls == 110 else 1},
    "a wild reward long after it": {"pay": lambda calls: 1e9 if calls == 2010 else 1},
    "rewards that grow a millionfold": {"pay": lambda calls: 1e-6 if calls <= 400 else 1},
    "a feature that wakes late": {"spread": lambda calls: 1e-4 if calls <= 400 else 1},
}


@pytest.mark.parametrize("case", WILD)
def test_learning_survives(case):
    run = train(lambda: Wild(**WILD[case]), steps=5000, set=QUICK | {"test.every": 0})
    assert np.mean(erl.evaluate(run.policy, Wild)) > -1.7


@pytest.mark.parametrize("preset", ["sac", "td3", "ddpg"])
def test_a_learners_preset_runs_compiled_and_without_a_population(preset):
    settings = {"exploration.warmup_steps": 100, "rollout.round_steps": 20, "test.episodes": 1}
    run = erl.train(Match, config=preset, steps=160, workers=0, set=settings)
    last = table(run.path)[-1]
    assert run.summary["engine"] == "numba" and int(last["updates"]) > 0 and last["population_steps"] == "0"


def drawn_rows(**replay):
    """Of 200 default batches, from a ring that has wrapped: how many rows before the newest each lies."""
    learner, rng = learner_of(blueprint_of(), method=SACLearner, recent_steps=100), np.random.default_rng(0)
    memory = Replay(learner.spec, ReplayConfig(capacity=3000, **replay))
    memory.add([random_episode(learner.spec, 99, rng) for _ in range(40)], [True] * 40)
    uniform = torch.from_numpy(learner.draw(memory, 200, rng).uniform)
    rows = torch.stack([memory.draw(own, memory.own_rows(128), 1.0)[0] for own in uniform])
    return (memory.next_id - 1 - rows.numpy()) % memory.size


def test_half_of_each_shard_comes_from_the_latest_steps():
    behind = drawn_rows()
    is_recent = (behind <= 102).all(axis=0)
    assert is_recent[0::2].sum() == is_recent[1::2].sum() == 32
    assert len(np.unique(behind[:, is_recent])) == 100
    assert behind[:, ~is_recent].mean() == pytest.approx(1500, rel=0.03)


def test_priorities_choose_the_whole_batch():
    assert drawn_rows(prioritized=True).mean() == pytest.approx(1500, rel=0.03)
