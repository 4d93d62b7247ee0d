"""Who is better, and who the champion is. All with the evaluation that users get."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import erl
from erl.evolution.config import EvaluationConfig
from erl.training.duel import Contender, Duel, Length, Score, mean_return
from erl.training.evaluation import champion_of
from tests.support import default, stop_at, table
from tests.toys.simple import Match

USUAL = EvaluationConfig()


def duel_of(*returns, variance=0.0):
    """The first is the learner."""
    entrants = [Contender(None, "population" if k else "learner", []) for k in range(len(returns))]
    scores = [[Score(value, 1000) for value in own] for own in returns]
    lengths = Length(2, USUAL.brief_steps), Length(USUAL.episodes, USUAL.steps)
    return Duel(entrants, 0, *lengths, USUAL.standard_errors, variance, scores=scores)


def played_out(duel, score):
    while wanted := duel.next_episodes():
        for entrant, seed in wanted:
            duel.scores[entrant].append(score(entrant, seed))
    return duel


@pytest.mark.parametrize(
    ("learner", "member", "champion"),
    [
        ([1, 1], [1, 1], "learner"),
        ([1, 1], [1.01, 1.01], "population"),
        ([0, 10, 0, 10], [11, 1, 11, 1], "learner"),
        ([0, 10, 0, 10], [1, 11, 1, 11], "population"),  # luck with a seed cancels
        ([90] * 10, [100] + [math.nan] * 9, "learner"),
        ([100, math.nan], [5, 5], "population"),
    ],
)
def test_the_learner_is_the_champion_unless_another_is_clearly_better(learner, member, champion):
    assert champion_of(duel_of(learner, member)).source == champion


def test_a_single_episode_has_the_error_of_earlier_duels():
    assert not duel_of([100], [100.001], variance=4).is_better(1, 0)
    assert duel_of([100], [110], variance=4).is_better(1, 0)


def test_being_better_is_a_paired_t_statistic_above_the_setting():
    for learner, member in np.random.default_rng(0).normal(size=(50, 2, 6)) + np.array([[0], [0.7]]):
        is_clear = stats.ttest_rel(member, learner).statistic > USUAL.standard_errors
        assert duel_of(learner, member).is_better(1, 0) == is_clear


def test_luck_rarely_crowns_a_worse_actor():
    rng = np.random.default_rng(0)
    duels = (played_out(duel_of([], [], variance=1), lambda k, _: Score(rng.normal(-k), 1000)) for _ in range(300))
    assert np.mean([champion_of(duel).source != "learner" for duel in duels]) < 0.02


@given(st.lists(st.sampled_from([1, 2, 50, 1000]), min_size=1, max_size=5), st.integers(0, 999))
def test_a_duel_is_fair_and_bounded_whatever_its_episodes_lengths(lengths, luck):
    rng, met = np.random.default_rng(luck), ([], [])

    def score(entrant, seed):
        met[entrant].append(seed)
        return Score(rng.normal(), lengths[seed % len(lengths)])

    duel = played_out(duel_of([], []), score)
    assert met[0] == met[1] and 2 <= len(set(met[0])) == len(met[0])
    first_half = duel.scores[0][: len(met[0]) // 2]
    assert len(first_half) < USUAL.episodes or sum(own.steps for own in first_half) < USUAL.steps


def test_a_broken_episode_counts_as_the_worst():
    assert mean_return([10, math.nan, 1]) == 4 and math.isnan(mean_return([math.nan]))


class Cliff(gymnasium.Env):
    """Pays its action for five steps. With a positive one, nine episodes in ten break."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.is_fragile = 0, self.np_random.random() < 0.9
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        breaks = self.is_fragile and action[0] > 0
        return np.ones(1, np.float32), math.nan if breaks else float(action[0]), self.t == 5, False, {}


@pytest.mark.parametrize("seed", range(2))
def test_breaking_the_env_wins_neither_the_title_nor_the_target(seed):
    summary = default(Cliff, config="ga", steps=12_000, target_return=0.2, seed=seed).run().summary
    assert (summary["status"], summary["broken_test_episodes"]) == ("finished", 0)
    assert -1 < summary["test_return"] <= 0


def learning_to_match(**options):
    settings = {"learner.updates_per_step": 0.1, "exploration.warmup_steps": 1000} | options.pop("set", {})
    return default(lambda: Match(100), set=settings, **options)


def test_a_point_of_the_curve_is_about_what_a_run_of_that_length_saves():
    curve = table(learning_to_match(steps=6000, set={"test.every": 4000}).run().path)
    (point,) = (float(row["test_return"]) for row in curve if row["steps"] == "4000" and row["test_return"])
    assert point == pytest.approx(learning_to_match(steps=4000).run().summary["test_return"], abs=4)  # of 33


def test_ctrl_c_saves_a_policy_with_the_return_that_it_has():
    def interrupt(trainer):
        if trainer.steps >= 4000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learning_to_match(out="run").run(interrupt)
    run = erl.load_run("run")
    saved = np.mean(erl.evaluate(run.policy, lambda: Match(100)))
    assert saved == pytest.approx(run.summary["champion_return"], abs=2)
    assert saved == pytest.approx(learning_to_match().run(stop_at(4000)).summary["test_return"], abs=2)
