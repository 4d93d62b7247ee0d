"""Where the steps go."""

from itertools import pairwise

import pytest

from erl.training.shares import Records
from tests.support import train
from tests.toys.simple import Match, Silent


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_a_share_that_is_given_is_what_it_gets(share):
    summary = train(Silent, steps=8000, set={"learner.updates_per_step": 0.01, "evolution.step_share": share}).summary
    assert summary["population_steps"] / summary["steps"] == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1, -1e4)])
def test_a_population_far_below_the_learner_sets_no_record_however_it_climbs(unit, offset):
    records = Records(margin=0.15)
    for steps, value in enumerate([0, 100]):
        records.note_learner(offset + unit * value, steps, is_noiseless=True)
    are_records = [records.beats_everyone(offset + unit * value) for value in (10, 50, 114, 116)]
    assert are_records == [False, False, False, True]


def test_where_nobody_ever_improves_the_learner_and_the_population_play_about_as_much():
    summary = train(Silent, steps=12_000, set={"learner.updates_per_step": 0.01}).summary
    assert summary["population_steps"] / summary["steps"] == pytest.approx(0.45, abs=0.05)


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
