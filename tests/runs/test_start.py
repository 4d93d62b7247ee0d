"""What a run keeps of the policy and the env that it started with."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformObservation
from safetensors.numpy import load_file
from torch import nn

import erl
from erl.seeds import episode_seed
from tests.cli.inline import contents
from tests.support import assert_same_run, small, train
from tests.toys.awkward import Spaces
from tests.toys.simple import Match

UNIT = Box(-1, 1, (2,))


@pytest.mark.parametrize("without", [None, "policy.safetensors", "checkpoint/start.safetensors"])
def test_resuming_in_other_spaces_is_refused_and_changes_nothing(without):
    train(Spaces(Dict(a=UNIT), UNIT), out="run", steps=50)
    if without:
        Path("run", without).unlink()
    before = contents("run")
    for observed, acted, message in [
        (Dict(a=Box(-1, 1, (3,))), UNIT, r"shape \(2,\) for the policy and .* \(3,\) in the env"),
        (Dict(b=UNIT), UNIT, r"\['a'\] is .* absent in the env"),
        (Dict(a=Box(-9, 9, (2,))), UNIT, "-1 to 1 for the policy and from -9 to 9 in the env"),
        (Dict(a=UNIT), Box(0, 1, (2,)), "-1 to 1 for the policy and .* from 0 to 1 in the env"),
    ]:
        with pytest.raises(erl.ErlError, match=f"can't be continued.*{message}"):
            train(Spaces(observed, acted), out="run", resume=True, steps=100)
        assert contents("run") == before


def test_a_run_resumes_as_it_would_have_gone_on_when_keys_are_listed_in_another_order():
    def keyed(keys):
        space = Dict([(key, Box(-1, 1, (1,))) for key in keys])
        return TransformObservation(Match(), lambda x: {"a": x[:1], "b": x[1:]}, space)

    train(keyed("ab"), out="straight", steps=800)
    train(keyed("ab"), out="resumed", steps=500)
    train(keyed("ba"), out="resumed", steps=800, resume=True)
    assert_same_run("straight", "resumed")


def half_frozen(observed, acted):
    norm = nn.BatchNorm1d(8)
    norm.running_mean.normal_()
    return nn.Sequential(nn.Linear(2, 8).requires_grad_(False), norm, nn.Tanh(), nn.Linear(8, acted.shape[0]))


FROZEN = {"actor.factory": f"{__file__}:half_frozen", "test.episodes": 1}
FROZEN |= {"exploration.warmup_steps": 20, "rollout.round_steps": 30}


def frozen_weights(folder):
    weights = load_file(Path(folder, "policy.safetensors"))
    return [weights[f"actors.0.module.{name}"] for name in ("0.weight", "1.running_mean")]


def test_frozen_weights_reach_the_workers_and_outlive_the_run_that_they_came_from():
    first = train(Match, out="first", steps=20, set=FROZEN)
    weights, policy = frozen_weights("first"), first.policy
    options = {"init_from": "first", "seed": 1, "set": FROZEN}
    straight = train(Match, out="straight", steps=100, **options)
    train(Match, out="resumed", steps=60, **options)
    with erl.Trainer(**small(Match, out="killed", steps=100, **options)) as trainer:
        observations = torch.rand(5, 2)
        torch.testing.assert_close(trainer.policy.module(observations), policy.module(observations))
        shutil.copytree("killed", "unsaved")
    shutil.rmtree("first")
    train(Match, out="resumed", steps=100, resume=True, workers=1, **options)
    train(Match, out="unsaved", steps=100, resume=True, **options)
    for folder in "resumed", "unsaved":
        assert_same_run("straight", folder)
    np.testing.assert_equal(frozen_weights("straight"), weights)
    test_seed = episode_seed(1, "test", 0)
    assert erl.evaluate(straight.policy, Match, 1, test_seed) == pytest.approx(straight.summary["test_returns"])


def test_starting_from_a_policy_with_another_action_repeat_is_not_silent(caplog):
    train(Match, init_from=train(Match, steps=20, action_repeat=2).path, steps=20)
    assert "trained with action_repeat=2, and this run has 1" in caplog.text


def good_module():
    module = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    module.load_state_dict({"0.weight": 1.3 * torch.eye(2), "0.bias": torch.zeros(2)})
    return module


def test_a_resume_inside_the_warm_up_keeps_the_start_of_a_run_with_no_learner():
    options = {"config": "es", "init_from": good_module().state_dict(), "set": {"actor.hidden": []}, "steps": 900}
    unbroken = train(Match, **options)
    train(Match, **options, out="broken", callback=lambda trainer: trainer.stop())
    assert_same_run(erl.train(Match, resume="broken", workers=0).path, unbroken.path)
    assert unbroken.summary["test_return"] > -0.5


@pytest.mark.parametrize("size", [1e-4, 10])
def test_a_start_acts_as_it_was_given_and_the_scales_then_follow_the_run(size):
    def env():
        return TransformObservation(Match(), lambda seen: np.float32(size) * seen, Box(-size, size, (2,)))

    module = good_module()
    module[0].weight.data /= size
    seen = np.float32([0.3, -0.6]) * np.float32(size)
    with erl.Trainer(**small(env, init_from=module.state_dict(), pop_size=0, set={"actor.hidden": []})) as trainer:
        while trainer._run.training.is_warming_up:
            trainer.round()
        np.testing.assert_allclose(trainer.policy.act(seen), np.tanh([0.39, -0.78]), atol=1e-4)
        np.testing.assert_allclose(trainer._run.training.network.normaliser.scale, 3**0.5 / size, rtol=0.15)
