"""The order of events in the presets that are named after algorithms."""

from itertools import groupby

import pytest

import erl
from tests.support import stored_rows, table
from tests.toys.simple import Match

LENGTH = 10


def events(config, generations, **settings):
    """Who played how many episodes, in turn, after the warm-up and without the duels. Also the trainer."""
    sizes = {"actor.hidden": [8], "learner.critic_hidden": [8], "exploration.warmup_steps": 100, "test.episodes": 1}
    played = []
    with erl.Trainer(Match, config=config, steps=10**6, workers=0, set=sizes | settings) as trainer:
        while trainer.metrics.get("generation", 0) < generations:
            played += [request.counted_as for _, request in trainer._run.training.loop.schedule.planned]
            trainer.round()
        rows = stored_rows(trainer)
        run = trainer.finish()
    assert (rows["remaining"] > 0).sum() == LENGTH * len(played)  # every episode entered the replay memory
    turns = groupby(name for name in played if name not in ("warm-up", "trial"))
    return [(name, len(list(episodes))) for name, episodes in turns], run


def injections(run):
    return [int(row["generation"]) for row in table(run.path, "generations") if row.get("injected")]


@pytest.mark.parametrize(("config", "episodes", "period"), [("erl", 1, 10), ("pderl", 1, 10), ("erl/hopper", 5, 1)])
def test_in_erl_the_learner_plays_one_episode_for_each_generation(config, episodes, period):
    """Khadka and Tumer's Algorithm 1: ten members, DDPG's actor, an update for each step, and at times a copy."""
    turns, run = events(config, generations=11, **{"evolution.crossovers": []})
    assert turns == [("explore", 1), ("population", 10 * episodes)] * 11
    assert injections(run) == list(range(period, 12, period))
    assert run.metrics["island_steps"][-1] == 0
    assert run.metrics["updates"][-1] == run.metrics["steps"][-2]  # all that the rounds before the last had stored


def test_in_cem_rl_only_the_samples_play_and_half_of_them_have_taken_gradient_steps():
    """Pourchot and Sigaud's Algorithm 1. The learner's one round comes before there is a critic."""
    turns, run = events("cem-rl", generations=4)
    assert [name for name, _ in turns] == ["explore", "population"] and turns[1][1] == 40
    counts = [(row.get("tries/gradient"), row["tries/sample"]) for row in table(run.path, "generations")]
    assert counts == [("", "10")] + [("5", "5")] * 3
    assert injections(run) == []


@pytest.mark.parametrize("per", [False, True])
def test_ddpg_ssne_has_each_part_of_the_classic_recipe(per):
    _, run = events("ddpg-ssne", generations=6, **{"replay.prioritized": per, "evolution.episodes": 1})
    learner, last = run.config.learner, table(run.path, "generations")[-1]
    assert (learner.critics, learner.actor_period, learner.target_period, learner.target_noise) == (1, 1, 1, 0)
    assert injections(run) == [2, 4, 6]
    assert {"tries/neuron", "tries/critic_guided size=0.1", "reward_weight"} <= last.keys()
