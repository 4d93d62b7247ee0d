import copy
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from gymnasium.vector.utils import batch_space, iterate
from torch import nn

import erl
from erl.nets.blueprint import ActorConfig
from erl.policy.onnx_model import export_onnx
from tests.toys.awkward import Spaces
from tests.toys.playing import untrained
from tests.toys.simple import Match
from tests.toys.teams import Lists, Shifts

STACK = Box(0, 255, (2, 6, 7, 3), np.uint8)
SPACES = [
    (Box(-1, 1, (2, 3)), Box(0, 5, (2, 2))),
    (Discrete(4, start=1), Discrete(3, start=-1)),
    (Dict(stack=STACK, frame=Box(0, 1, (6, 7, 3)), n=MultiDiscrete([2, 3])), Box(0, 3, (2,), np.int64)),
    (Tuple([MultiBinary(2), Box(-1, 1, ())]), Dict(a=MultiDiscrete([2, 3]), b=Box(-2, 2, (1,)), c=MultiBinary(2))),
    (Dict(action_mask=MultiBinary(3), x=Box(-1, 1, (2,))), Discrete(3)),
]


def arrays(value):
    if isinstance(value, dict):
        return {key: arrays(part) for key, part in value.items()}
    return tuple(map(arrays, value)) if isinstance(value, tuple) else value.detach().numpy()


@pytest.mark.parametrize(("seen", "done"), SPACES)
def test_the_module_acts_as_the_policy_does(seen, done):
    policy, batches = untrained(Spaces(seen, done)), batch_space(seen, 6)
    batches.seed(0)
    batch = batches.sample()
    actions = iterate(batch_space(done, 6), arrays(policy.module(batch)))
    for observation, action in zip(iterate(batches, batch), actions, strict=True):
        np.testing.assert_allclose(flatten(done, action), flatten(done, policy.act(observation)), atol=1e-4)


@pytest.mark.parametrize(("seen", "done"), SPACES)
def test_any_module_gets_the_envs_observations_and_gives_its_actions(seen, done):
    ours, theirs = Spaces(seen, done), Spaces(seen, done)
    policy = untrained(ours)
    erl.evaluate(policy, ours, 2)
    erl.evaluate(nn.Sequential(policy.module), theirs, 2)
    np.testing.assert_allclose(theirs.got, ours.got, atol=1e-4)


def test_gradients_match_finite_differences_and_reach_the_weights():
    module = copy.deepcopy(untrained("Pendulum-v1").module).double()
    observations = torch.linspace(-1, 1, 6, dtype=torch.float64).reshape(2, 3).requires_grad_()
    assert torch.autograd.gradcheck(module, observations)
    module(observations).sum().backward()
    assert all(weight.grad.any() for name, weight in module.named_parameters() if "linear_path" not in name)


@pytest.mark.parametrize("env", ["Pendulum-v1", "erl/Masked-v0", Shifts, Lists])
def test_a_policy_its_module_and_its_file_have_the_same_returns(env):
    policy = untrained(env)
    policy.save("policy.safetensors")
    assert erl.evaluate(policy.module, env, 2) == erl.evaluate(policy, env, 2) == erl.evaluate(".", env, 2)


def test_a_changed_copy_of_the_module_is_evaluated_with_its_own_weights():
    module, idle = copy.deepcopy(untrained(Match).module), nn.Linear(2, 2)
    for weight in *module.parameters(), *idle.parameters():
        nn.init.zeros_(weight)
    assert erl.evaluate(module, Match, 2) == erl.evaluate(idle, Match, 2)


def test_a_teams_module_takes_and_gives_what_its_env_does():
    policy, (observations, infos) = untrained(Shifts), Shifts().reset(seed=0)
    batch = {agent: own[None] for agent, own in observations.items()}
    actions = policy.module(batch, action_masks={"steady": [infos["steady"]["action_mask"]]})
    expected = policy.act(observations, infos)
    assert {k: v.item() for k, v in actions.items()} == pytest.approx({k: v.item() for k, v in expected.items()})
    policy = untrained(Lists)
    assert erl.evaluate(nn.Sequential(policy.module), Lists) == pytest.approx(erl.evaluate(policy, Lists), abs=1e-4)


def test_memory_is_passed_explicitly():
    policy, memory = untrained(Match, actor=ActorConfig(memory="gru", history=2)), None
    for observation in torch.linspace(-1, 1, 8).reshape(4, 1, 2):
        action, memory = policy.module.step(observation, memory)
        np.testing.assert_allclose(action.detach()[0], policy.act(observation[0]), atol=1e-5)
    with pytest.raises(erl.ErlError, match=r"module\.step"):
        policy.module(observation)
    assert erl.evaluate(policy.module, Match, 2) == erl.evaluate(policy, Match, 2)


def test_a_module_scores_what_a_plain_loop_gives_it():
    torch.manual_seed(0)
    module, env = nn.Sequential(nn.Linear(3, 1), nn.Dropout(), nn.Tanh()), gymnasium.make("Pendulum-v1")
    (score,) = erl.evaluate(module, "Pendulum-v1", 1, seed=4)
    assert module.training
    observation, total = env.reset(seed=4)[0], 0
    for _ in range(200):
        observation, reward, *_ = env.step(module.eval()(torch.tensor(observation)[None])[0].detach().numpy())
        total += reward
    assert score == pytest.approx(total, rel=1e-4)


@pytest.mark.parametrize(
    ("module", "env", "message"),
    [
        (nn.Linear(5, 1), "Pendulum-v1", r"failed on observations of shape \[1, 3\]"),
        (nn.Linear(3, 2), "Pendulum-v1", r"shape \[1, 2\], and the env's actions have \[1, 1\]"),
        (nn.Linear(4, 1), "CartPole-v1", "the options are 0 to 1"),
        (nn.Linear(3, 1), None, "needs an env"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(module, env, message):
    with pytest.raises(erl.ErlError, match=message):
        erl.evaluate(module, env)


def test_an_export_names_its_inputs_and_its_repeat():
    space = Dict(stack=STACK, target=Box(-1, 1, (1,)))
    policy = untrained(partial(Spaces, space), {"action_repeat": 2})
    export_onnx(policy, Path("policy.onnx"))
    model = onnx.load("policy.onnx")
    named = {"obs_0": "observation['stack']", "obs_1": "observation['target']"}
    assert {given.name: given.doc_string for given in model.graph.input} == named
    assert {p.key: p.value for p in model.metadata_props} == named | {
        "continuous_actions": "action",
        "action_repeat": "2",
    }
    space.seed(0)
    seen = space.sample()
    inputs = {"obs_0": np.float32(seen["stack"][None]), "obs_1": seen["target"][None]}
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    np.testing.assert_allclose(actions[0], policy.act(seen), atol=1e-4)
