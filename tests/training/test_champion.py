"""The rule that says which actor is the champion."""

import numpy as np
import pytest

from erl.evolution.config import EvaluationConfig
from erl.play import Normaliser, Player
from erl.training.champion import Champion, Contender, lead_error
from erl.training.tournament import Enough, Result


def contender(source):
    return Contender(Player(np.zeros(1, np.float32), np.zeros(0, np.float32), Normaliser.identity(0)), source, [])


def results(returns, first_seed=0, run_steps=0, steps=1):
    return [Result(first_seed + k, value, steps, run_steps) for k, value in enumerate(returns)]


def champion_after(learner, *members):
    """Each argument is one actor's results."""
    latest = contender("latest")
    champion = Champion(EvaluationConfig(), contender("start"), lambda: latest if learner else None)
    if learner:
        champion.learner = contender("learner")
        champion.add(champion.learner, learner)
    for number, own in enumerate(members):
        champion.add(contender(f"member {number}"), own)
    return champion


@pytest.mark.parametrize(
    ("learner", "member", "holder"),
    [
        ([1, 1], [1, 1], "latest"),
        ([1, 1], [1.01, 1.01], "member 0"),
        ([0, 10, 0, 10], [11, 1, 11, 1], "latest"),
        ([0, 10, 0, 10], [1, 11, 1, 11], "member 0"),  # luck with a seed cancels
    ],
)
def test_the_latest_learner_holds_the_title_unless_another_is_clearly_ahead(learner, member, holder):
    assert champion_after(results(learner), results(member)).holder().source == holder


@pytest.mark.parametrize(("seed_luck", "own_luck"), [(1, 0), (0, 1)])
def test_luck_rarely_crowns_a_worse_actor(seed_luck, own_luck):
    rng = np.random.default_rng(0)

    def is_crowned():
        shared = rng.normal(0, seed_luck, 10)
        learner, member = (results(skill + shared + rng.normal(0, own_luck, 10)) for skill in (0, -1))
        return champion_after(learner, member).rival is not None

    assert np.mean([is_crowned() for _ in range(300)]) < 0.01


def test_the_error_of_a_lead_is_that_of_a_paired_or_of_a_two_sample_test():
    first, second = np.random.default_rng(0).normal(size=(2, 12))
    assert lead_error(results(first), results(second)) == pytest.approx(np.std(first - second, ddof=1) / 12**0.5)
    apart = lead_error(results(first), results(second, first_seed=100))
    assert apart == pytest.approx(((first.var(ddof=1) + second.var(ddof=1)) / 12) ** 0.5)


def test_one_lucky_episode_does_not_outweigh_many_good_ones():
    assert champion_after(None, results([8, 12] * 10), results([11], 100)).holder().source == "member 0"


def test_old_returns_expire():
    champion = champion_after(None, results([100, 100], run_steps=10), results([5, 5], run_steps=900))
    champion.add(champion.rival, results([1], first_seed=50, run_steps=1000))
    assert champion.holder().source == "member 1"


def test_only_the_best_few_are_kept():
    champion = champion_after(None, *(results([value]) for value in (3, 9, 1, 7, 5)))
    assert [finalist.mean for finalist in champion.finalists] == [9, 7, 5]


@pytest.mark.parametrize(
    ("played", "missing"),
    [([], 10), (results([0] * 10, steps=1), 1990), (results([0] * 10, steps=1000), 0), (results([np.nan]), 0)],
)
def test_evidence_is_counted_in_steps_as_well_as_episodes(played, missing):
    assert Enough(episodes=10, steps=2000).missing(played) == missing
