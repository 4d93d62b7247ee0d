"""A policy as PyTorch modules: from batches of raw observations to the env's own actions."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erl.envs.codec.actions import ActionCodec, Continuous, Discrete
from erl.envs.codec.observations import Leaf, ObservationCodec, channels_first, white
from erl.envs.codec.spaces import assemble, field, leaves, path_name
from erl.errors import ErlError, did_you_mean
from erl.nets.team import TeamNetwork
from erl.play import Sampling


def untrained(agent: str) -> ErlError:
    return ErlError(f"the policy never learned to play {agent}, who was a fixed opponent. Leave its observation out.")


class Decision(NamedTuple):
    continuous: Tensor | None
    """[B, continuous], in the space's bounds."""
    discrete: Tensor | None
    """[B, branches], counted from each space's `start`."""
    memory: Tensor


class AgentPath:
    """One agent's path from its sensors to its actions, in operations that ONNX's opset 9 has.

    With `unity`, images come as Unity gives them: channel-first floats in [0, 1].
    """

    def __init__(self, network: TeamNetwork, agent: int, unity: bool = False) -> None:
        self.network, self.agent, self.unity = network, agent, unity
        self.spec = network.spec.agents[agent]
        self.leaves = ObservationCodec(self.spec.observation_space).leaves
        self.actions = ActionCodec(self.spec.action_space)
        self._mask_sensors = self._find_mask_sensors()

    def __call__(
        self, sensors: list[Tensor], allowed: Tensor | None, memory: Tensor, noise: Tensor | None = None
    ) -> Decision:
        """sensors: floats [B, *shape] for each leaf; allowed: [B, options] of 0 and 1; memory: [B, the agent's]."""
        pairs = list(zip(self.leaves, sensors, strict=True))
        vector = [self._numbers(leaf, x) for leaf, x in pairs if leaf.width]
        pixels = [self._pixels(leaf, x) for leaf, x in pairs if leaf.image]
        numbers, images = (torch.cat(parts, dim=1) if parts else torch.zeros(1, 0) for parts in (vector, pixels))
        features, memory = self.network.step(self.agent, numbers, images, memory)
        raw = self.network.actor(self.agent)(features)
        continuous = discrete = None
        inside = raw.tanh() if noise is None else (raw.tanh() + noise).clamp(-1, 1)
        raw = raw if noise is None else raw + noise
        if self.spec.continuous:
            parts = [part for part in self.actions.parts if isinstance(part, Continuous) and len(part.low)]
            continuous = torch.cat([self._scaled(part, inside[:, part.columns]) for part in parts], dim=1)
        if self.spec.branches:
            if self._mask_sensors:
                observed = torch.cat([sensors[k].flatten(1) for k in self._mask_sensors], dim=1)
                allowed = observed if allowed is None else allowed * observed
            discrete = self._picks(raw[:, self.spec.continuous :], allowed)
        if self.network.encoder(self.agent).sees_action:
            memory = self.network.encoder(self.agent).with_action(memory, self._as_stored(inside, discrete))
        return Decision(continuous, discrete, memory)

    def _as_stored(self, inside: Tensor, picks: Tensor | None) -> Tensor:
        """[B, action]: the values in [-1, 1], then the choices one-hot."""
        parts = [inside[:, : self.spec.continuous]] if self.spec.continuous else []
        if picks is not None:
            starts = [start for part in self.actions.parts if isinstance(part, Discrete) for start in part.start]
            parts.append(_one_hot(picks.to(inside.dtype), self.spec.branches, starts))
        return torch.cat(parts, dim=1)

    def _find_mask_sensors(self) -> list[int]:
        """The leaves that hold an action mask, flat or nested like the action space, in the order of the options."""
        found = {leaf.path[1:]: k for k, leaf in enumerate(self.leaves) if leaf.path[:1] == ("action_mask",)}
        choices = [path for path, leaf in leaves(self.spec.action_space) if leaf["type"] != "Box"]
        sensors = [found[path] for path in ([()] if () in found else choices) if path in found]
        return sensors if sum(self.leaves[k].width for k in sensors) == sum(self.spec.branches) else []

    def _numbers(self, leaf: Leaf, x: Tensor) -> Tensor:
        if leaf.offset is not None:
            centred = x.reshape(-1, leaf.width).double() - torch.from_numpy(leaf.offset).to(x.device)
            return centred.to(self.network.shift.dtype)
        if not leaf.one_hot:
            return x.reshape(-1, leaf.width)
        sizes, starts = field(leaf.space, "n", int), field(leaf.space, "start", int)
        return _one_hot(x.reshape(-1, len(sizes)), sizes, starts)

    def _pixels(self, leaf: Leaf, x: Tensor) -> Tensor:
        if not self.unity:
            if not channels_first(leaf.space):
                x = x.permute(0, 1, 4, 2, 3) if leaf.space.get("stacked") else x.permute(0, 3, 1, 2)
            levels = x * (255 / white(leaf.space))
            if not leaf.space.get("unrounded"):
                levels = levels.clamp(0, 255)
                rounded = (levels + 0.5).floor()  # as it was stored in training
                levels = levels + (rounded - levels).detach() if levels.requires_grad else rounded
            x = levels / 255
        return x.reshape(-1, prod(leaf.space["shape"]))

    def _scaled(self, part: Continuous, inside: Tensor) -> Tensor:
        values = _constant(part.centre, inside) + _constant(part.half, inside) * inside
        values = (values + 0.5).floor() if part.integer else values
        return torch.min(torch.max(values, _constant(part.low, inside)), _constant(part.high, inside))

    def _picks(self, logits: Tensor, allowed: Tensor | None) -> Tensor:
        if allowed is not None:
            top = 1 + 2 * logits.abs().sum(dim=1, keepdim=True)  # a branch with nothing allowed keeps its order
            logits = logits - top * (1 - allowed)
        choices = [part for part in self.actions.parts if isinstance(part, Discrete)]
        first = self.spec.continuous
        branches = [logits[:, b.start - first : b.stop - first] for part in choices for b in part.branches]
        picks = torch.cat([branch.argmax(dim=1, keepdim=True) for branch in branches], dim=1)
        starts = [start for part in choices for start in part.start]
        return picks + torch.tensor(starts, device=picks.device) if any(starts) else picks


