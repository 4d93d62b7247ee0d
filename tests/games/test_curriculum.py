import numpy as np
import pytest

import erl
from tests.support import assert_same_run, small, table, toy, train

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
    ],
)
def test_a_wrong_lesson_is_refused_before_training(lessons, message, tmp_path):
    with pytest.raises(erl.ErlError, match=message):
        train(LEVELS, curriculum=lessons, out="run")
    assert not (tmp_path / "run/config.yaml").exists()


def test_set_env_refuses_a_name_that_the_env_lacks():
    with erl.Trainer(**small(LEVELS)) as trainer, pytest.raises(erl.ErlError, match="no attribute speed"):
        trainer.set_env(speed=1)


def test_the_numbers_in_info_become_columns_under_their_own_names():
    train(LEVELS, steps=400, out="run")
    numbers = {name: float(cell) for name, cell in table("run")[0].items() if name.startswith("env/")}
    assert numbers == {"env/level": 0, "env/t": 3, 'env/=odd,"name': 1, "env/parts/half": 0.5}


def test_there_are_at_most_64_such_columns():
    metrics = train(toy("games.Chatty"), steps=400).metrics
    assert [name for name in metrics if name.startswith("env/")] == [f"env/number {k}" for k in range(64)]
