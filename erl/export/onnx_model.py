"""A policy as ONNX, with normalisation, masking and action scaling inside. See docs/unity.md for the tensors."""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl.envs.actions import ActionCodec, Choices, Continuous
from erl.envs.observations import Leaf, ObservationCodec, channels_first
from erl.envs.spaces import field
from erl.errors import ErlError, require
from erl.export.policy import Policy
from erl.nets.team import TeamNetwork
from erl.storage import write_atomically

NAME = "policy.onnx"
_UNITY_OPSET, _OPSET, _IR_VERSION, _UNITY_MODEL_VERSION = 9, 13, 7, 3
Shapes = dict[str, tuple[int, ...]]


def _floats(values: Any) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32)


class _Graph(nn.Module):
    """One agent's way from its sensors to its actions. Unity's images are channel-first floats in [0, 1]."""

    def __init__(self, network: TeamNetwork, agent: int, unity: bool) -> None:
        super().__init__()
        self.network, self.agent, self.unity, self.spec = network, agent, unity, network.spec.agents[agent]
        self.leaves, self.actions = (
            ObservationCodec(self.spec.observation_space).leaves,
            ActionCodec(self.spec.action_space),
        )
        self.memory = network.memory_columns[agent].stop - network.memory_columns[agent].start
        spec = self.spec
        self.inputs: Shapes = {
            f"obs_{k}": (unity and leaf.image) or tuple(leaf.space["shape"]) for k, leaf in enumerate(self.leaves)
        }
        self.mask_sensor = next((k for k, leaf in enumerate(self.leaves) if leaf.path == ("action_mask",)), None)
        self.inputs |= {"action_masks": (sum(spec.branches),)} if spec.branches else {}
        self.inputs |= {"recurrent_in": (1, self.memory)} if self.memory else {}
        self.outputs: Shapes = {"continuous_actions": (spec.continuous,)} if spec.continuous else {}
        self.outputs |= {"discrete_actions": (len(spec.branches),)} if spec.branches else {}
        self.outputs |= {"recurrent_out": (1, self.memory)} if self.memory else {}

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        inputs, sensors = dict(zip(self.inputs, given, strict=True)), list(zip(self.leaves, given, strict=False))
        vector = [self._numbers(leaf, x) for leaf, x in sensors if leaf.width]
        pixels = [self._pixels(leaf, x) for leaf, x in sensors if leaf.image]
        nothing = torch.zeros(1, 0)
        memory = inputs["recurrent_in"].reshape(-1, self.memory) if self.memory else nothing
        numbers, images = (torch.cat(parts, dim=1) if parts else nothing for parts in (vector, pixels))
        features, memory = self.network.step(self.agent, numbers, images, memory)
        raw, outputs = self.network.actor(self.agent)(features), []
        if self.spec.continuous:
            parts = [part for part in self.actions.parts if isinstance(part, Continuous) and len(part.low)]
            outputs.append(torch.cat([self._scaled(part, raw[:, part.columns].tanh()) for part in parts], dim=1))
        if self.spec.branches:
            allowed = inputs["action_masks"]
            if self.mask_sensor is not None and self.leaves[self.mask_sensor].width == sum(self.spec.branches):
                allowed = allowed * given[self.mask_sensor].flatten(1)
            logits, first = raw[:, self.spec.continuous :], self.spec.continuous
            top = 1 + 2 * logits.abs().sum(dim=1, keepdim=True)  # a branch with nothing allowed keeps its order
            logits = logits - top * (1 - allowed)
            choices = [part for part in self.actions.parts if isinstance(part, Choices)]
            picks = [
                logits[:, b.start - first : b.stop - first].argmax(dim=1, keepdim=True)
                for c in choices
                for b in c.branches
            ]
            starts = [start for part in choices for start in part.start]
            outputs.append(torch.cat(picks, dim=1) + torch.tensor(starts) if any(starts) else torch.cat(picks, dim=1))
        return (*outputs, *[memory.reshape(-1, 1, self.memory) for _ in range(bool(self.memory))])

    def _numbers(self, leaf: Leaf, x: Tensor) -> Tensor:
        if not leaf.one_hot:
            return x.reshape(-1, leaf.width)
        sizes, starts = field(leaf.space, "n", int), field(leaf.space, "start", int)
        x = x.reshape(-1, len(sizes))
        gaps = [
            x[:, k : k + 1] - _floats(np.arange(n) + start)
            for k, (n, start) in enumerate(zip(sizes, starts, strict=True))
        ]
        return (1 - torch.cat(gaps, dim=1).abs()).relu()

    def _pixels(self, leaf: Leaf, x: Tensor) -> Tensor:
        if not self.unity:
            x = (x if channels_first(leaf.space) else x.permute(0, 3, 1, 2)) * (255 / leaf.space["high"])
            x = (x + 0.5).floor() / 255  # as it was stored in training
        return x.reshape(-1, int(np.prod(leaf.space["shape"])))

    def _scaled(self, part: Continuous, inside: Tensor) -> Tensor:
        values = _floats(part.centre) + _floats(part.half) * inside
        values = (values + 0.5).floor() if part.integer else values
        return torch.min(torch.max(values, _floats(part.low)), _floats(part.high))


def _model(graph: _Graph) -> Any:
    onnx, file = require("onnx", "onnx"), io.BytesIO()
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:  # the tracing exporter, since the newer one can't write an opset as old as Unity's
            torch.onnx.export(
                graph.eval(),
                tuple(torch.zeros(2, *shape) for shape in graph.inputs.values()),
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
    model = onnx.load_from_string(file.getvalue())
    body, model.ir_version = model.graph, min(model.ir_version, _IR_VERSION)

    def batched(name: str, shape: tuple[int, ...]) -> Any:
        return helper.make_tensor_value_info(
            name, onnx.TensorProto.INT64 if "discrete" in name else floats, ["batch", *shape]
        )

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
    body.input.extend(batched(*pair) for pair in graph.inputs.items())
    body.output.extend(outputs)
    onnx.checker.check_model(model)
    return model


def export_onnx(policy: Policy, path: Path, unity: bool = False) -> dict[Path, list[str]]:
    """Write a model for each actor: the first to `path`, and any others beside it. Returns each file's agents."""
    network, files = policy._network, dict[Path, list[str]]()
    for agents in (group for side in network.blueprint.groups for group in side):
        names = [network.spec.agents[i].name for i in agents]
        file = path.with_stem(f"{path.stem}-{re.sub(r'[^A-Za-z0-9_]+', '-', names[0])}") if files else path
        write_atomically(file, _model(_Graph(network, agents[0], unity or network.spec.unity)).SerializeToString())
        files[file] = names
    return files
