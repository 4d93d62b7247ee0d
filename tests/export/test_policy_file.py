import json
from pathlib import Path

import pytest
import safetensors
from safetensors.numpy import load_file, save_file

import erl
from tests.support import ROOT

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
