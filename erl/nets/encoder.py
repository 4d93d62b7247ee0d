"""From an agent's observations to the features that its actor and the critics see.

The encoder holds all that is not an MLP on the present: cameras, history and the recurrent core. The critic's
loss trains it and the whole population shares it, so genomes stay small and carry no state.
"""

from math import prod

import torch
from torch import Tensor, nn

from erl.nets.blueprint import Blueprint
from erl.nets.cameras import camera
from erl.specs import AgentSpec, spans


class Encoder(nn.Module):
    """`forward` rebuilds features from stored rows, and `step` builds the same ones as an episode goes."""

    def __init__(self, blueprint: Blueprint, agent: AgentSpec) -> None:
        super().__init__()
        config = blueprint.config
        self.images, self.history, self.width = agent.images, config.history, blueprint.frame(agent)
        self.hold = config.sub_policy_steps if config.sub_policies > 1 else 0
        self.cameras = nn.ModuleList(camera(shape, config) for shape in agent.images)
        self.core: nn.RNNBase | None = None
        if config.memory:
            kind = {"lstm": nn.LSTM, "gru": nn.GRU}[config.memory]
            self.core = kind(blueprint.core_inputs(agent), config.memory_size, batch_first=True)
            nn.init.zeros_(self.core.get_parameter("weight_ih_l0")[:, self.width :])  # it learns to use the action
        self.sees_action = bool(config.memory) and config.sees_action
        state = config.memory_size * {"lstm": 2, "gru": 1, None: 0}[config.memory]
        counted = self.history > 1 or self.hold > 0
        held = blueprint.percept(agent) if self.hold else 0
        widths = [counted, self.width * (self.history - 1), state, held, agent.action * self.sees_action]
        self._count, self._frames, self._state, self._held, self._action = spans(widths)
        self.memory_size: int = self._action.stop

    def frame(self, vector: Tensor, pixels: Tensor) -> Tensor:
        """vector: [B, vector], normalised; pixels: [B, pixels] in [0, 1]."""
        if not self.images:
            return vector
        views = zip(self.cameras, self.images, spans(map(prod, self.images)), strict=True)
        seen = [camera(pixels[:, span].reshape(-1, *shape)) for camera, shape, span in views]
        return torch.cat([vector, *seen] if vector.shape[1] else seen, dim=1)

    def forward(self, vector: Tensor, pixels: Tensor, place: Tensor, age: Tensor, action: Tensor) -> Tensor:
        """The features of B rows, from S windows [S, L, ...] that each lie within one episode.

        Row b is at `place[b]` in window b % S, and `age[b]` is its step in its episode. The core starts from zero.
        """
        frames = self.frame(vector.flatten(0, 1), pixels.flatten(0, 1)).unflatten(0, vector.shape[:2])
        if not self.memory_size:
            return frames[:, 0]
        inputs = frames
        if self.sees_action:
            inputs = torch.cat([frames, nn.functional.pad(action[:, :-1], (0, 0, 1, 0))], dim=2)
        outputs = [] if self.core is None else [self.core(inputs)[0]]
        window = torch.arange(len(place), device=frames.device) % len(frames)

        def percept(row: Tensor) -> list[Tensor]:
            recent = [frames[window, (row - lag).clamp(min=0)] for lag in reversed(range(self.history))]
            return recent + [output[window, row] for output in outputs]

        held = percept((place - age % self.hold).clamp(min=0)) if self.hold else []
        return torch.cat(percept(place) + held, dim=1)

    def step(self, vector: Tensor, pixels: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """memory: [B, memory_size], zeros at an episode's start. Returns the features and the next memory."""
        percept = frame = self.frame(vector, pixels)
        if not self.memory_size:
            return percept, memory
        count, kept = memory[:, self._count], []
        if self._count.stop:
            kept.append(count + 1)
        if self.history > 1:
            first = (count < 0.5).to(frame.dtype)
            earlier = memory[:, self._frames] + first * torch.cat([frame] * (self.history - 1), dim=1)
            percept = torch.cat([earlier, frame], dim=1)
            kept.append(percept[:, self.width :])
        if self.core is not None:
            inputs = torch.cat([frame, memory[:, self._action]], dim=1) if self.sees_action else frame
            state = _recur(self.core, inputs, memory[:, self._state])
            percept = torch.cat([percept, state[:, : self.core.hidden_size]], dim=1)
            kept.append(state)
        if self.hold:
            turn = (count - self.hold * ((count + 0.5) / self.hold).floor() < 0.5).to(frame.dtype)
            kept.append(held := turn * percept + (1 - turn) * memory[:, self._held])
            percept = torch.cat([percept, held], dim=1)
        if self.sees_action:
            kept.append(memory[:, self._action])
        return percept, torch.cat(kept, dim=1)

    def with_action(self, memory: Tensor, action: Tensor) -> Tensor:
        """The memory that `step` gave, once the agent has chosen its action [B, action]."""
        return torch.cat([memory[:, : self._action.start], action], dim=1) if self.sees_action else memory


def _recur(core: nn.RNNBase, x: Tensor, state: Tensor) -> Tensor:
    """One step of the core, written out in operations that any ONNX runtime has. The output comes first."""
    n = core.hidden_size
    weight_in, weight_state, bias_in, bias_state = core.parameters()
    h = state[:, :n]
    given, carried = nn.functional.linear(x, weight_in, bias_in), nn.functional.linear(h, weight_state, bias_state)
    gates = given + carried
    first, second = gates[:, :n].sigmoid(), gates[:, n : 2 * n].sigmoid()
    if isinstance(core, nn.GRU):
        return (1 - second) * (given[:, 2 * n :] + first * carried[:, 2 * n :]).tanh() + second * h
    cell = second * state[:, n:] + first * gates[:, 2 * n : 3 * n].tanh()
    return torch.cat([gates[:, 3 * n :].sigmoid() * cell.tanh(), cell], dim=1)
