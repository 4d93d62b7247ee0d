"""A policy in an env that is not quite the one it was trained in."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import erl
from erl.envs.codec.fit import check_fit
from erl.envs.source import EnvSource
from erl.nets.blueprint import ActorConfig
from erl.policy.policy_file import read_spec
from tests.toys.awkward import Spaces
from tests.toys.playing import untrained
from tests.toys.simple import Match
from tests.toys.teams import Shifts


class Keyed(gymnasium.Env):
    """The same task, in whichever order its keys are listed. Its mask is flat, so that follows the keys."""

    def __init__(self, direction=1):
        seen = {"a": Box(-1, 1, (2,)), "b": Discrete(3), "c": Box(0, 1, (5, 5, 1)), "d": Box(0, 1, (6, 6, 1))}
        done = {"w": Box(0, 2, (1,)), "x": Discrete(2), "y": Box(-1, 1, (2,)), "z": Discrete(3)}
        self.drawn, self.direction = Dict(seen), direction
        self.observation_space, self.action_space = (Dict(list(space.items())[::direction]) for space in (seen, done))

    def reset(self, *, seed=None, options=None):
        self.drawn.seed(seed)
        self.t = 0
        return self.drawn.sample(), {"action_mask": np.concatenate([[0, 1], [1, 1, 0]][:: self.direction])}

    def step(self, action):
        assert self.t or (action["x"] == 1 and action["z"] != 2)
        self.t += 1
        reward = action["w"][0] + 2 * action["x"] + action["y"] @ [3, 4] + 5 * action["z"]
        return self.drawn.sample(), reward, self.t == 4, False, {}


class Backwards(Shifts):
    possible_agents = Shifts.possible_agents[::-1]


@pytest.mark.parametrize(("own", "other"), [(Keyed, partial(Keyed, -1)), (Shifts, Backwards)])
def test_keys_and_agents_are_matched_by_name_and_never_by_position(own, other):
    policy = untrained(own)
    assert erl.evaluate(policy, other, 4) == erl.evaluate(policy, own, 4)
    with pytest.raises(erl.ErlError, match=r"order differs|early, steady, late for the policy and late, steady"):
        check_fit(policy.network.spec, EnvSource(other).open().spec, "this env")


def test_a_side_is_scored_by_its_own_agents_in_any_order():
    policy = untrained(Shifts, sides={"first": ("early",), "rest": ("steady", "late")})
    assert erl.evaluate(policy, Backwards, side="first") == erl.evaluate(policy, Shifts, side="first")


UNIT = Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("own", "other", "message"),
    [
        ((Dict(a=UNIT), UNIT), (Dict(b=UNIT), UNIT), r"\['a'\] is numbers .* and absent in the env.*\['b'\]"),
        ((Box(0, 1, (2, 3)), UNIT), (Box(0, 1, (3, 2)), UNIT), r"\(2, 3\) for the policy and .* \(3, 2\)"),
        ((Discrete(2), UNIT), (UNIT, UNIT), "a choice among 2 .* and numbers"),
        ((UNIT, UNIT), (UNIT, Box(-2, 2, (2,))), "from -1 to 1 for the policy and .* from -2 to 2"),
        ((UNIT, Discrete(3)), (UNIT, Discrete(3, start=1)), "starting at 0 for the policy and .* starting at 1"),
        ((UNIT, MultiDiscrete([2, 3])), (UNIT, MultiDiscrete([3, 2])), r"\[2, 3\] .* \[3, 2\]"),
        ((Box(0, 1, (6, 6, 3)), UNIT), (Box(0, 255, (6, 6, 3)), UNIT), "0 to 1 with .* 0 to 255 with"),
        ((Box(0, 1, (6, 6, 3)), UNIT), (Box(0, 1, (3, 6, 6)), UNIT), "channels last .* channels first"),
        ((UNIT, UNIT), (UNIT, Box(-np.inf, np.inf, (2,))), "Give the env's action_space the bounds"),
    ],
)
def test_another_meaning_is_refused_with_both_sides_shown(own, other, message):
    with pytest.raises(erl.ErlError, match=message):
        erl.evaluate(untrained(Spaces(*own)), Spaces(*other))


def test_float_types_may_differ_and_other_observation_bounds_get_a_warning(caplog):
    policy = untrained(Spaces(UNIT, Box(-0.4, 0.4, (2,))))
    assert erl.evaluate(policy, Spaces(Box(-9, 9, (2,), float), Box(-0.4, 0.4, (2,), float)), 1) == [15]
    assert "from -1 to 1 for the policy and from -9 to 9 in the env" in caplog.text


def test_the_spec_of_a_policy_is_read_without_its_factory(tmp_path):
    actor = ActorConfig(factory=lambda seen, done: torch.nn.Linear(seen.shape[0], done.shape[0]))
    untrained(Keyed, actor=actor).save("policy.safetensors")
    assert read_spec(tmp_path) == EnvSource(Keyed).open().spec


@pytest.mark.parametrize("flat", [True, False])
def test_a_policy_reads_stacked_frames_as_it_was_trained_to(flat, tmp_path, monkeypatch):
    def make():
        space = Box(0, 1, (6, 6, 3))
        frames = gymnasium.wrappers.TransformObservation(Match(3), lambda x: np.full(space.shape, abs(x[0])), space)
        return gymnasium.wrappers.FrameStackObservation(frames, 2)

    with monkeypatch.context() as patch:
        if flat:  # as the first release read them
            patch.setattr("erl.envs.codec.reading.mark_stacks", lambda space: space)
        untrained(make).save("policy.safetensors")
    policy, env, total = erl.load_policy(tmp_path), make(), 0
    assert policy.network.spec.vector == (216 if flat else 0)
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        observation, reward, *_ = env.step(policy.act(observation))
        total += reward
    assert erl.evaluate(policy, make, 1) == pytest.approx([total], rel=1e-4)
    check_fit(read_spec(tmp_path), EnvSource(make).like(read_spec(tmp_path)).open().spec, "this env")


def ticking(length):
    return gymnasium.wrappers.TransformReward(Match(length), lambda _: 1.0)


@pytest.mark.parametrize(("trained_cap", "cut"), [(10, 10), (None, 2000)])
def test_a_cut_is_named_with_the_argument_that_lifts_it(trained_cap, cut, caplog):
    policy = untrained(Match, {"max_episode_steps": trained_cap})
    assert erl.evaluate(policy, ticking(2100), 2) == [cut] * 2
    (message,) = caplog.messages
    assert f"{cut:,} steps" in message and "evaluate's max_episode_steps" in message
    assert erl.evaluate(policy, ticking(2100), 1, max_episode_steps=3000) == [2100]
    assert len(caplog.messages) == 1


def test_a_longer_limit_from_training_does_not_stretch_another_env(caplog):
    policy = untrained(Match, {"max_episode_steps": 50})
    assert erl.evaluate(policy, gymnasium.wrappers.TimeLimit(ticking(99), 20), 1) == [20]
    assert "up to 50 steps, and this env's own limit is 20" in caplog.text


@pytest.mark.parametrize("env", [Match, Keyed, Shifts])
@pytest.mark.parametrize("method", ["act", "predict"])
def test_the_pair_from_reset_is_recognised(env, method):
    with pytest.raises(erl.ErlError, match=r"\(observation, info\).*observation alone"):
        getattr(untrained(env), method)(env().reset(seed=0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": 3}, "load_policy"),
        ({"policy": "~nobody-at-all/run"}, "no such user"),
        ({"env": 3}, "not an env"),
        ({"episodes": "3"}, "whole number"),
        ({"seed": -1}, "at least 0"),
        ({"env_kwargs": [1]}, "a dict"),
    ],
)
def test_a_wrong_argument_of_evaluate_is_named(arguments, message):
    with pytest.raises(erl.ErlError, match=message):
        erl.evaluate(**{"policy": untrained(Match), "env": Match} | arguments)
