import os
import shutil
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest
from gymnasium import wrappers

import erl
from erl.collect.collector import Collector, Setup
from erl.config.layers import build_config
from erl.play import Batch, Job
from erl.runs.opening.parts import env_source
from tests.cli.inline import inline
from tests.support import SMALL_FLAGS, assert_same_run, toy, train
from tests.toys.simple import Match

MATCH, POINT = toy("simple.Match"), toy("goals.Point")
OWN = """
import gymnasium

class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount

def negated(observation):
    return -observation
"""
CONFIG = f"""
env: {MATCH}
wrappers:
  - {{name: own.py:Bonus, amount: 100}}
  - {{name: TransformObservation, func: own.py:negated, observation_space: null}}
  - {{name: FrameStackObservation, stack_size: 2}}
"""


def play(policy, env, seed):
    (observation, _), total, done = env.reset(seed=seed), 0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, done = total + reward, terminated or truncated
    return total


def test_a_run_with_wrappers_equals_one_in_an_env_that_was_wrapped_by_hand():
    def by_hand():
        return wrappers.FrameStackObservation(wrappers.TransformReward(Match(), lambda r: 0.5 * r + 1), 2)

    listed = [{"name": "ScaleReward", "scale": "0.5", "shift": 1}, {"name": "FrameStackObservation", "stack_size": 2}]
    ours, theirs = train(MATCH, wrappers=listed, steps=700), train(by_hand, steps=700)
    assert_same_run(ours.path, theirs.path)
    expected = pytest.approx([play(ours.policy, by_hand(), seed) for seed in (0, 1)], abs=1e-4)
    assert erl.evaluate(ours.path, MATCH, 2) == expected
    assert erl.evaluate(ours.path, by_hand, 2, wrappers=[]) == expected
    assert erl.evaluate(ours.policy.module, MATCH, 2) == expected


def test_your_own_wrappers_follow_a_project_to_workers_play_and_export(monkeypatch):
    Path("project").mkdir()
    Path("project/own.py").write_text(OWN)
    Path("project/config.yaml").write_text(CONFIG)
    train(config="project/config.yaml", steps=400, out="project/run")
    monkeypatch.chdir(shutil.move("project", "moved"))
    run = erl.train(resume="run", steps=600, workers=1)
    assert 990 < run.summary["test_return"] < 1000
    assert "return 99" in inline("play", run.path).stdout
    assert 990 < erl.evaluate(erl.load_run(run.path).policy, MATCH, 1)[0] < 1000
    said = inline("export", run.path).stdout
    assert "must repeat" in said and "own.py:negated" in said and "FrameStackObservation(stack_size=2)" in said
    assert "Bonus" not in said
    with pytest.raises(erl.ErlError, match="no code that a policy file names is run"):
        erl.evaluate(erl.load_policy(run.path), MATCH)


def test_a_function_from_python_must_be_passed_again_to_resume():
    listed = [{"name": wrappers.TransformReward, "func": lambda reward: 1.0}]
    assert train(MATCH, wrappers=listed, steps=100, out="run").summary["test_return"] == 10
    with pytest.raises(erl.ErlError, match="Pass it again from Python"):
        erl.train(resume="run", steps=200, workers=0)
    assert erl.train(resume="run", steps=200, workers=0, wrappers=listed).summary["steps"] == 200


@pytest.mark.parametrize(
    ("env", "text", "width"),
    [
        (POINT, "{name: DropObservation, keys: [achieved_goal, observation]}", 3),
        (toy("goals.many_points"), "[{name: DropObservation, keys: observation}, {name: ScaleReward, scale: 2}]", 6),
        (POINT, "[FlattenObservation, {name: DtypeObservation, dtype: float32}]", 7),
        (MATCH, "[{name: ReshapeObservation, shape: [2, 1]}, {name: RescaleAction, min_action: 0, max_action: 1}]", 2),
    ],
)
def test_arguments_that_yaml_can_write_are_enough(env, text, width):
    with closing(Collector(Setup(env_source(build_config(env=env, set=[f"wrappers={text}"]))))) as collector:
        (episode,) = collector.play(Batch([Job((None,), 0)], limit=3))
    assert episode.segment.vector.shape[1] == width


@pytest.mark.parametrize(
    ("env", "text", "message"),
    [
        (MATCH, "[FlatenObservation]", "Did you mean FlattenObservation?"),
        (MATCH, "[{scale: 2}]", "is not a wrapper's name"),
        (MATCH, "[missing.py:Wrapper]", "there is no file"),
        (MATCH, "[{name: FrameStackObservation, size: 2}]", "It takes stack_size, padding_type"),
        (MATCH, "[{name: TransformReward, scale: 2}]", "use ScaleReward"),
        (MATCH, "[{name: ScaleReward, scale: big}]", "scale is 'big'"),
        (MATCH, "[GrayscaleObservation]", "doesn't fit the env"),
        (POINT, "[{name: DropObservation, keys: [speed]}]", "no key 'speed', only 'achieved_goal'"),
        (toy("goals.many_points"), "[{name: TimeLimit, max_episode_steps: 2}]", "for a vector env"),
        ("pettingzoo:mpe2.simple_spread_v4", "[ClipAction]", "wraps only Gymnasium envs"),
        ("unity:editor", "[ClipAction]", "don't apply to a Unity scene"),
    ],
)
def test_a_bad_wrapper_gets_one_message_and_writes_nothing(env, text, message):
    result = inline("run", "--env", env, "--set", f"wrappers={text}", "--workers", 0, *SMALL_FLAGS)
    assert result.returncode == 2 and message in result.stderr and result.stderr.count("\n") == 1
    assert not os.listdir()


def test_evaluate_takes_other_wrappers():
    policy = train("Pendulum-v1", steps=10, set={"test.episodes": 0}).policy
    listed = [{"name": "TimeLimit", "max_episode_steps": 7}, {"name": "ScaleReward", "scale": 3}]
    expected = 3 * play(policy, gymnasium.make("Pendulum-v1", max_episode_steps=7), seed=0)
    assert erl.evaluate(policy, episodes=1, wrappers=listed) == pytest.approx([expected], rel=1e-4)
