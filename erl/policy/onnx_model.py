"""A policy as ONNX, with normalisation, masking and action scaling inside. See docs/onnx.md for the tensors."""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl.envs.codec.spaces import leaves, path_name
from erl.errors import ErlError, require
from erl.nets.team import TeamNetwork
from erl.policy.module import AgentPath
from erl.policy.policy import Policy
from erl.storage import write_atomically

NAME = "policy.onnx"
_UNITY_OPSET, _OPSET, _IR_VERSION, _UNITY_MODEL_VERSION = 9, 13, 7, 3
_REINSTALL = 'For a release that can, run this in a clone of erl: pip install ".[onnx]"'
_NOT_IN_NAMES = re.compile(r"\W+")
Shapes = dict[str, tuple[int, ...]]


class _Graph(nn.Module):
    """One agent's path, between the tensors that ONNX names."""

    def __init__(self, network: TeamNetwork, agent: int, unity: bool) -> None:
        super().__init__()
        self.network, self.unity = network, unity
        self.path = AgentPath(network, agent, unity)
        self.spec = spec = self.path.spec
        self.memory = network.memory_columns[agent].stop - network.memory_columns[agent].start
        has_gaps = network.spec.unity and "critic_only" in spec.observation_space  # a sensor keeps its number
        self.leaves = {str(leaf.path[0]) if has_gaps else f"obs_{k}": leaf for k, leaf in enumerate(self.path.leaves)}
        self.inputs: Shapes = {
            name: (unity and leaf.image) or tuple(leaf.space["shape"]) for name, leaf in self.leaves.items()
        }
        self.doubles = {name for name, leaf in self.leaves.items() if leaf.offset is not None}
        """The inputs whose values float32 could not tell apart."""
        self.inputs |= {"action_masks": (sum(spec.branches),)} if spec.branches else {}
        self.inputs |= {"recurrent_in": (1, self.memory)} if self.memory else {}
        self.outputs: Shapes = {"continuous_actions": (spec.continuous,)} if spec.continuous else {}
        self.outputs |= {"discrete_actions": (len(spec.branches),)} if spec.branches else {}
        self.outputs |= {"recurrent_out": (1, self.memory)} if self.memory else {}

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.inputs, given, strict=True))
        memory = inputs["recurrent_in"].reshape(-1, self.memory) if self.memory else torch.zeros(1, 0)
        decision = self.path(list(given[: len(self.path.leaves)]), inputs.get("action_masks"), memory)
        outputs = [actions for actions in (decision.continuous, decision.discrete) if actions is not None]
        if self.memory:
            outputs.append(decision.memory.reshape(-1, 1, self.memory))
        return tuple(outputs)

    def examples(self) -> tuple[Tensor, ...]:
        zeros = {name: torch.zeros(2, *shape) for name, shape in self.inputs.items()}
        return tuple(own.double() if name in self.doubles else own for name, own in zeros.items())

    def meanings(self) -> dict[str, str]:
        """For each tensor of observations or actions, which parts of the env's spaces it holds."""
        meanings = {name: path_name("observation", leaf.path) for name, leaf in self.leaves.items()}
        held: dict[str, list[str]] = {}
        for path, leaf in leaves(self.spec.action_space):
            tensor = "continuous_actions" if leaf["type"] == "Box" else "discrete_actions"
            held.setdefault(tensor, []).append(path_name("action", path))
        return meanings | {tensor: ", ".join(names) for tensor, names in held.items()}


def _model(graph: _Graph, action_repeat: int, unread: Shapes) -> Any:
    """`unread` are more sensors to declare. Unity's Inspector warns of any that a model lacks."""
    onnx, file = require("onnx", "onnx"), io.BytesIO()
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of its deprecation, and of Python values that a trace freezes
        try:  # the newer exporter can't write Unity's opset, so pyproject.toml allows only releases with this one
            torch.onnx.export(
                graph.eval(),
                graph.examples(),
                file,  # type: ignore[arg-type]
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_axes={name: {0: "batch"} for name in graph.inputs | graph.outputs},
                opset_version=_UNITY_OPSET if graph.unity else _OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            raise ErlError(
                f"the network can't be written as ONNX: {str(error).splitlines()[0]} Use simpler layers."
            ) from None
        except (ImportError, TypeError) as error:
            raise ErlError(f"PyTorch {torch.__version__} can't write ONNX for erl ({error}). {_REINSTALL}") from None
    model = onnx.load_from_string(file.getvalue())
    body, model.ir_version = model.graph, min(model.ir_version, _IR_VERSION)
    meanings = graph.meanings()
    helper.set_model_props(model, meanings | {"action_repeat": str(action_repeat)})

    def batched(name: str, shape: tuple[int, ...]) -> Any:
        real = onnx.TensorProto.DOUBLE if name in graph.doubles else floats
        kind = onnx.TensorProto.INT64 if "discrete" in name else real
        return helper.make_tensor_value_info(name, kind, ["batch", *shape], doc_string=meanings.get(name, ""))

    def initial(name: str, value: Any) -> None:
        body.initializer.append(onnx.numpy_helper.from_array(np.array(value, np.float32), name))

    def constant(name: str, value: Any) -> Any:
        initial(f"{name}.value", value)
        body.node.append(helper.make_node("Identity", [f"{name}.value"], [name]))
        return helper.make_tensor_value_info(name, floats, np.shape(value))

    outputs = [batched(*pair) for pair in graph.outputs.items()]
    if graph.unity:
        outputs = [constant("version_number", [_UNITY_MODEL_VERSION]), constant("memory_size", [graph.memory])]
        sizes = {"continuous_actions": [graph.spec.continuous], "discrete_actions": [graph.spec.branches]}
        for name, shape in graph.outputs.items():
            outputs.append(batched(name, shape))
            if name in sizes:
                outputs += [constant(f"{name[:-1]}_output_shape", sizes[name]), batched(f"deterministic_{name}", shape)]
                body.node.append(helper.make_node("Identity", [name], [f"deterministic_{name}"]))
    elif graph.spec.branches:
        initial("action_masks", np.ones((1, sum(graph.spec.branches))))  # which makes that input optional
    del body.input[:], body.output[:]  # the exporter drops an unused sensor, and Unity wants them all
    sensors = sorted([*graph.leaves, *unread], key=lambda name: int(name.removeprefix("obs_")))
    body.input.extend(batched(name, (graph.inputs | unread)[name]) for name in dict.fromkeys([*sensors, *graph.inputs]))
    body.output.extend(outputs)
    onnx.checker.check_model(model)
    return model


def export_onnx(policy: Policy, path: Path, unity: bool = False) -> dict[Path, list[str]]:
    """Write a model for each trained actor: the first to `path`, and others beside it. Returns each file's agents."""
    network, files = policy.network, dict[Path, list[str]]()
    trained = network.blueprint.trained_agents
    for agents in (group for side in network.blueprint.groups for group in side if group[0] in trained):
        names = [network.spec.agents[i].name for i in agents]
        stem = f"{path.stem}-{_NOT_IN_NAMES.sub('-', names[0])}" if files else path.stem
        is_taken = stem.casefold() in {file.stem.casefold() for file in files}
        file = path.with_stem(f"{stem}-{agents[0]}" if is_taken else stem)
        graph = _Graph(network, agents[0], unity or network.spec.unity)
        unread = policy._env["critic_sensors"][agents[0]] if network.spec.unity else {}
        write_atomically(file, _model(graph, policy.action_repeat, unread).SerializeToString())
        files[file] = names
    return files
