"""From an agent's observations to the features that its actor and the critics see.

The encoder holds all that is not an MLP on the present: cameras, history and the recurrent core. The critic's
loss trains it and the whole population shares it, so genomes stay small and carry no state.
"""

from math import prod

import torch
from torch import Tensor, nn

from erl.nets.blueprint import ActorConfig, Blueprint
from erl.nets.factories import build_module, check_output, unit_box
from erl.specs import AgentSpec, spans

LARGE_IMAGE = 10_000
"""Values in an image, from which its convolutions are most of an update's work."""


class _ChannelsLast(nn.Conv2d):
    """The same convolution, on a layout in which it and those after it run a third faster."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.contiguous(memory_format=torch.channels_last))


def camera(shape: tuple[int, int, int], config: ActorConfig) -> nn.Module:
    """Halves the image until it is at most 6 pixels across. [B, *shape] in [0, 1] -> [B, image_features]."""
    if config.encoder_factory is not None:
        spaces = unit_box(shape, low=0.0), unit_box(config.image_features)
        module = build_module("actor.encoder_factory", config.encoder_factory, *spaces)
        check_output("actor.encoder_factory", module, [shape], [(config.image_features,)])
        return module
    (channels, height, width), layers = shape, list[nn.Module]()
    while min(height, width) > 1 and (not layers or max(height, width) > 6):
        wider = 32 if layers else 16
        kind = _ChannelsLast if not layers and prod(shape) >= LARGE_IMAGE else nn.Conv2d
        layers += [convolution := kind(channels, wider, 4, stride=2, padding=1), nn.ReLU()]
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        nn.init.zeros_(convolution.get_parameter("bias"))
        channels, height, width = wider, height // 2, width // 2
    summary = nn.Linear(channels * height * width, config.image_features)
    return nn.Sequential(*layers, nn.Flatten(), summary, nn.LayerNorm(config.image_features), nn.Tanh())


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
            self.core = {"lstm": nn.LSTM, "gru": nn.GRU}[config.memory](
                self.width, config.memory_size, batch_first=True
            )
        state = config.memory_size * {"lstm": 2, "gru": 1, None: 0}[config.memory]
        counted = self.history > 1 or self.hold > 0
        held = blueprint.percept(agent) if self.hold else 0
        self._count, self._frames, self._state, self._held = spans(
            [counted, self.width * (self.history - 1), state, held]
        )
        self.memory_size: int = self._held.stop

    def frame(self, vector: Tensor, pixels: Tensor) -> Tensor:
        """vector: [B, vector], normalised; pixels: [B, pixels] in [0, 1]."""
        if not self.images:
            return vector
        views = zip(self.cameras, self.images, spans(map(prod, self.images)), strict=True)
        seen = [camera(pixels[:, span].reshape(-1, *shape)) for camera, shape, span in views]
        return torch.cat([vector, *seen] if vector.shape[1] else seen, dim=1)

    def forward(self, vector: Tensor, pixels: Tensor, last: Tensor, age: Tensor) -> Tensor:
        """Features of row `last` [B] of windows [B, L, ...] that each lie within one episode.

        `age` [B] is that row's step in its episode. The rows before it warm the core's state up from zero.
        """
        frames = self.frame(vector.flatten(0, 1), pixels.flatten(0, 1)).unflatten(0, vector.shape[:2])
        if not self.memory_size:
            return frames[:, 0]
        outputs = [] if self.core is None else [self.core(frames)[0]]
        each = torch.arange(len(frames), device=frames.device)

        def percept(row: Tensor) -> list[Tensor]:
            recent = [frames[each, (row - lag).clamp(min=0)] for lag in reversed(range(self.history))]
            return recent + [output[each, row] for output in outputs]

        held = percept((last - age % self.hold).clamp(min=0)) if self.hold else []
        return torch.cat(percept(last) + held, dim=1)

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
            state = _recur(self.core, frame, memory[:, self._state])
            percept = torch.cat([percept, state[:, : self.core.hidden_size]], dim=1)
            kept.append(state)
        if self.hold:
            turn = (count - self.hold * ((count + 0.5) / self.hold).floor() < 0.5).to(frame.dtype)
            kept.append(held := turn * percept + (1 - turn) * memory[:, self._held])
            percept = torch.cat([percept, held], dim=1)
        return percept, torch.cat(kept, dim=1)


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
