import pytest

import erl
from erl.config.layers import build_config
from erl.runs.choices import Pace
from tests.support import assert_same_run, small_for, stop_at


def timed(workers=0, **options):
    settings = small_for() | {"rollout.max_episode_steps": 50}
    return erl.train("Pendulum-v1", minutes=60, workers=workers, set=settings, callback=stop_at(1500), **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_what_a_timed_run_chose_is_recorded_so_that_its_config_repeats_it(workers, monkeypatch):
    monkeypatch.setattr(Pace, "_update_seconds", lambda self, loop: self._step_seconds / 0.13)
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
