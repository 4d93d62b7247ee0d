"""Where the steps go."""

from itertools import pairwise

import pytest

from erl.evolution.config import EvolutionConfig
from erl.training.shares import Records, is_populations_turn
from tests.support import train
from tests.toys.simple import Match, Silent


@pytest.mark.parametrize(
    ("share", "stall", "learner_stall", "plays"),
    [(0.09, 10**6, 0, True), (0.11, 1000, 1999, False), (0.11, 1000, 2001, True), (0.9, 1000, 2001, True)],
)
def test_a_population_gets_its_least_share_and_more_while_the_learner_stalls(share, stall, learner_stall, plays):
    assert is_populations_turn(EvolutionConfig(), share, stall, learner_stall) == plays


def test_a_share_that_is_given_is_all_that_it_gets():
    assert not is_populations_turn(EvolutionConfig(step_share=0.3), 0.31, stall=0, learner_stall=10**6)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1, -1e4)])
def test_a_population_far_below_the_learner_sets_no_record_however_it_climbs(unit, offset):
    records = Records(margin=0.15)
    for steps, value in enumerate([0, 100]):
        records.note_learner(offset + unit * value, steps, is_noiseless=True)
    are_records = [records.note_population(offset + unit * value, 7) for value in (10, 50, 114, 116, 120, 140)]
    assert are_records == [False, False, False, True, False, True]


def test_where_nobody_ever_improves_the_learner_still_plays_twice_as_much():
    summary = train(Silent, steps=6000, set={"learner.updates_per_step": 0.01}).summary
    assert summary["population_steps"] / summary["steps"] == pytest.approx(0.3, abs=0.05)


def test_a_population_of_long_episodes_plays_a_generation_in_turns():
    settings = {"evolution.turn_steps": 200, "evolution.pop_size": 10, "learner.updates_per_step": 0.01}
    spent = []
    train(
        lambda: Match(100),
        steps=3000,
        set=settings,
        callback=lambda trainer: spent.append(trainer.metrics["population_steps"]),
    )
    assert max(after - before for before, after in pairwise(spent)) == 200
