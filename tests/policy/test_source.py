"""The C header and the NumPy file, held to `policy.act`."""

import ctypes
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from tests.cli.inline import command_status, inline
from tests.support import toy, train

WATTS = Box(np.float32([0, -5]), np.float32([24_000, 5]))
CASES = {
    "the default": (Box(250, 400, (3,)), WATTS, {}),
    "history": (Box(-9, 9, (2, 2)), WATTS, {"history": 3, "activation": "elu", "hidden": [7, 5, 9]}),
    "choices": (
        Dict(mode=Discrete(3, start=-1), level=Box(0, 1, (2,)), dials=MultiDiscrete([2, 4])),
        MultiDiscrete([3, 4], start=[1, -2]),
        {"history": 2, "activation": "tanh", "layer_norm": False},
    ),
    "one choice": (Discrete(5), Discrete(4), {"hidden": []}),
    "whole numbers": (Box(-1, 1, (2,)), Box(0, 9, (2,), np.int64), {"linear_path": False}),
}
WRAPPER = """#include "policy.h"
static erl_state state;
void reset(void) { erl_reset(&state); }
void act(const float *observation, float *action) { erl_act(&state, observation, action); }
"""


class Spaces(gymnasium.Env):
    def __init__(self, case):
        self.observation_space, self.action_space, _ = CASES[case]
        self.observation_space.seed(0)

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, True, {}


def tolerance(case):
    return 1e-5 * np.max(getattr(CASES[case][1], "high", 1))


def exported(case, kind):
    """A policy with lively weights, and two episodes of observations."""
    actor = {f"actor.{key}": value for key, value in CASES[case][2].items()}
    policy = train(Spaces, env_kwargs={"case": case}, steps=150, set=actor, config="sac").policy
    policy.network.genome.normal_(std=0.4, generator=torch.Generator().manual_seed(0))
    policy.save("policy.safetensors")
    assert command_status("export", "policy.safetensors", "--format", kind) == 0
    return policy, [[CASES[case][0].sample() for _ in range(8)] for _ in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_the_numpy_file_acts_as_the_policy_does(case):
    policy, episodes = exported(case, "numpy")
    theirs = runpy.run_path("policy.py")["Policy"]()
    for episode in episodes:
        policy.reset(), theirs.reset()
        for seen in episode:
            got, expected = theirs.act(seen), policy.act(seen)
            assert CASES[case][1].contains(got) and got.dtype == expected.dtype
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=tolerance(case))


@pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")
@pytest.mark.parametrize("case", CASES)
def test_the_c_header_acts_as_the_policy_does(case):
    policy, episodes = exported(case, "c")
    Path("wrapper.c").write_text(WRAPPER)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "wrapper.c", "-o", "policy.so", "-lm"], check=True)
    library = ctypes.CDLL(str(Path("policy.so").resolve()))
    for episode in episodes:
        policy.reset(), library.reset()
        for seen in episode:
            parts = [seen[key] for key in policy.observation_space] if isinstance(seen, dict) else [seen]
            flat, expected = np.concatenate([*map(np.ravel, parts)], dtype="f"), np.ravel(policy.act(seen))
            action = np.zeros(len(expected), "f")
            library.act(flat.ctypes, action.ctypes)
            np.testing.assert_allclose(action, expected, rtol=1e-4, atol=tolerance(case))


def test_the_numpy_file_imports_nothing_else():
    exported("the default", "numpy")
    code = "import sys, policy; policy.Policy().act([300] * 3); assert not {'torch', 'erl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_is_no_mlp_of_one_agent_is_sent_to_onnx():
    run = train("erl/Catch-v0", steps=5)
    result = inline("export", run.path, "--format", "c")
    assert result.returncode == 2 and "this has images. Use --format onnx" in result.stderr


def test_an_export_replaces_no_other_source_and_is_set_aside_when_the_policy_changes():
    train(toy("simple.Match"), steps=20, out="run")
    Path("mine.py").write_text("print(1)")
    assert command_status("export", "run", "--out", "mine.py") == 2 and Path("mine.py").read_text() == "print(1)"
    assert command_status("export", "run", "--format", "c") == 0
    train(toy("simple.Match"), steps=600, out="run", resume=True)
    assert [file.name for file in Path("run").glob("*.h")] == ["earlier-policy.h"]
