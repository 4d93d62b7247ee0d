import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from erl.envs.unity.behavior import Behavior
from erl.nets.blueprint import ActorConfig, Blueprint
from erl.nets.team import TeamNetwork
from erl.play import Normaliser
from erl.policy.onnx_model import export_onnx
from erl.policy.policy import Policy
from erl.runs.records import write_policy
from erl.specs import EnvSpec
from tests.envs.test_same_task import TimeStamped
from tests.support import ROOT, blueprint_of, cli, train
from tests.toys import modules
from tests.toys.playing import USUAL_FACTS, untrained
from tests.toys.teams import Shifts


def exported(blueprint):
    network = TeamNetwork(blueprint, seed=0)
    network.genome.mul_(3).add_(0.01)  # a linear path starts at zero
    network.normalise_with(
        Normaliser(*np.random.default_rng(0).uniform(0.5, 2, (2, blueprint.spec.vector)).astype("f"))
    )
    export_onnx(policy := Policy(network, USUAL_FACTS), Path("policy.onnx"))
    return policy, onnxruntime.InferenceSession("policy.onnx")


def unity(shapes, continuous, branches, **actor):
    spec = EnvSpec((Behavior("Agent?team=0", shapes, continuous, branches).agent("agent"),), unity=True)
    return exported(Blueprint(spec, ActorConfig(**actor), {"all": (0,)}))


def run(session, inputs):
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


@pytest.mark.parametrize(
    ("name", "behavior", "actor"),
    [
        ("3DBall.onnx", (((8,),), 2, ()), {}),
        ("Basic.onnx", (((20,),), 0, (3,)), {}),
        ("Hallway.onnx", (((105,), (3,)), 0, (5,)), {"memory": "lstm", "sees_action": False}),  # nor does Unity's
    ],
)
def test_an_export_has_the_tensors_of_unitys_own_model(data, name, behavior, actor):
    _, session = unity(*behavior, **actor)
    ours, theirs = onnx.load("policy.onnx"), onnx.load(data / "unity/onnx" / name)

    def tensors(values):
        return {
            v.name: (v.type.tensor_type.elem_type, [d.dim_value for d in v.type.tensor_type.shape.dim][1:])
            for v in values
        }

    assert tensors(ours.graph.input) == tensors(theirs.graph.input)
    extra = {"deterministic_discrete_actions"} if name == "Hallway.onnx" else set()  # which that older model lacks
    assert {k: v for k, v in tensors(ours.graph.output).items() if k not in extra} == tensors(theirs.graph.output)
    assert ours.opset_import[0].version == theirs.opset_import[0].version
    outputs = run(session, {given.name: np.ones((3, *given.shape[1:]), "f") for given in session.get_inputs()})
    for key, value in json.loads((data / "unity/expected.json").read_text())["onnx"][name]["constants"].items():
        assert outputs[key].tolist() == value


def test_the_memory_that_unity_is_told_to_keep_has_room_for_the_last_action():
    _, session = unity(((105,), (3,)), 0, (5,), memory="lstm")
    inputs = {given.name: np.ones((3, *given.shape[1:]), "f") for given in session.get_inputs()}
    outputs = run(session, inputs)
    assert inputs["recurrent_in"].shape == outputs["recurrent_out"].shape == (3, 1, 128 + 5)
    assert outputs["memory_size"].tolist() == [128 + 5]


@pytest.mark.parametrize(
    "actor",
    [
        {},
        {"memory": "lstm", "layer_norm": True},
        {"memory": "gru", "history": 3},
        {"sub_policies": 3},
        {"factory": modules.unbounded_actor},
    ],
    ids="+".join,
)
def test_onnxruntime_acts_as_the_policy_does_in_unity(actor):
    policy, session = unity(((3, 12, 10), (0,), (4,), (2, 3)), 2, (3, 2), **actor)
    rng, shapes = np.random.default_rng(0), {given.name: given.shape[1:] for given in session.get_inputs()}
    memory = {"recurrent_in": np.zeros((1, *shapes["recurrent_in"]), "f")} if "recurrent_in" in shapes else {}
    policy.observation_space.seed(0)
    for _ in range(20):
        observation, mask = policy.observation_space.sample(), rng.random(5) < 0.6
        inputs = {key: (x / 255 if x.ndim == 3 else x)[None].astype("f") for key, x in observation.items()}
        outputs = run(session, inputs | memory | {"action_masks": mask[None].astype("f")})
        memory = memory and {"recurrent_in": outputs["recurrent_out"]}
        continuous, discrete = policy.act(observation, {"action_mask": mask})
        for prefix in "", "deterministic_":
            np.testing.assert_allclose(outputs[f"{prefix}continuous_actions"][0], continuous, atol=1e-4)
            np.testing.assert_array_equal(outputs[f"{prefix}discrete_actions"][0], discrete)


