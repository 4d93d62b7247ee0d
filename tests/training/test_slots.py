"""Training in many slots."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import erl
from erl.config.layers import build_config
from tests.support import STORE_ALL, small, stop_at, stored_rows, table, train
from tests.toys.awkward import Clock
from tests.toys.simple import Match

FEW = {"learner.updates_per_step": 0.002, "test.episodes": 0}


def column(run, name, key):
    return [float(row[key]) for row in table(run.path, name) if row.get(key)]


def test_the_warm_up_takes_its_steps_and_rounds_stay_short_in_long_episodes():
    run = train(
        Match, num_envs=128, env_kwargs={"length": 1000}, steps=9000, set=FEW | {"exploration.warmup_steps": 2000}
    )
    steps = column(run, "metrics", "steps")
    assert steps[0] == 2048 and max(np.diff(steps)) <= 16 * 128
    assert run.summary["updates"] > 10 and run.summary["champion_source"] == "learner"


@pytest.mark.parametrize("slots", [3, 64])
def test_the_populations_keep_their_share(slots):
    settings = FEW | {"evolution.step_share": 0.7}
    summary = train(Match, num_envs=slots, env_kwargs={"length": 40}, steps=30_000, set=settings).summary
    assert summary["population_steps"] / summary["steps"] == pytest.approx(0.7, abs=0.1)


def test_a_share_means_the_same_where_a_generation_fills_only_half_of_the_slots():
    settings = FEW | {"evolution.step_share": 0.6, "evolution.pop_size": 10, "evolution.episodes": "auto"}
    run = train(lambda: SyncVectorEnv([lambda: Match(150)] * 80), steps=120_000, set=settings)
    assert run.summary["population_steps"] / 120_000 == pytest.approx(0.6, abs=0.1)


class Coin(Match):
    """Pays 1 a step for 5 or 95 steps, whatever the policy does."""

    def reset(self, **options):
        seen = super().reset(**options)
        self.length = self.np_random.choice([5, 95])
        return seen

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, 1.0, *rest


def test_the_learners_score_does_not_favour_short_episodes():
    run = train(Coin, num_envs=32, steps=40_000, pop_size=0, set=FEW)
    assert np.mean(column(run, "metrics", "exploration_return")) == pytest.approx(50, abs=7)


def test_a_generation_meets_common_seeds():
    class Luck(Match):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, float(seen[0]), *rest

    run = train(Luck, num_envs=16, config="ga", steps=2000, set=FEW)
    best = column(run, "generations", "best_fitness")
    assert len(set(best)) > 2 and best == pytest.approx(column(run, "generations", "worst_fitness"))


@pytest.mark.parametrize(
    ("slots", "given", "ratio"), [(64, {}, 0.5), (256, {}, 0.125), (256, {"learner.updates_per_step": 0.25}, 0.25)]
)
def test_slots_beyond_64_earn_no_more_updates_unless_the_ratio_is_given(slots, given, ratio):
    with erl.Trainer(**small("CartPole-v1", num_envs=slots, steps=10**6, set=given, config="sac")) as trainer:
        before = trainer.round()["steps"]
        assert trainer.round()["updates"] == pytest.approx(ratio * before, abs=1)


def test_a_stored_config_repeats_its_limit_on_updates():
    assert build_config(build_config().stored()).rollout.update_slots == 64
    assert build_config({"format": 1}).rollout.update_slots == 0


@pytest.mark.parametrize("config", ["default", "ppo", "impala", "es"])
def test_it_learns_in_many_slots(config):
    settings = {"learner.gamma": 0, "test.episodes": 20} | {
        "default": {"learner.updates_per_step": 0.1},
        "ppo": {"learner.batch_steps": 256, "learner.lr": 0.003},
        "impala": {"learner.lr": 0.01},
        "es": {"evolution.pop_size": 16},
    }[config]
    options = small(Match, num_envs=16, config=config, steps=8000, set=settings)
    if config == "es":
        del options["set"]["actor.hidden"]
    assert erl.train(**options).summary["test_return"] > -1.5  # doing nothing gets -3.3


def test_networks_with_a_memory_are_given_whole_episodes():
    with erl.Trainer(**small(Clock, num_envs=5, steps=1000, set=FEW | STORE_ALL | {"actor.history": 2})) as trainer:
        trainer.run()
        rows = stored_rows(trainer)
    assert (rows["remaining"] > 0).sum() == 1000
    np.testing.assert_array_equal(rows["age"], rows["vector"][:, 0])


def test_novelty_describes_episodes_that_span_rounds():
    seen = []

    def descriptor(observations):
        seen.append(len(observations))
        return observations[-1]

    settings = FEW | {"novelty.descriptor": descriptor, "evolution.step_share": 0.5}
    train(Match, num_envs=16, env_kwargs={"length": 50}, novelty=True, steps=4000, set=settings)
    assert set(seen) == {51}


def test_a_run_resumes_with_the_jobs_that_were_being_played():
    options = small(Match, num_envs=16, env_kwargs={"length": 50}, steps=9000, out="run", resume=True)
    options["set"] |= FEW | {"evolution.step_share": 0.7}
    first = erl.train(**options, callback=stop_at(2500)).summary
    last = erl.train(**options).summary
    assert first["steps"] < last["steps"] == 9000 and last["generation"] >= first["generation"] + 4


def test_tests_leave_time_for_episodes_to_end():
    settings = {"learner.updates_per_step": 0.002, "test.every": 500, "evolution.step_share": 0.5}
    run = train(lambda: SyncVectorEnv([lambda: Match(100)] * 8), steps=8000, set=settings)
    tested = [int(row["steps"]) for row in table(run.path) if row.get("test_return")]
    assert tested == [2500, 5000, 7500, 8000] and run.summary["generation"] > 3


def test_an_env_that_fails_in_a_slot_is_blamed():
    class Broken(Match):
        def step(self, action):
            return 1 / 0

    with pytest.raises(erl.errors.EnvError, match=r"(?s)in its slots.*ZeroDivisionError"):
        train(lambda: gymnasium.vector.SyncVectorEnv([Broken] * 2))


def test_copies_that_erl_makes_are_tested_aside():
    options = {"num_envs": 8, "env_kwargs": {"length": 100}, "steps": 5000}
    settings = {"learner.updates_per_step": 0.002, "evolution.step_share": 0.5}
    tested = train(Match, **options, set=settings | {"test.every": 500})
    untested = train(Match, **options, set=settings | {"test.every": 0})
    assert len(column(tested, "metrics", "test_return")) == 10
    assert column(tested, "generations", "best_fitness") == column(untested, "generations", "best_fitness") != []


def test_episodes_of_one_length_do_not_keep_in_step():
    run = train("Pendulum-v1", num_envs=20, steps=12_000, pop_size=0, set=FEW)
    last_rounds = [row for row in table(run.path) if int(row["steps"]) > 8000]
    assert np.mean([bool(row["exploration_return"]) for row in last_rounds]) > 0.7  # in step, one round in 12 has any
