"""DQN and the policy gradients in whole runs: their values, their stretches, and their populations."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformAction

import erl
from erl.learners.methods import METHODS
from erl.testing import check_learner
from tests.learners.test_probes import Once
from tests.support import assert_same_run, stop_at, stored_rows, table, toy
from tests.toys.simple import Constant, Delayed, Match

QUICK = {
    "dqn": {"lr": 5e-3, "tau": 0.2},
    "ppo": {"lr": 3e-3, "batch_steps": 128, "epochs": 4},
    "a2c": {"lr": 1e-2, "batch_steps": 16},
    "impala": {"lr": 1e-2, "batch_steps": 16, "lag": 2},
}
every_method = pytest.mark.parametrize("method", QUICK)


def options(method, env, steps=1500, set=None, **more):
    settings = {f"learner.{key}": value for key, value in QUICK[method].items()}
    settings |= {"exploration.warmup_steps": 100, "rollout.round_steps": 100, "actor.hidden": [16], "test.episodes": 3}
    return {"env": env, "config": method, "steps": steps, "workers": 0, "set": settings | (set or {})} | more


def with_a_choice(factory):
    return lambda: TransformAction(factory(), lambda _: np.zeros(1, "f"), Discrete(2))


def learned_values(method, factory, observations, choice=0):
    settings = {"learner.gamma": 0.5, "learner.centre_rewards": False}
    trainer = erl.Trainer(**options(method, factory, steps=2500, set=settings))
    trainer.run()
    learner, (shift, scale) = trainer.learner, trainer._run.training.network.normaliser
    states = torch.tensor((np.array(observations, "f")[:, None] - shift) * scale)
    if trainer.critic is None:
        return (learner.nets.value(states)[:, 0] / learner.reward_scale).tolist()
    return trainer.critic(states, torch.eye(2)[[choice] * len(states)]).tolist()


@every_method
@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 2)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(method, terminates, value):
    assert learned_values(method, with_a_choice(lambda: Constant(terminates)), [0]) == pytest.approx([value], abs=0.2)


@every_method
def test_a_late_reward_is_discounted(method):
    assert learned_values(method, with_a_choice(Delayed), [0, 1, 2]) == pytest.approx([0.25, 0.5, 1], abs=0.1)


def test_dqns_target_never_uses_a_forbidden_action():
    assert learned_values("dqn", Once, [0], choice=1) == pytest.approx([1], abs=0.1)


@every_method
def test_it_keeps_the_learners_contract(method):
    check_learner(METHODS[method], discrete=method == "dqn", **QUICK[method])


@every_method
@pytest.mark.parametrize("pop_size", [0, 4])
def test_a_stopped_run_equals_an_unbroken_one(method, pop_size):
    run = options(method, "CartPole-v1", pop_size=pop_size, set={"evolution.episodes": 1})
    whole = erl.train(**run)
    for stop in 50, 500, 900, 10**6:
        pieces = erl.train(**run, out="pieces", resume=True, callback=stop_at(stop))
    assert_same_run(whole.path, pieces.path)
    assert whole.summary["updates"] > 0 and (whole.summary["generation"] > 0) == (pop_size > 0)


def test_workers_change_nothing_in_stretches():
    runs = [erl.train(**options("a2c", "Pendulum-v1", steps=900, workers=workers)).path for workers in (0, 2)]
    assert_same_run(*runs)


class Clock(gymnasium.Env):
    """Shows and pays the number of its step, for 50 steps."""

    observation_space, action_space = Box(0, 50, (1,)), Box(-1, 1, (1,))
    steps = 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.t, Clock.steps = self.t + 1, Clock.steps + 1
        return np.float32([self.t]), float(self.t), self.t == 50, False, {}


def test_stretches_have_one_length_go_on_with_their_episode_and_play_no_step_twice():
    Clock.steps, batches = 0, []
    trainer = erl.Trainer(**options("a2c", Clock, steps=1000, set={"test.episodes": 0}))
    read = trainer.learner.read
    trainer.learner.read = lambda ids, replay: batches.append(replay.columns["reward"][ids, 0]) or read(ids, replay)
    evaluated = trainer.run().summary["final_evaluation_steps"]
    assert {len(batch) for batch in batches} == {16} and Clock.steps == 1000 + evaluated
    assert torch.cat(batches).tolist() == [t % 50 + 1 for t in range(16 * len(batches))]
    assert {row["exploration_return"] for row in table(trainer.path)} == {"", "1275.0"}


def test_an_env_that_cannot_be_paused_gives_whole_episodes():
    trainer = erl.Trainer(**options("a2c", Clock(), steps=500))
    trainer.run()
    assert trainer.learner.bursts > 2 and stored_rows(trainer)["age"].tolist() == [*range(51)] * 10


@pytest.mark.parametrize(("method", "learns_from_members"), [("impala", True), ("ppo", False)])
def test_only_impala_learns_from_its_populations_episodes(method, learns_from_members):
    trainer = erl.Trainer(**options(method, Match, pop_size=4, set={"evolution.step_share": 0.5}))
    read, own = trainer.learner.read, []
    trainer.learner.read = lambda ids, replay: own.extend(replay.columns["own"][ids].tolist()) or read(ids, replay)
    trainer.run()
    assert (False in own) == learns_from_members and True in own


def test_ppo_starts_again_from_a_champion_that_clearly_beats_it():
    frozen = {"learner.lr": 0, "evolution.step_share": 0.7, "evolution.episodes": 2}
    trainer = erl.Trainer(**options("ppo", Match, steps=6000, pop_size=6, set=frozen))
    first = trainer.learner.network.genome.clone()
    trainer.run()
    returns = [float(row["learner_return"]) for row in table(trainer.path) if row["learner_return"]]
    assert not torch.equal(trainer.learner.network.genome, first) and np.mean(returns[-3:]) > np.mean(returns[:3])


@pytest.mark.parametrize(
    ("method", "env", "settings"),
    [
        ("dqn", "erl/Catch-v0", {"learner.updates_per_step": 0.05}),
        ("dqn", "erl/Masked-v0", {"replay.prioritized": True, "evolution.pop_size": 3}),
        ("ppo", "erl/Catch-v0", {}),
        ("ppo", "erl/Masked-v0", {}),
        ("ppo", "erl/Cue-v0", {"actor.memory": "gru"}),
        ("ppo", toy("teams.Lists"), {}),
        ("impala", "erl/Mixed-v0", {"actor.history": 2}),
    ],
)
def test_other_spaces_train_and_save_a_policy(method, env, settings):
    run = erl.train(**options(method, env, steps=600, set=settings))
    assert run.summary["updates"] > 0 and np.isfinite(run.summary["test_return"]) and erl.load_policy(run.path)