def test_onnxruntime_acts_as_the_policy_does_in_gymnasiums_spaces():
    seen = Dict(a=Box(0, 255, (8, 9, 3), np.uint8), b=Discrete(3, start=2), c=Box(-9, 9, ()))
    done = Tuple(
        [
            Box(np.array([0, -7], "f"), np.array([3, -2], "f")),
            Box(0, 4, (1,), np.int64),
            MultiDiscrete([3, 4], start=[1, -2]),
        ]
    )
    policy, session = exported(blueprint_of((seen, done)))
    seen.seed(0)
    batch = [seen.sample() for _ in range(30)]
    outputs = run(session, {f"obs_{k}": np.array([x[key] for x in batch], "f") for k, key in enumerate("abc")})
    expected = [np.concatenate(policy.act(observation)) for observation in batch]
    np.testing.assert_allclose(
        np.hstack([outputs["continuous_actions"], outputs["discrete_actions"]]), expected, atol=1e-4
    )


def test_the_command_exports_a_run():
    fixture = ROOT / "tests/fixtures/format-1"
    assert cli("export", fixture, "--out", "pendulum.onnx").stdout == "Wrote pendulum.onnx\n"
    expected = json.loads((fixture / "expected.json").read_text())
    (actions,) = onnxruntime.InferenceSession("pendulum.onnx").run(
        None, {"obs_0": np.array(expected["observations"], "f")}
    )
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


def test_a_run_whose_export_fails_sets_its_last_model_aside(monkeypatch, caplog):
    monkeypatch.setattr("erl.policy.onnx_model.export_onnx", lambda *_: 1 / 0)
    blueprint = blueprint_of()
    blueprint = replace(blueprint, spec=replace(blueprint.spec, unity={"behavior": "Ball"}))
    Path("policy.onnx").write_text("an earlier policy")
    write_policy(Policy(TeamNetwork(blueprint, seed=0), USUAL_FACTS), Path())
    assert not Path("policy.onnx").exists() and "No policy.onnx was written" in caplog.text
    assert Path("earlier-policy.onnx").read_text() == "an earlier policy"


def test_time_stamps_reach_the_model_whole():
    policy = train(TimeStamped, steps=400).policy
    export_onnx(policy, Path("policy.onnx"))
    seen = 1.7e9 + np.array([[0.5, -0.5], [-0.5, 0.5]])
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs_0": seen})
    np.testing.assert_allclose(actions, policy.predict(seen)[0], atol=1e-5)
    assert np.ptp(actions, axis=0).all()


class Crew(Shifts):
    possible_agents = ["前锋", "后卫", "A/b", "a_B"]

    def observation_space(self, agent):
        return Box(-1, 1, (1 + self.possible_agents.index(agent),))


def test_agents_whose_names_differ_only_in_odd_letters_get_a_file_each(tmp_path):
    export_onnx(untrained(Crew), tmp_path / "policy.onnx")
    assert len({path.name.lower() for path in tmp_path.glob("*.onnx")}) == 4


def test_a_model_of_an_earlier_policy_is_set_aside_as_the_run_goes_on():
    run = train("Pendulum-v1", steps=400, out="run")
    export_onnx(run.policy, run.path / "policy.onnx")
    train("Pendulum-v1", steps=800, out="run", resume=True)
    assert [path.name for path in run.path.glob("*.onnx")] == ["earlier-policy.onnx"]
