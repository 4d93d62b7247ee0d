import signal
from types import SimpleNamespace

import numpy as np
import pytest

import erl
from erl.runs.records import RunLog
from erl.runs.verdict import closing_lines
from tests.support import assert_same_run, small, stop_at, stored_rows, toy, train
from tests.toys.simple import Match

LEVELS = toy("games.Levels")
LESSONS = [
    {"set": {"level": 1}, "until_return": -6},
    {"set": {"level": 2}, "until_steps": "1.5k"},
    {"set": {"level": 3}},
]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"num_envs": 3}, {"action_repeat": 5}])
def test_every_copy_plays_each_lesson_and_the_champion_follows(options):
    run = train(LEVELS, curriculum=LESSONS, steps=2500, **options)
    metrics = run.metrics
    level, lesson_played = metrics["env/level"], metrics["lesson"]
    assert set(lesson_played) == {0, 1, 2}
    assert (level == lesson_played + 1)[~np.isnan(level)].all()
    assert metrics["steps"][metrics["lesson"] == 1][-1] >= 1500
    assert run.summary["status"] == "finished"
    assert [run.summary["champion_return"], run.summary["test_return"]] == pytest.approx([-15, -15], abs=0.1)


def test_a_saved_policy_plays_its_lesson_unless_it_is_given_another():
    train(LEVELS, curriculum=LESSONS, steps=2000, out="run")
    policy = erl.load_policy("run")
    assert erl.evaluate("run", episodes=1) + erl.evaluate(policy, LEVELS, 1) == pytest.approx([-15, -15], abs=0.1)
    assert erl.evaluate(policy, LEVELS, 1, env_kwargs={"level": 7}) == pytest.approx([-35], abs=0.1)


def raise_the_level(trainer):
    if trainer.steps >= 700 and not trainer.done:
        trainer.set_env(level=4)


def test_set_env_is_stored_so_that_the_run_resumes_and_repeats_exactly():
    run = train(LEVELS, callback=raise_the_level, out="whole")
    assert (run.summary["lesson"], run.summary["test_return"]) == (1, pytest.approx(-20, abs=0.1))
    train(LEVELS, callback=raise_the_level, steps=1200, out="parts")
    erl.train(resume="parts", steps=1500, workers=0)
    erl.train(config="whole/config.yaml", out="again", workers=0)
    assert_same_run("whole", "parts")
    assert_same_run("whole", "again")


def test_lessons_resume_exactly():
    train(LEVELS, curriculum=LESSONS, steps=2000, out="whole")
    for steps in 400, 1300, 2000:
        train(LEVELS, curriculum=LESSONS, steps=steps, out="parts", resume=True)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("lessons", "message"),
    [
        ([{"set": {"level": 1}, "until_steps": 900}, {"set": {"levle": 2}}], "no attribute levle.*Did you mean level"),
        ([{"set": {"step": 1}}], "no attribute step"),
        ([{"set": {"level": 1}}, {"set": {"level": 2}}], "every lesson but the last"),
        ([{"set": {"level": k}, "until_steps": 900} for k in (1, 2)] + [{"set": {"level": 3}}], "that rise"),
        ([{"set": {"level.part": 1}}], "level has no part"),
    ],
)
def test_a_wrong_lesson_is_refused_before_training(lessons, message, tmp_path):
    with pytest.raises(erl.ErlError, match=message):
        train(LEVELS, curriculum=lessons, out="run")
    assert not (tmp_path / "run/config.yaml").exists()


def test_set_env_refuses_a_name_that_the_env_lacks():
    with erl.Trainer(**small(LEVELS)) as trainer, pytest.raises(erl.ErlError, match="no attribute speed"):
        trainer.set_env(speed=1)


def test_a_run_that_is_stuck_in_its_first_lesson_is_tested_on_its_last_and_says_so():
    summary = train(LEVELS, curriculum=[{"set": {"level": 1}, "until_return": 9}, {"set": {"level": 3}}]).summary
    assert (summary["lessons_left"], summary["test_return"]) == (1, pytest.approx(-15, abs=0.1))
    assert "ended 1 lesson before its last" in " ".join(closing_lines(summary))


def test_an_argument_overrules_a_lesson_even_if_training_began_with_it():
    policy = train(LEVELS, env_kwargs={"level": 9}, curriculum=[{"set": {"level": 1}}], steps=100).policy
    assert erl.evaluate(policy, LEVELS, 1, env_kwargs={"level": 9}) == pytest.approx([-45], abs=0.1)


class Configured(Match):
    """Pays the sum of its settings."""

    def __init__(self):
        super().__init__(length=1)
        self.cfg, self.prices = SimpleNamespace(level=0), {"low": 0, "high": 100}

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, self.cfg.level + sum(self.prices.values()), *rest


def test_a_lesson_sets_a_part_of_an_object_or_of_a_dict():
    lesson = {"set": {"cfg.level": 3, "prices": {"low": 20}}}
    assert train(Configured, curriculum=[lesson], steps=100).summary["test_return"] == 123


def test_a_lesson_raises_a_time_limit():
    lessons = [{"set": {"max_cycles": 3}, "until_steps": 100}, {"set": {"max_cycles": 40}}]
    with erl.Trainer(**small("pettingzoo:mpe2.simple_spread_v4", curriculum=lessons, steps=600)) as trainer:
        trainer.run()
        assert stored_rows(trainer)["age"].max() == 40


def test_the_discount_and_the_critics_suit_a_later_lesson_and_the_run_resumes_exactly():
    lessons = [{"set": {"length": 10}, "until_steps": 600}, {"set": {"length": 500}}]
    options = {"curriculum": lessons, "pop_size": 0, "set": {"learner.updates_per_step": 0.02}}
    with erl.Trainer(**small(Match, steps=3000, out="whole", **options)) as trainer:
        trainer.run()
    assert (trainer.config.learner.gamma, trainer.config.learner.critics) == (0.99, 2)
    for steps in 500, 1800, 3000:
        train(Match, steps=steps, out="parts", resume=True, **options)
    assert_same_run("whole", "parts")


def test_ppo_resumes_exactly_where_a_lesson_has_just_changed():
    lessons = [{"set": {"g": 5.0}, "until_steps": 600}, {"set": {"g": 10.0}}]
    options = {"config": "ppo", "curriculum": lessons, "steps": 1200, "set": {"learner.batch_steps": 128}}
    train("Pendulum-v1", out="whole", **options)
    train("Pendulum-v1", out="parts", callback=stop_at(600), **options)
    erl.train(resume="parts", workers=0)
    assert_same_run("whole", "parts")


def test_a_callback_may_change_things_in_every_round_even_the_last():
    def anneal(trainer):
        trainer.set_env(level=trainer.steps // 500)
        trainer.set({"learner.gamma": 0.9 + trainer.steps / 1e5})

    summary = train(LEVELS, callback=anneal, steps=1400).summary
    assert (summary["status"], summary["test_return"]) == ("finished", pytest.approx(-10, abs=0.1))


def test_a_callback_that_ctrl_c_has_skipped_is_called_as_the_run_resumes(monkeypatch):
    first = train(LEVELS, callback=raise_the_level, out="whole").config.changes[0].steps
    add_round = RunLog.add_round

    def interrupted(log, report, seconds):
        add_round(log, report, seconds)
        if report.steps == first:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(RunLog, "add_round", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train(LEVELS, callback=raise_the_level, out="parts")
    erl.train(resume="parts", callback=raise_the_level, workers=0)
    assert_same_run("whole", "parts")
