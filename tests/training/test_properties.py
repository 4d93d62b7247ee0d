"""What the default promises, whatever the task. Only its networks are smaller here."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from erl.envs.tasks import DelayedReward
from tests.support import default, stored_rows, table
from tests.toys.simple import Gamble, Match


def weights_by_own_steps(env, **options):
    weights = {}
    with default(env, set={"learner.updates_per_step": 0.1}, **options) as trainer:
        while not trainer.done:
            trainer.round()
            if trainer._run.training.learning.updates:
                key = trainer._run.training.learning.steps, trainer._run.training.learning.updates
                weights.setdefault(key, trainer._run.training.network.genome.detach().clone())
        return weights, trainer.metrics


def test_while_evolution_finds_nothing_better_the_learner_is_bit_for_bit_the_learner_alone():
    alone, _ = weights_by_own_steps(lambda: Match(100), steps=9000, pop_size=0, out="alone")
    beside, last = weights_by_own_steps(lambda: Match(100), steps=14_000, out="beside")
    assert last["generation"] >= 1 and len(alone.keys() & beside.keys()) >= 3
    assert all(torch.equal(alone[key], beside[key]) for key in alone.keys() & beside.keys())


@pytest.mark.parametrize("seed", [0, 1])
def test_a_lucky_gambler_is_not_saved_in_place_of_a_correct_learner(seed):
    run = default(Gamble, steps=9000, seed=seed, target_return=0.5).run()
    assert run.summary["status"] == "finished"
    assert run.policy.predict(np.zeros(1, np.float32))[0] == 0 == run.summary["test_return"]


def test_a_learner_that_has_lost_its_way_is_not_saved_in_place_of_an_earlier_champion():
    with default(lambda: Match(20), steps=99_999, set={"learner.gamma": 0, "learner.updates_per_step": 0.2}) as trainer:
        while not trainer.metrics.get("champion_return", -99) > -2:
            trainer.round()
        with torch.no_grad():
            trainer.learner.averaged.genome.neg_()
        assert trainer.finish().summary["test_return"] > -2.5  # doing nothing gets -6.7


@pytest.mark.parametrize("num_envs", [1, 16])
def test_late_rewards_are_spread_and_generations_run_in_any_number_of_envs(num_envs):
    def env():
        return DelayedReward(gymnasium.wrappers.TransformReward(Match(100), lambda reward: reward - 1))

    with default(env, steps=16_000, num_envs=num_envs, set={"learner.updates_per_step": 0.01}) as trainer:
        assert trainer.run().summary["generation"] >= 1
        rows = stored_rows(trainer)
    rewards = rows["reward"][rows["remaining"] > 0]
    assert np.mean((rewards < -1) & (rewards > -2.5)) > 0.85  # the last episodes are cut before they pay


class Erratic(Match):
    """Each episode has one of the `lengths`, and breaks with some probability. Returns are noisy."""

    def __init__(self, lengths, breaks=0.0):
        self.lengths, self.breaks, self.played = lengths, breaks, 0

    def reset(self, **options):
        seen = super().reset(**options)
        self.length, self.is_doomed = self.np_random.choice(self.lengths), self.np_random.random() < self.breaks
        return seen

    def step(self, action):
        seen, reward, ends, *rest = super().step(action)
        self.played += 1
        return seen, math.nan if ends and self.is_doomed else reward + self.np_random.normal(0, 0.3), ends, *rest


@settings(max_examples=5)
@given(
    lengths=st.lists(st.sampled_from([1, 7, 300, 1000]), min_size=1, max_size=3),
    breaks=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 99),
)
def test_budgets_hold_whatever_the_episodes_are_like(lengths, breaks, seed):
    env, longest = Erratic(lengths, breaks), max(lengths)
    few = {"learner.updates_per_step": 0.01, "test.episodes": 0}
    run = default(env, steps=16_000, seed=seed, set=few).run()
    rows, summary = table(run.path), run.summary
    steps = [0, *(int(row["steps"]) for row in rows)]
    assert summary["steps"] == 16_000 == env.played - summary["final_evaluation_steps"]
    assert max(np.diff(steps)) <= 2 * run.config.evolution.turn_steps + longest
    first_update = next(row for row in rows if int(row["updates"]))
    assert int(first_update["steps"]) <= 5000 + 2 * (500 + longest) and first_update["population_steps"] == "0"
    assert summary["population_steps"] <= 16_000 / 3 + 2 * run.config.evolution.turn_steps + longest
    assert summary["champion_source"] != "start"


def test_a_short_run_of_long_episodes_is_all_the_learners():
    summary = default(lambda: Match(500), steps=7000, set={"learner.updates_per_step": 0.01}).run().summary
    assert summary["updates"] > 0 == summary["population_steps"]
