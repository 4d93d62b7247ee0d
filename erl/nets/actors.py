"""Actors: from an agent's features [B, features] to raw outputs [B, action], which `heads` makes actions."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from erl.nets import flat
from erl.nets.blueprint import Activation, Blueprint
from erl.nets.factories import build_module, check_output, unit_box
from erl.specs import AgentSpec

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU}


def mlp(widths: Sequence[int], activation: Activation, layer_norm: bool, zero_biases: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for k, (n_in, n_out) in enumerate(pairwise(widths)):
        if k and layer_norm:
            layers.append(nn.LayerNorm(n_in))
        if k:
            layers.append(_ACTIVATIONS[activation]())
        layers.append(linear := nn.Linear(n_in, n_out))
        if zero_biases:
            nn.init.zeros_(linear.bias)
    return nn.Sequential(*layers)


class LinearPathMLP(nn.Sequential):
    """`MLP(x) + W x` (Srouji et al., 2018). `W` starts at zero, and no gradient reaches it."""

    def __init__(self, layers: nn.Sequential, inputs: int, outputs: int) -> None:
        super().__init__(*layers)
        self.linear_path = nn.Parameter(torch.zeros(outputs, inputs))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) + features @ self.linear_path.detach().T


class SubPolicies(nn.Module):
    """A master picks one of several actors (after MLSH, Frans et al., 2018).

    The features are two percepts: the present one, and the one at the master's last turn. Its choice holds
    between turns because the second does.
    """

    def __init__(self, master: nn.Module, subs: Sequence[nn.Module], percept: int) -> None:
        super().__init__()
        self.master, self.subs, self.percept = master, nn.ModuleList(subs), percept

    def logits(self, features: Tensor) -> Tensor:
        return self.master(features[:, self.percept :])

    def forward(self, features: Tensor, choice: Tensor | None = None) -> Tensor:
        """choice: [B, subs], one-hot; by default the master's best."""
        if choice is None:
            best = self.logits(features).argmax(dim=1, keepdim=True)
            choice = (best == torch.arange(len(self.subs), device=best.device)).to(features.dtype)
        present = features[:, : self.percept]
        return (torch.stack([sub(present) for sub in self.subs], dim=2) * choice.unsqueeze(1)).sum(dim=2)


class OwnActor(nn.Module):
    """A user's module, which returns actions and logits. This undoes the tanh that the head will apply."""

    def __init__(self, module: nn.Module, continuous: int) -> None:
        super().__init__()
        self.module, self.continuous = module, continuous

    def forward(self, features: Tensor) -> Tensor:
        output = self.module(features)
        if not self.continuous:
            return output
        action = output[:, : self.continuous]
        inside = action.clamp(-0.995, 0.995)
        # Linear beyond the bounds, so that the penalty can pull an unbounded output back.
        raw = 0.5 * ((1 + inside) / (1 - inside)).log() + 10 * (action - inside)
        return torch.cat([raw, output[:, self.continuous :]], dim=1)


def build_actor(blueprint: Blueprint, agent: AgentSpec, output_scale: float = 1.0) -> nn.Module:
    config, widths = blueprint.config, blueprint.widths(agent)

    def built_in(outputs: int) -> nn.Sequential:
        network = mlp([*widths[:-1], outputs], config.activation, config.layer_norm, config.zero_biases)
        network[-1].get_parameter("weight").data.mul_(output_scale)
        return network

    def one() -> nn.Module:
        if config.factory is None:
            return built_in(agent.action)
        module = build_module(
            "actor.factory", config.factory, unit_box(widths[0], float("inf")), unit_box(agent.action)
        )
        check_output("actor.factory", module, [(widths[0],)], [(agent.action,)])
        return OwnActor(module, agent.continuous)

    if blueprint.has_linear_path:
        return LinearPathMLP(built_in(agent.action), widths[0], agent.action)
    if config.sub_policies == 1:
        return one()
    return SubPolicies(built_in(config.sub_policies), [one() for _ in range(config.sub_policies)], widths[0])


@torch.no_grad()
def make_orthogonal(network: nn.Sequential, last_gain: float, seed: int) -> None:
    """New weights, as policy gradients like them (Engstrom et al., 2020)."""
    layers = [layer for layer in network if isinstance(layer, nn.Linear)]
    with flat.seeded(seed):
        for layer in layers:
            gain = last_gain if layer is layers[-1] else math.sqrt(2)
            layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
            layer.bias.zero_()
