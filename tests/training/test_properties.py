"""What the default promises, whatever the task. Only its networks are smaller here."""

import gymnasium
import numpy as np
import pytest
import torch

import erl
from erl.envs.tasks import DelayedReward
from tests.support import stored_rows
from tests.toys.simple import Gamble, Match

SMALL_NETWORKS = {"actor.hidden": [16, 16], "learner.critic_hidden": [32, 32], "learner.batch_size": 32}


def default(env, **options):
    return erl.Trainer(env, workers=0, set=SMALL_NETWORKS | options.pop("set", {}), **options)


def weights_by_own_steps(env, **options):
    weights = {}
    with default(env, set={"learner.updates_per_step": 0.1}, **options) as trainer:
        while not trainer.done:
            trainer.round()
            if trainer._loop.learning.updates:
                key = trainer._loop.learning.steps, trainer._loop.learning.updates
                weights.setdefault(key, trainer._loop.network.genome.detach().clone())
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

    with default(env, steps=12_000, num_envs=num_envs, set={"learner.updates_per_step": 0.01}) as trainer:
        assert trainer.run().summary["generation"] >= 1
        rows = stored_rows(trainer)
    rewards = rows["reward"][rows["remaining"] > 0]
    assert np.mean((rewards < -1) & (rewards > -2.5)) > 0.9
