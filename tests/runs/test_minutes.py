import time

import pytest

import erl
from erl.config.layers import build_config
from tests.support import assert_same_run, default, small_for, stop_at
from tests.toys.simple import Match


def timed(workers=0, **options):
    settings = small_for() | {"rollout.max_episode_steps": 50}
    return erl.train("Pendulum-v1", minutes=60, workers=workers, set=settings, callback=stop_at(1500), **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_what_a_timed_run_chose_is_recorded_so_that_its_config_repeats_it(workers, monkeypatch):
    monkeypatch.setattr("erl.runs.pace.Pace.note_play", lambda pace, *_: setattr(pace, "_step_seconds", 0.13))
    monkeypatch.setattr("erl.runs.pace._update_seconds", lambda *_: 1)
    run = timed(workers, out="timed")
    stored = build_config("timed/config.yaml")
    assert (stored.learner.updates_per_step, stored.steps) == (0.13, run.summary["steps"])
    assert stored.rollout.overlap == (workers > 1) and run.summary["limited_by"] == "minutes"
    again = erl.train(config="timed/config.yaml", out="again", workers=0)
    assert again.summary["test_returns"] == run.summary["test_returns"]


def test_measuring_an_update_changes_nothing_that_is_learned():
    ratio = timed(out="measured").config.learner.updates_per_step
    assert 0.05 <= ratio <= 2
    timed(out="given", learner={"updates_per_step": ratio})
    assert_same_run("measured", "given")


def test_it_resumes_for_more_minutes_or_up_to_some_steps():
    steps = timed(out="run").summary["steps"]
    with pytest.raises(erl.ErlError, match="--minutes or --steps"):
        erl.train(resume="run")
    assert erl.train(resume="run", minutes=60, workers=0, callback=stop_at(steps + 1)).summary["steps"] > steps
    assert erl.train(resume="run", steps=4000, workers=0).summary["steps"] == 4000


@pytest.fixture
def slow_env(monkeypatch):
    """Its steps alone move the clock, by 50 ms each."""
    now = [time.time()]

    class Slow(Match):
        seconds = 0.0

        def step(self, action):
            now[0] += 0.05
            Slow.seconds += 0.05
            return super().step(action)

    monkeypatch.setattr(time, "time", lambda: now[0])
    return Slow


@pytest.mark.parametrize(("minutes", "num_envs"), [(0.2, 1), (2, 1), (8, 1), (8, 4)])
def test_the_minutes_cover_the_closing_duel_and_the_test(slow_env, minutes, num_envs):
    summary = default(slow_env, minutes=minutes, num_envs=num_envs).run().summary
    assert slow_env.seconds == pytest.approx(60 * minutes, abs=max(5, 6 * minutes))
    assert summary["status"] == "time_limit" and summary["test_returns"]


def test_time_that_ends_in_the_warm_up_is_named(slow_env, caplog):
    summary = default(slow_env, minutes=0.5).run().summary
    assert "the learner made no update" in summary["shortfall"] in caplog.text
    assert summary["champion_source"] == "start"


def test_a_timed_run_goes_on_without_its_summary():
    run = timed(out="run")
    (run.path / "summary.json").unlink()
    again = erl.train(resume="run", minutes=60, workers=0, callback=stop_at(run.summary["steps"] + 1)).summary
    assert again["steps"] > run.summary["steps"] and again["limited_by"] == "minutes"


@pytest.mark.parametrize(("updates", "falls_from", "falls_for"), [(0.125, 200_000, 600_000), (2, 50_000, 150_000)])
def test_where_episodes_end_early_the_entropy_waits_for_as_many_updates(updates, falls_from, falls_for, monkeypatch):
    monkeypatch.setattr("erl.runs.pace.Pace.updates_per_step", lambda *_: updates)
    erl.train("InvertedPendulum-v5", minutes=60, workers=0, set=small_for(), callback=stop_at(600), out="timed")
    learner = build_config("timed/config.yaml").learner
    assert (learner.updates_per_step, learner.entropy.after, learner.entropy.steps) == (updates, falls_from, falls_for)
