import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import erl
from erl.config import yaml_types
from erl.config.layers import build_config
from erl.config.paths import is_free_form, with_paths
from erl.system.plain import from_plain
from tests.support import train
from tests.toys.simple import Match

KWARGS = {
    "goal": (2, (3, [4])),
    "weights": np.array([[0.1, np.inf]], np.float32),
    "nothing": np.zeros((0, 3), np.int8),
    "scale": np.float32(0.1),
    "flag": np.True_,
    "walls": {(0, 1), (2, 2)},
    "prizes": {(0, 1): 5.0, None: 1},
    "levels": {1: "easy", 2: {"size": (3, 3)}},
    "map": Path("maps/a.txt"),
    "others": [b"\0", range(3), 1j, frozenset("a"), -float("inf")],
}
SEEN = []


def recording(**kwargs):
    SEEN.append(repr(kwargs))
    return Match()


@dataclasses.dataclass
class Rules:
    size: int = 3


def test_arguments_keep_their_types_through_json_and_yaml():
    stored = build_config(env_kwargs=KWARGS).stored()
    assert repr(from_plain(json.loads(json.dumps(stored["env_kwargs"], allow_nan=False)))) == repr(KWARGS)
    Path("c.yaml").write_text(yaml_types.dump(stored))
    assert repr(build_config("c.yaml").env_kwargs) == repr(KWARGS)


def test_a_resumed_or_evaluated_env_gets_the_same_arguments_passed_again_or_not(monkeypatch):
    monkeypatch.setattr("erl.envs.source.find_env", lambda name: recording)
    SEEN.clear()
    run = train("Recording-v0", steps=100, env_kwargs=KWARGS)
    erl.train(resume=run.path, steps=150, workers=0)
    erl.train(resume=run.path, steps=200, workers=0, env_kwargs=KWARGS)
    erl.evaluate(run.path, episodes=1)
    assert SEEN[-4:] == [repr(KWARGS)] * 4
    texts = {name: KWARGS[name] for name in ("levels", "map", "others")}
    erl.evaluate(erl.load_policy(run.path), episodes=1, env_kwargs=texts)
    assert SEEN[-1] == repr(KWARGS)
    with pytest.raises(erl.ErlError, match=r"env_kwargs\.goal was"):
        erl.train(resume=run.path, env_kwargs={"goal": (2, 4)})


@pytest.mark.parametrize("value", [Rules(), [1, {"rules": Rules()}], json.loads, np.zeros(60_000)], ids=type)
def test_what_cannot_be_stored_is_asked_for_by_its_key(value, monkeypatch):
    monkeypatch.setattr("erl.envs.source.find_env", lambda name: recording)
    run = train("Recording-v0", steps=50, env_kwargs={"extra": value})
    with pytest.raises(erl.ErlError, match=r"env_kwargs\.extra .* Pass it again"):
        erl.train(resume=run.path, steps=100, workers=0)
    erl.train(resume=run.path, steps=100, workers=0, env_kwargs={"extra": value})
    assert SEEN[-1] == repr({"extra": value})


def test_a_config_passed_on_keeps_the_users_objects():
    assert build_config(build_config(env_kwargs={"rules": Rules()})).env_kwargs == {"rules": Rules()}


def test_a_method_is_code_and_its_options_are_the_users_own():
    assert with_paths(("learner", "method"), "own.py:Mine", Path.absolute) == f"{Path.cwd()}/own.py:Mine"
    assert is_free_form(("evolution", "options", "factory"))
    assert with_paths(("evolution", "options", "factory"), "own.py:f", Path.absolute) == "own.py:f"
