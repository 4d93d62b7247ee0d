"""What a run saves, and when it stops."""

import numpy as np
import pytest
import torch

import erl
from tests.support import small, table, train
from tests.toys.simple import Gamble, Match

USUAL = {"evaluation.episodes": 10, "evaluation.steps": 2000, "evaluation.brief_steps": 200}


class Lottery(Match):
    """Every policy's mean return is 0."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.normal(0, 10) * (self.t == 1), *rest


@pytest.mark.parametrize("seed", range(4))
def test_luck_never_reaches_a_target(seed):
    assert train(Lottery, steps=2000, seed=seed, target_return=5, set=USUAL).summary["status"] == "finished"


@pytest.mark.parametrize("config", ["default", "ga"])
def test_a_target_that_is_met_stops_the_run_on_ten_fresh_episodes_or_more(config):
    run = train(Lottery, config=config, steps=5000, target_return=-8, set=USUAL)
    assert run.summary["status"] == "target_reached"
    assert int(table(run.path)[-1]["trial_steps"]) >= 10 * 10 and run.summary["champion_return"] > -8


def test_a_higher_target_takes_a_run_further():
    run = train(Lottery, steps=3000, target_return=-8, set=USUAL)
    assert erl.train(resume=run.path, target_return=5, workers=0).summary["status"] == "finished"


@pytest.mark.parametrize("ending", ["budget", "stop", "close"])
def test_the_saved_policy_is_as_good_as_the_learner_though_trials_lag(ending):
    settings = {"evolution.trial_share": 0, "evolution.pop_size": 0, "learner.gamma": 0, "exploration.sigma": 0.1}
    with erl.Trainer(**small(lambda: Match(50), steps=2500 if ending == "budget" else 9999, set=settings)) as trainer:
        while trainer.steps < 2500:
            trainer.round()
        trainer.close() if ending == "close" else trainer.finish()
    explored = [float(row["exploration_return"]) for row in table(trainer.path) if row.get("exploration_return")]
    saved = np.mean(erl.evaluate(erl.load_policy(trainer.path), lambda: Match(50), 5))
    assert explored[0] < 3 * explored[-1] and saved > 1.5 * explored[-1]


def test_a_callback_sees_each_tests_result_once():
    seen = []
    run = train(
        Match, set={"test.every": 500}, callback=lambda trainer: seen.append(trainer.metrics.get("test_return"))
    )
    tests = [float(row["test_return"]) for row in table(run.path) if row["test_return"]]
    assert [value for value in seen if value is not None] == tests[:-1] and len(tests) == 3


def test_trials_cannot_take_all_steps_from_a_learner_alone():
    run = train(Match, steps=1000, set={"evolution.pop_size": 0, "evolution.trial_share": 0.5})
    assert run.summary["status"] == "finished" and any(row["exploration_return"] for row in table(run.path))
    with pytest.raises(erl.ErlError, match="trial_share"):
        train(Match, set={"evolution.trial_share": 1})


def test_the_updates_are_those_of_the_learners_steps_before_its_last_round():
    rows = table(train(Match, set={"learner.updates_per_step": 0.25, "evolution.trial_share": 0}, pop_size=0).path)
    assert int(rows[-1]["updates"]) == (int(rows[-2]["steps"]) - int(rows[-2]["trial_steps"])) // 4


class EasyAtFirst(Match):
    """Pays the best return there is, to anyone, for its first steps."""

    played = 0

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.played += 1
        return seen, reward * (self.played > 1000), *rest


@pytest.mark.parametrize("config", ["es", "cma"])
def test_a_champion_is_measured_again_when_returns_fall(config):
    run = train(EasyAtFirst, config=config, steps=10_000, set={"actor.hidden": [], "evolution.pop_size": 10})
    assert np.mean(erl.evaluate(run.policy, Match, 10)) > -1  # doing nothing gets -3.3


class Matching(Gamble):
    """Pays for each action that is not the one before, which it doesn't show. Only chance can earn that."""

    def reset(self, **options):
        self.actions = [0]
        return super().reset(**options)

    def step(self, action):
        self.actions.append(action)
        return np.zeros(1, np.float32), float(action != self.actions[-2]), len(self.actions) > 20, False, {}


def test_a_policy_that_clearly_does_better_by_sampling_is_saved_and_tested_so():
    run = train(Matching, config="ppo", steps=1500, set={"learner.batch_steps": 256})
    assert run.policy.is_stochastic and run.summary["test_return"] > 5 and run.summary["champion_source"] == "learner"
    assert 0.3 < run.policy.predict(np.zeros((500, 1), np.float32))[0].mean() < 0.7
    assert 0.3 < run.policy.module(torch.zeros(500, 1)).float().mean() < 0.7
    assert erl.evaluate(run.policy.module, Matching) == erl.evaluate(run.policy, Matching)
    assert np.ptp(run.policy.predict(np.zeros((500, 1), np.float32), deterministic=True)[0]) == 0


@pytest.mark.parametrize(
    ("config", "lack"),
    [("default", "the learner made no update and no generation finished"), ("ga", "no generation finished")],
)
def test_a_run_that_could_learn_nothing_says_what_it_would_take(config, lack, caplog):
    run = train(lambda: Match(2000), config=config, set={"test.episodes": 0})
    assert f"In 1,500 steps, {lack}. That would take about" in run.summary["shortfall"]
    assert run.summary["shortfall"] in caplog.text
