"""Settings that change during a run."""

import numpy as np
import pytest

import erl
from erl.runs import run_config
from tests.cli.inline import contents
from tests.support import assert_same_run, small, stop_at, table, train
from tests.toys.simple import Constant, Match

CHANGE = {"learner.gamma": 0.5, "learner.actor_lr": 0.003, "learner.n_step": [2], "exploration.sigma": 0.05}


def changing_at(steps, settings, stop=10**9):
    def callback(trainer):
        if trainer.steps >= steps and not trainer.config.changes:
            trainer.set(settings)
        stop_at(stop)(trainer)

    return callback


def test_a_change_is_recorded_and_the_run_still_resumes_and_repeats_exactly():
    whole = train(Match, callback=changing_at(600, CHANGE))
    (change,) = whole.config.changes
    assert 600 <= change.steps < 900 and change.set["learner.gamma"] == 0.5 and whole.config.learner.gamma == 0.95
    for stop in 600, 1000, 10**9:
        pieces = train(Match, out="pieces", resume=True, callback=changing_at(600, CHANGE, stop))
    assert_same_run(whole.path, pieces.path)
    assert_same_run(whole.path, erl.train(Match, config=whole.path / "config.yaml", workers=0).path)
    assert table(whole.path)[-1]["critic_loss"] != table(train(Match).path)[-1]["critic_loss"]


def test_a_resume_takes_a_change_from_where_the_run_stopped():
    whole = train(Match, callback=changing_at(600, CHANGE))
    train(Match, out="resumed", callback=stop_at(600))
    assert_same_run(erl.train(Match, resume="resumed", set=CHANGE, workers=0).path, whole.path)


@pytest.mark.parametrize("method", ["sac", "td3"])
def test_values_follow_a_new_discount(method):
    quick = {"learner.method": method, "learner.gamma": 0, "learner.tau": 0.2, "learner.critic_lr": 5e-3}
    with erl.Trainer(**small(lambda: Constant(terminates=False), steps=2500, pop_size=0, set=quick)) as trainer:
        trainer.run(changing_at(800, {"learner.gamma": 0.5}))
        batch = trainer.replay.sample(8)
        np.testing.assert_allclose(trainer.critic(batch.states, batch.actions).detach(), 2, atol=0.2)
        assert trainer.metrics["q_value"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner.critic_hidden": [8]}, "learner.critic_hidden can't change"),
        ({"seed": 3}, "seed can't change"),
        ({"learner.gama": 0.9}, "Did you mean learner.gamma"),
        ({"learner.gamma": 2}, "learner.gamma is 2"),
        ("learner.gamma=0.9", "It takes a dict"),
    ],
)
def test_what_cannot_change_is_refused_and_changes_nothing(settings, message):
    with erl.Trainer(**small(Match)) as trainer:
        before = contents(trainer.path)
        with pytest.raises(erl.ErlError, match=message):
            trainer.set(settings)
        assert contents(trainer.path) == before and not trainer.config.changes


def test_a_resume_goes_back_to_the_value_that_auto_had_chosen():
    chosen = train(Match, steps=500, out="run").config.learner.gamma
    for steps, gamma in (800, 0.5), (1100, chosen):
        run = erl.train(Match, resume="run", steps=steps, workers=0, set={"learner.gamma": gamma})
    assert [change.set for change in run.config.changes] == [{"learner.gamma": 0.5}, {"learner.gamma": chosen}]


def test_a_change_checks_only_itself(monkeypatch):
    with erl.Trainer(**small(Match, steps=10**6)) as trainer:
        counts, changed = [], run_config.changed
        monkeypatch.setattr(run_config, "changed", lambda old, new: counts.append(len(new)) or changed(old, new))
        for k in range(20):
            trainer.set({"learner.gamma": 0.9 + k / 1000})
    assert counts == [1] * 20
