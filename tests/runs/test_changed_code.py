"""Code that has changed, or that isn't the user's, is noticed and never run unasked."""

import os
import shutil
from pathlib import Path

import pytest

import erl
from tests.cli.inline import contents, inline
from tests.support import cli, train

ENV = """
import gymnasium, numpy as np

class Walk(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))
    max_episode_steps = 10

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(1, 2, 1).astype("f"), 0
        return self.x, {}

    def step(self, action):
        self.x, self.t = self.x + action / 20, self.t + 1  # a stride
        return +self.x, +float(self.x[0]), False, self.t == 10, {}
"""
ACTOR = """
import pathlib, torch
pathlib.Path(__file__).with_name("imported").touch()

def build(inputs, outputs):
    return torch.nn.Linear(inputs.shape[0], outputs.shape[0])
"""


def trained_in(source):
    Path("walk.py").write_text(source)
    return train("walk.py:Walk", steps=400, out="run")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("+float", "-float", r"pays -\S+ at step 1, where it paid \d.* walk\.py has been edited"),
        ("return +self.x", "return -self.x", "has another observation at step 1"),
        ("self.t == 10", "self.t == 8", "ends otherwise, after 8 steps and not 10"),
    ],
)
def test_a_resume_in_an_env_that_was_edited_is_refused_and_loses_nothing(old, new, message):
    trained_in(ENV)
    Path("walk.py").write_text(ENV.replace(old, new) + "\n" * len(message))
    before = contents("run")
    with pytest.raises(erl.ErlError, match=message):
        erl.train(resume="run", steps=600, workers=0)
    assert contents("run") == before
    assert erl.train(resume="run", steps=600, workers=0, accept_changes=True).summary["steps"] == 600


def test_an_edited_comment_locks_nobody_out(caplog):
    trained_in(ENV)
    Path("walk.py").write_text(ENV.replace("a stride", "one long stride"))
    assert erl.train(resume="run", steps=600, workers=0).summary["steps"] == 600
    assert "edited" not in caplog.text


def test_a_missing_file_is_not_replaced_by_a_namesake_from_a_folder_above(monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    trained_in(ENV)
    shutil.move("walk.py", "..")
    with pytest.raises(erl.ErlError, match=r"walk\.py"):
        erl.train(resume="run", steps=600, workers=0)


def test_code_outside_the_working_directory_runs_only_if_it_is_trusted(monkeypatch):
    for name in "theirs", "mine":
        os.mkdir(name)
    monkeypatch.chdir("theirs")
    Path("actor.py").write_text(ACTOR)
    train("Pendulum-v1", steps=200, set={"actor.factory": "actor.py:build"}, out="run")
    os.remove("imported")
    monkeypatch.chdir("../mine")
    refusal = cli("play", "../theirs/run")
    assert refusal.returncode == 2 and "actor.py" in refusal.stderr and "--trust" in refusal.stderr
    assert inline("export", "../theirs/run").returncode == 2
    for ask in lambda: erl.load_run("../theirs/run").policy, lambda: erl.evaluate("../theirs/run"):
        with pytest.raises(erl.ErlError, match=r"actor\.py.*trust=True"):
            ask()
    assert not Path("../theirs/imported").exists()
    assert erl.load_run("../theirs/run", trust=True).policy.action_space.shape == (1,)
    assert inline("play", "../theirs/run", "--trust", "--episodes", 1).returncode == 0


def test_evaluate_finds_a_runs_own_env_with_its_arguments():
    Path("walk.py").write_text(ENV + "\n    def __init__(self, size=0):\n        assert size == 3\n")
    run = train("walk.py:Walk", steps=400, env_kwargs={"size": 3})
    assert erl.evaluate(run.path, episodes=2) == erl.evaluate(run.path, "walk.py:Walk", episodes=2)
    named = train("Pendulum-v1", steps=200, env_kwargs={"g": 1.0})
    assert erl.evaluate(named.policy, "Pendulum-v1", 1) == erl.evaluate(named.policy, episodes=1)


def test_a_notebooks_cell_can_make_its_trainer_again():
    for _ in range(2):
        trainer = erl.Trainer("Pendulum-v1", steps=400, out="run", overwrite=True, workers=0)
        assert trainer.steps == 0 < trainer.round()["steps"]
    trainer.close()


def test_an_edit_to_the_reward_of_the_present_lesson_is_refused():
    source = ENV.replace("+float(self.x[0])", "[1.0, 2.0][self.level]") + "\n    level = 0\n"
    Path("walk.py").write_text(source)
    lessons = [{"set": {"level": 0}, "until_steps": 100}, {"set": {"level": 1}}]
    train("walk.py:Walk", curriculum=lessons, steps=900, out="run")
    Path("walk.py").write_text(source.replace("2.0]", "-2.0]"))
    with pytest.raises(erl.ErlError, match="pays -2 at step 1, where it paid 2"):
        erl.train(resume="run", steps=1000, workers=0, trust=True)


def test_a_folder_that_was_unpacked_here_does_not_run_its_own_code():
    os.mkdir("theirs")
    Path("theirs/walk.py").write_text(ENV + "\nopen('it ran', 'w').close()\n")
    train("theirs/walk.py:Walk", steps=100, out="theirs/run")
    assert len(erl.evaluate("theirs/run", episodes=1)) == 1
    shutil.copytree("theirs", "downloaded")
    os.remove("it ran")
    for ask in lambda: erl.evaluate("downloaded/run"), lambda: erl.train(resume="downloaded/run", steps=200, workers=0):
        with pytest.raises(erl.ErlError, match="--trust"):
            ask()
    assert not os.path.exists("it ran")
    assert erl.train(resume="downloaded/run", steps=200, workers=0, trust=True).summary["steps"] == 200


def test_a_policy_file_holds_no_text_argument_and_no_path(tmp_path):
    Path("walk.py").write_text(
        ENV + "\n    def __init__(self, login, size):\n        assert login['token'] == 'sesame'\n"
    )
    run = train("walk.py:Walk", steps=100, env_kwargs={"login": {"token": "sesame"}, "size": 3})
    for file in run.path / "policy.safetensors", run.path / "checkpoint/start.safetensors":
        assert b"sesame" not in file.read_bytes() and str(tmp_path).encode() not in file.read_bytes()
    with pytest.raises(erl.ErlError, match=r"env_kwargs\.login"):
        erl.evaluate(erl.load_policy(run.path), "walk.py:Walk")
    given = {"login": {"token": "sesame"}}
    assert erl.evaluate(erl.load_policy(run.path), run.config.env, env_kwargs=given) == erl.evaluate(run.path)
