"""Mutations that look at the parent's actions: to size a step, to shape it, or to let a critic choose among several."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from erl.errors import ErlError
from erl.evolution.mutation import normal, uniform
from erl.nets.architecture import Architecture, States, map_states

Critic = Callable[[States, Tensor], Tensor]

_PAPER_BATCH = 256


def values(critic: Critic, states: States, actions: Tensor) -> Tensor:
    """states, actions: [P, B, ...] -> [P, B]."""
    q = critic(map_states(lambda own: own.flatten(0, 1), states), actions.flatten(0, 1))
    if q.numel() != actions.shape[0] * actions.shape[1]:
        raise ErlError(f"critic(states, actions) should return [B] or [B, 1], one value a state; got {list(q.shape)}.")
    return q.reshape(actions.shape[:2]).nan_to_num(-torch.inf)


def _directions(parents: Tensor, arch: Architecture, bias_rate: float, last_layer: bool, rng: Generator) -> Tensor:
    """[P, D]: a random one for each parent."""
    weights, biases = arch.mask("weight", like=parents), arch.mask("bias", like=parents)
    has_weights = any(part.role == "weight" for part in arch.parts)
    with_biases = uniform(len(parents), 1, like=parents, rng=rng) < (bias_rate if has_weights else 1)
    direction = normal(*parents.shape, like=parents, rng=rng) * (weights + biases * with_biases)
    if last_layer and has_weights:
        direction[:, : max(part.columns.start for part in arch.parts if part.role == "weight")] = 0
    return direction


def _perturb(
    parents: Tensor, direction: Tensor, arch: Architecture, states: States, actions: Tensor, size: float
) -> Tensor:
    """A step from each parent along its direction, scaled so that its actions change by `size`, root mean square."""

    def log_excess(log_scale: Tensor) -> Tensor:
        change = arch.forward(parents + log_scale.exp().to(parents) * direction, states) - actions
        rms = change.float().flatten(1).square().mean(dim=1, keepdim=True).sqrt()
        return (rms / size).log().nan_to_num(3).clamp(-4, 4)

    # Two secant steps on log(change) against log(scale), which is a line of slope 1 until tanh saturates.
    first = torch.full((len(parents), 1), 0.1 * size, device=parents.device).log()
    first_excess = log_excess(first)
    second = first - first_excess
    second_excess = log_excess(second)
    slope = ((second_excess - first_excess) / (second - first)).nan_to_num(1).clamp(0.5, 2)
    largest = 1 + parents.float().square().mean(dim=1, keepdim=True).sqrt()  # for parents that no step moves
    return parents + torch.minimum((second - second_excess / slope).exp(), largest).to(parents) * direction


@torch.no_grad()
def action_mutation(
    parents: Tensor, arch: Architecture, states: States, *, rng: Generator, size: float = 0.1, bias_rate: float = 0.3
) -> Tensor:
    """A random step that changes the actions on `states` by `size`, root mean square.

    parents: [P, D]; states: [B, ...] or [P, B, ...]. Only `bias_rate` of the children have their biases changed.
    """
    arch.check(parents)
    states = arch.per_genome(parents, states)
    directions = _directions(parents, arch, bias_rate, False, rng)
    return _perturb(parents, directions, arch, states, arch.forward(parents, states), size)


@torch.no_grad()
def critic_guided_mutation(
    parents: Tensor,
    arch: Architecture,
    states: States,
    critic: Critic,
    *,
    rng: Generator,
    size: float = 0.1,
    candidates: int = 8,
    bias_rate: float = 0.3,
    last_layer: bool = False,
) -> Tensor:
    """Of `candidates` steps like `action_mutation`'s, the one whose actions have the highest mean Q.

    critic(states [B, ...], actions [B, ...]) -> [B] or [B, 1]. With `last_layer`, the other layers stay as they are.
    """
    arch.check(parents)
    states = arch.per_genome(parents, states)
    actions = arch.forward(parents, states)
    copies, states, actions = map_states(lambda own: own.repeat_interleave(candidates, 0), (parents, states, actions))
    children = _perturb(copies, _directions(copies, arch, bias_rate, last_layer, rng), arch, states, actions, size)
    best = values(critic, states, arch.forward(children, states)).mean(dim=1).view(-1, candidates).argmax(dim=1)
    return children[best + candidates * torch.arange(len(parents), device=parents.device)]


def sensitivity(genomes: Tensor, arch: Architecture, states: States) -> Tensor:
    """s = sqrt(sum over outputs k of (sum over states b of d mu_k(x_b) / d theta)^2), as for 256 states.

    genomes: [P, D]; states: [P, B, ...] -> [P, D].
    """
    with torch.enable_grad():
        genomes = genomes.detach().requires_grad_()
        outputs = arch.forward(genomes, states)
        sums = outputs.reshape(*outputs.shape[:2], -1).sum(dim=(0, 1))  # genomes are independent: one pass for all
        squares = torch.zeros_like(genomes)
        for output in sums:
            squares += torch.autograd.grad(output, genomes, retain_graph=True)[0].square()
    return squares.sqrt() * (_PAPER_BATCH / outputs.shape[1])


@torch.no_grad()
def proximal_mutation(
    parents: Tensor, arch: Architecture, states: States, *, rng: Generator, sigma: float = 0.05
) -> Tensor:
    """Small steps where the actions are sensitive (Bodnar, Day and Lió, 2020).

    It adds N(0, sigma^2) / s to the weight matrices. parents: [P, D]; states: [B, ...] or [P, B, ...].
    """
    arch.check(parents)
    s = sensitivity(parents, arch, arch.per_genome(parents, states))
    s = torch.where(s > 0, s, 1).clamp(min=0.01)
    return parents + sigma * arch.mask(arch.main_role, like=parents) * normal(*parents.shape, like=parents, rng=rng) / s