def _one_hot(values: Tensor, sizes: Any, starts: Any) -> Tensor:
    """[B, options], of whole numbers [B, choices] as floats."""
    options = [_constant(np.arange(size) + start, values) for size, start in zip(sizes, starts, strict=True)]
    gaps = [values[:, k : k + 1] - own for k, own in enumerate(options)]
    return (1 - torch.cat(gaps, dim=1).abs()).relu()


def _constant(values: np.ndarray, like: Tensor) -> Tensor:
    return torch.tensor(np.array(values), dtype=like.dtype, device=like.device)


class PolicyModule(nn.Module):
    """Observations and actions are nested as the env's are, with a tensor [B, *shape] for each leaf.

    A team's are a dict by agent or a list. Box actions of floats are differentiable, and all others are int64.
    """

    def __init__(self, network: TeamNetwork, env_facts: dict[str, Any], sampling: Sampling | None = None) -> None:
        super().__init__()
        self.sampling = sampling
        """How a stochastic policy draws its actions. Set it to None for the likeliest ones."""
        self.network, self.env_facts = network, env_facts
        self.memory_size = network.memory_size
        self._paths = [AgentPath(network, agent) for agent in range(len(network.spec.agents))]

    def forward(self, observations: Any, action_masks: Any = None) -> Any:
        """action_masks: [B, options], true where allowed; for a team, one for each agent."""
        if self.memory_size:
            raise ErlError(
                "this policy remembers earlier steps, so its actions depend on more than the observations. "
                "Call actions, memory = module.step(observations, memory), with memory=None as episodes start."
            )
        return self.step(observations, None, action_masks)[0]

    def step(self, observations: Any, memory: Tensor | None = None, action_masks: Any = None) -> tuple[Any, Tensor]:
        """The actions and the next memory, [B, memory_size]. A row of zeros, or None for all, starts an episode."""
        seen = {i: own for i, own in self._by_agent(observations).items() if own is not None}
        for agent in seen.keys() - self.network.blueprint.trained_agents:
            raise untrained(self.network.spec.agents[agent].name)
        masks = {} if action_masks is None else self._by_agent(action_masks)
        sensors = {i: [self._sensor(leaf, own) for leaf in self._paths[i].leaves] for i, own in seen.items()}
        sizes = {len(x) for own in sensors.values() for x in own}
        if len(sizes) != 1:
            raise ErlError(f"the observations have batch sizes {sorted(sizes)}. Give them all the same.")
        if memory is None:
            memory = self.network.shift.new_zeros(sizes.pop(), self.memory_size)
        memories = [memory[:, columns] for columns in self.network.memory_columns]
        actions = {}
        for i, own in sensors.items():
            allowed = None if masks.get(i) is None else self._floats(masks[i])
            decision = self._paths[i](own, allowed, memories[i], self._noise(i, len(memory)))
            actions[i] = self._action(self._paths[i].actions, decision, len(memory))
            memories[i] = decision.memory
        return self._packed(actions), torch.cat(memories, dim=1)

    def fresh_network(self) -> TeamNetwork:
        """A copy on the CPU. In a module that was copied or moved, the genome is no longer a view of the weights."""
        return self.network.copy("cpu")

    def _noise(self, agent: int, batch: int) -> Tensor | None:
        """[B, the agent's action], from PyTorch's own generator. The largest of logits with Gumbel noise is a draw."""
        if self.sampling is None:
            return None
        spec = self.network.spec
        scale = self._floats(self.sampling.scale[spec.action_columns[agent]])
        noise, values = torch.randn_like(scale.expand(batch, -1)), spec.agents[agent].continuous
        noise[:, values:] = -torch.empty_like(noise[:, values:]).exponential_().log()
        return scale * noise

    def _floats(self, values: Any) -> Tensor:
        return torch.as_tensor(values).to(self.network.shift)

    def _doubles(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.network.shift.device)

    def _sensor(self, leaf: Leaf, observations: Any) -> Tensor:
        name, shape = path_name("observations", leaf.path), leaf.space["shape"]
        try:
            for key in leaf.path:
                observations = observations[key]
            x = self._floats(observations) if leaf.offset is None else self._doubles(observations)
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise ErlError(f"{name} can't be read ({error!r}). Nest tensors as observation_space does.") from None
        if not x.ndim or list(x.shape[1:]) != shape:
            raise ErlError(f"{name} has shape {list(x.shape)}. Give a batch: [{', '.join(['B', *map(str, shape)])}].")
        return x

    def _action(self, codec: ActionCodec, decision: Decision, batch: int) -> Any:
        parts, branch = [], 0
        for part in codec.parts:
            if isinstance(part, Discrete):
                assert decision.discrete is not None
                values = decision.discrete[:, branch : branch + len(part.branches)]
                branch += len(part.branches)
            else:
                values = torch.zeros(batch, 0) if decision.continuous is None else decision.continuous[:, part.columns]
                values = values.long() if part.integer else values
            parts.append(values.reshape(batch, *part.shape))
        return assemble(codec.space, iter(parts).__next__)

    def _by_agent(self, given: Any) -> dict[int, Any]:
        """By the agent's place in the team. A dict may leave agents out."""
        spec = self.network.spec
        names = [agent.name for agent in spec.agents]
        if spec.packing == "single":
            return {0: given}
        if spec.packing == "list" and isinstance(given, list | tuple) and len(given) == len(names):
            return dict(enumerate(given))
        if spec.packing == "list" or not isinstance(given, Mapping):
            raise ErlError(f"this policy plays a team. Give it a {spec.packing} for {', '.join(names)}.")
        for name in map(str, given):
            if name not in names:
                raise ErlError(f"{name} is not one of this policy's agents.{did_you_mean(name, names)}")
        return {names.index(str(name)): own for name, own in given.items()}

    def _packed(self, actions: dict[int, Any]) -> Any:
        spec = self.network.spec
        if spec.packing == "dict":
            return {spec.agents[i].name: action for i, action in actions.items()}
        return actions[0] if spec.packing == "single" else [actions.get(i) for i in range(len(spec.agents))]
