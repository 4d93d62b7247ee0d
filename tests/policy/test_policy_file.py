import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import erl
from erl.nets.team import TeamNetwork
from erl.policy.policy_file import ActionDistribution, read_policy, write_policy
from tests.support import ROOT, blueprint_of, train
from tests.toys.playing import USUAL_FACTS
from tests.toys.simple import Match

GOOD = ROOT / "tests/fixtures/format-1/policy.safetensors"


def rewritten(change):
    with safetensors.safe_open(GOOD, "numpy") as file:
        description = json.loads(file.metadata()["erl"])
    change(description)
    save_file(load_file(GOOD), "policy.safetensors", {"erl": json.dumps(description)})
    return "policy.safetensors"


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d[:-50],
        lambda d: d[:5],
        lambda d: b"",
        lambda d: (2**60).to_bytes(8, "little") + d[8:],
        lambda d: d[:-1] + b"\x01",
    ],
)
def test_a_damaged_file_is_refused(damage):
    Path("policy.safetensors").write_bytes(damage(GOOD.read_bytes()))
    with pytest.raises(erl.ErlError, match="damaged"):
        erl.load_policy("policy.safetensors")


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d["actor"].update(hidden=[10**6, 10**6]),
        lambda d: d["actor"].update(sub_policies=10**9),
        lambda d: d["actor"].update(history=10**9),
        lambda d: d["actor"].update(memory="lstm", memory_size=10**7),
        lambda d: d["agents"][0]["observation_space"].update(shape=[10**12]),
        lambda d: d["agents"][0].update(
            action_space={"type": "Discrete", "shape": [], "dtype": "int64", "n": 10**12, "start": 0}
        ),
    ],
)
def test_absurd_sizes_are_refused_before_anything_is_built(change):
    with pytest.raises(erl.ErlError, match="claims sizes"):
        erl.load_policy(rewritten(change))


def test_loading_runs_no_code_that_the_file_names():
    Path("trap.py").write_text("open('sprung', 'w').close()")
    policy = erl.load_policy(
        rewritten(lambda d: (d["actor"].update(factory="trap.py:x"), d["env"].update(name="trap.py:x")))
    )
    with pytest.raises(erl.ErlError, match="Name the env yourself"):
        erl.evaluate(policy)
    assert not Path("sprung").exists()


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(erl.ErlError, match="Upgrade erl"):
        erl.load_policy(rewritten(lambda d: d.update(format=99)))


OBSERVED = st.sampled_from(
    [Box(-1, 1, (1,)), Box(-1, 1, (7,)), Discrete(3), Box(0, 255, (4, 4, 1), np.uint8), Dict(a=Box(0, 1, (3, 9, 9)))]
)
ACTED = st.sampled_from([Box(-1, 1, (1,)), Box(-1, 1, (5,)), Discrete(2), MultiDiscrete([2, 9])])
ACTORS = st.fixed_dictionaries(
    {
        "hidden": st.lists(st.integers(1, 5), max_size=2),
        "layer_norm": st.booleans(),
        "history": st.integers(1, 40),
        "memory": st.sampled_from([None, "gru", "lstm"]),
        "memory_size": st.integers(1, 9),
        "image_features": st.integers(1, 9),
        "sub_policies": st.integers(1, 3),
        "share": st.booleans(),
    }
)


@settings(max_examples=150)
@given(st.lists(st.tuples(OBSERVED, ACTED), min_size=1, max_size=3), ACTORS)
def test_whatever_was_saved_loads(spaces, actor):
    network = TeamNetwork(blueprint_of(*spaces, **actor), seed=1)
    write_policy(Path("policy.safetensors"), network, USUAL_FACTS, ActionDistribution())
    loaded = read_policy(Path("policy.safetensors"), None, None)[0]
    np.testing.assert_equal(loaded.players(), network.players())


def test_a_run_with_a_long_history_plays_and_resumes():
    run = train(Match, steps=400, set={"actor.history": 8})
    assert erl.load_policy(run.path).act(np.zeros(2)).shape == (2,)
    assert erl.train(Match, resume=run.path, steps=500, workers=0).summary["steps"] == 500
