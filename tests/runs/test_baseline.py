"""Controllers: in `erl.evaluate`, as a run's baseline, and in `play --vary`."""

import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import erl
from erl import seeds
from tests.cli.inline import inline
from tests.support import SMALL_FLAGS, toy, train
from tests.toys.games import Nim, perfect_nim

PLANT = """
import gymnasium, numpy as np

class Plant(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Box(0, 10, (1,))

    def __init__(self, load=1.0):
        self.load = load

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.wanted = 0, self.np_random.uniform(1, 5)
        return np.float32([self.wanted]), {}

    def step(self, action):
        self.t += 1
        error = abs(float(action[0]) - self.load * self.wanted)
        return np.float32([self.wanted]), -error, False, self.t == 4, {"error": error, "is_success": error < 2}

class Ramp:
    def reset(self):
        self.t = 0

    def act(self, observation):
        self.t += 1
        return observation * self.t / 4

tuned = Ramp()
"""


@pytest.fixture
def plant():
    Path("plant.py").write_text(PLANT)
    exec(PLANT, names := {})
    return names


def by_hand(plant, episode_seeds, load=1.0):
    """The ramp misses by 3/4, 2/4 and 1/4 of what is wanted, where the load is 1."""
    wanted = np.array([plant["Plant"]().reset(seed)[0][0] for seed in episode_seeds])
    return -wanted * np.abs(np.arange(1, 5) / 4 - load).sum()


def test_an_object_with_act_is_reset_before_each_episode(plant):
    np.testing.assert_allclose(erl.evaluate(plant["Ramp"](), plant["Plant"], 4), by_hand(plant, range(4)), rtol=1e-5)


def test_each_slot_has_its_own_controller(plant):
    def slots():
        return gymnasium.vector.SyncVectorEnv([plant["Plant"]] * 3)

    np.testing.assert_allclose(erl.evaluate(plant["Ramp"](), slots, 7), by_hand(plant, range(7)), rtol=1e-5)


def test_a_function_plays_and_its_actions_are_clipped(plant):
    assert erl.evaluate(lambda seen: -3, plant["Plant"], 2) == erl.evaluate(lambda seen: [0], plant["Plant"], 2)


def test_a_controller_plays_whoever_is_to_move():
    assert erl.evaluate(lambda seen: {agent: perfect_nim(own) for agent, own in seen.items()}, Nim, 2) == [0, 0]


@pytest.mark.parametrize(("name", "workers"), [("Ramp", 0), ("tuned", 1)])
def test_a_baseline_plays_the_tests_seeds_and_changes_nothing(plant, name, workers):
    run = train("plant.py:Plant", steps=400, baseline=f"plant.py:{name}", workers=workers)
    expected = by_hand(plant, [seeds.episode_seed(0, "test", k) for k in range(3)])
    np.testing.assert_allclose(run.summary["baseline_returns"], expected, rtol=1e-5)
    assert run.summary["test_returns"] == train("plant.py:Plant", steps=400).summary["test_returns"]


@pytest.mark.figures
def test_the_closing_lines_the_report_and_a_sweep_show_the_baseline(plant):
    flags = ["--env", "plant.py:Plant", "--steps", 400, "--workers", 0, "--out", "run", *SMALL_FLAGS]
    said = inline("run", *flags, "--set", "baseline=plant.py:Ramp").stdout
    summary = erl.load_run("run").summary
    leads = np.subtract(summary["test_returns"], summary["baseline_returns"])
    lead, error = map(float, re.search(r"seed by seed: (\S+) ± (\S+)", said).groups())
    assert (lead, error) == pytest.approx((leads.mean(), leads.std(ddof=1) / 3**0.5), rel=0.01)
    assert f"{lead:g} ± {error:g}" in (erl.report("run").path / "report.md").read_text()

    header, *rows = map(str.split, inline("play", "run", "--vary", "load=1,2").stdout.splitlines()[1:])
    assert header[:6] == ["load", "played", "by", "return", "successes", "env/error"]
    assert [row[:2] for row in rows] == [[load, who] for load in "12" for who in ("policy", "baseline")]
    expected = by_hand(plant, range(10), load=2).mean()
    assert [float(rows[3][2]), float(rows[3][4])] == pytest.approx([expected, -expected / 4], rel=0.01)


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (lambda seen: "fast", "the controller gave 'fast'"),
        (lambda seen: 1 / 0, "failed with ZeroDivisionError"),
        ("plant.py:nothing", "nothing"),
        (3, "is no controller"),
    ],
)
def test_a_bad_baseline_is_refused_before_the_run(plant, baseline, message):
    with pytest.raises(erl.ErlError, match=message):
        train("plant.py:Plant", baseline=baseline, out="run")
    assert not Path("run/metrics.csv").exists()


def test_a_game_takes_no_baseline():
    with pytest.raises(erl.ErlError, match="name the script in opponents"):
        train(toy("games.Nim"), baseline=perfect_nim)
