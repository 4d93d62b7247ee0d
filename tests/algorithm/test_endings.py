"""What a run saves, and when it stops."""

import numpy as np
import pytest

import erl
from tests.support import small, table, train
from tests.toys.simple import Match


class Lottery(Match):
    """Every policy's mean return is 0."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.normal(0, 10) * (self.t == 1), *rest


@pytest.mark.parametrize("seed", range(4))
def test_luck_never_reaches_a_target(seed):
    assert train(Lottery, steps=2000, seed=seed, target_return=5).summary["status"] == "finished"


@pytest.mark.parametrize("config", ["default", "ga"])
def test_a_target_that_is_met_stops_the_run_on_ten_fresh_episodes_or_more(config):
    run = train(Lottery, config=config, steps=5000, target_return=-8)
    assert run.summary["status"] == "target_reached"
    assert int(table(run.path)[-1]["trial_steps"]) >= 10 * 10 and run.summary["champion_return"] > -8


def test_a_higher_target_takes_a_run_further():
    run = train(Lottery, steps=2000, target_return=-8)
    assert erl.train(resume=run.path, target_return=5, workers=0).summary["status"] == "finished"


@pytest.mark.parametrize("ending", ["budget", "stop", "close"])
def test_the_saved_policy_is_as_good_as_the_learner_though_trials_lag(ending):
    settings = {"evolution.trial_share": 0, "evolution.pop_size": 0, "learner.gamma": 0, "exploration.sigma": 0.1}
    with erl.Trainer(**small(lambda: Match(50), steps=2500 if ending == "budget" else 9999, set=settings)) as trainer:
        while trainer.steps < 2500:
            trainer.round()
        trainer.close() if ending == "close" else trainer.finish()
    rows = [row for row in table(trainer.path) if row["exploration_return"]]
    learner, stale = float(rows[-1]["exploration_return"]), float(rows[-1]["champion_return"])
    saved = np.mean(erl.evaluate(erl.load_policy(trainer.path), lambda: Match(50), 5))
    assert stale < 3 * learner and saved > 1.5 * learner


def test_a_callback_sees_each_tests_result_once():
    seen = []
    run = train(
        Match, set={"test.every": 500}, callback=lambda trainer: seen.append(trainer.metrics.get("test_return"))
    )
    tests = [float(row["test_return"]) for row in table(run.path) if row["test_return"]]
    assert [value for value in seen if value is not None] == tests[:-1] and len(tests) == 3


def test_trials_cannot_take_all_steps_from_a_learner_alone():
    run = train(Match, steps=800, set={"evolution.pop_size": 0, "evolution.trial_share": 1})
    assert run.summary["status"] == "finished" and any(row["exploration_return"] for row in table(run.path))


def test_the_updates_are_those_of_all_steps_before_the_last_round():
    rows = table(train(Match, set={"learner.updates_per_step": 0.25}).path)
    assert int(rows[-1]["updates"]) == int(rows[-2]["steps"]) // 4
