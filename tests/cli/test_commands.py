import os
import pty
import re
import subprocess
import sys
import termios

import pytest

from erl.cli.checks.env import check_env
from erl.config.layers import build_config
from tests.cli.inline import command_status, inline
from tests.support import SMALL_FLAGS, cli, command
from tests.toys.awkward import Spaces


def test_a_run_reports_plainly_leaves_no_stray_file_and_can_be_played(tmp_path):
    result = cli(
        "run", "--env", "HalfCheetah-v4", "--steps", "9k", *SMALL_FLAGS, "--set", "learner.updates_per_step=0.1"
    )
    assert result.returncode == 0
    assert [line for line in result.stderr.splitlines() if not line.startswith(("Compiling", "On auto"))] == []
    assert re.search(r"9,000/9,000 steps .* steps/s .* left  (learner|population) .* champion", result.stdout)
    assert "Test return" in result.stdout and "\x1b" not in result.stdout
    assert os.listdir(tmp_path) == ["runs"]
    played = inline("play", result.stdout.split("Folder: ")[1].splitlines()[0], "--episodes", "2")
    assert played.returncode == 0 and played.stdout.count("1,000 steps") == 2


def test_a_terminal_gets_a_live_display():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    words = command("run", "--env", "Pendulum-v1", "--steps", "300", "--workers", "0", *SMALL_FLAGS)
    subprocess.run(words, stdout=theirs, check=True)
    assert re.search(rb"\r\S+ 300/300 steps", os.read(ours, 10_000))


def test_mujoco_writes_no_log_when_it_is_upset(tmp_path):
    script = (
        "from erl.envs.source import EnvSource; import mujoco; env = EnvSource('Hopper-v5').open().env.unwrapped;"
        "env.data.qvel[:] = 1e30; mujoco.mj_step(env.model, env.data); assert any(w.number for w in env.data.warning)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b""
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import erl.cli.main as m; [__import__('erl.cli.' + c) for c in m.COMMANDS]", "torch numpy pydantic"),
        ("import erl.evolution", "gymnasium numba"),
        ("import erl.runs.trainer", "scipy.stats scipy.spatial matplotlib"),
        ("import erl.collect.collector", "torch"),
    ],
)
def test_imports_stay_light(statement, unwanted):
    script = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not set(unwanted.split()) & set(loaded)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --env HalfCheeta-v5", "Did you mean HalfCheetah-v5?"),
        ("run --env Pendulum-v1 --config pdrl", "Did you mean pderl?"),
        ("run --env Pendulum-v1 --step 5", "Did you mean --steps?"),
        ("run --env Pendulum-v1 --set learner.gama=1", "Did you mean learner.gamma?"),
        ("run --env Pendulum-v1 --steps many", "steps is 'many' (--steps)"),
        ("run --env Pendulum-v1 --device cuda:99", "Use --device cpu"),
        ("run", "--env"),
        ("paly", "Did you mean play?"),
        ("play nowhere", "no policy at nowhere"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(words, message, tmp_path, capsys):
    assert command_status(*words.split()) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ") and error.count("\n") == 1 and message in error
    assert os.listdir(tmp_path) == []


def test_check_reports_on_a_sound_env():
    result = inline("check", "--env", "Pendulum-v1")
    assert result.returncode == 0 and "warning" not in result.stdout
    for pattern in (
        r"Box\(-2.0, 2.0",
        r"speed +[\d,]+ steps/s",
        r"memory +\d+ MB",
        r"seed repeats +yes",
        r"time limit +200",
    ):
        assert re.search(pattern, result.stdout)


def test_check_tells_of_a_limit_that_the_env_keeps_by_itself(monkeypatch):
    monkeypatch.setattr("erl.cli.checks.env._STEPS", 50)
    assert "by itself, after up to 5 steps" in dict(check_env(build_config(env=Spaces)).facts)["time limit"]


def test_check_names_what_is_wrong(tmp_path):
    (tmp_path / "my env.py").write_text(
        """import gymnasium, numpy, os
class Env(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def reset(self, seed=None):
        return [numpy.random.default_rng().uniform(5, 6)], {}
    def step(self, action):
        return [0.0], float("nan") if action[0] > 0.9 else 1.0, False, False, {}
"""
    )
    result = inline("check", "--env", "my env.py:Env")
    assert result.returncode == 2 and "the reward is NaN" in result.stderr
    assert re.search(r"seed repeats +no", result.stdout) and "outside its space" in result.stdout
