"""Crossovers: a child from each pair of a mother and a father, both [P, D]."""

from functools import partial

import torch
from torch import Generator, Tensor

from erl.errors import ErlError
from erl.evolution.guided import Critic, values
from erl.evolution.mutation import uniform
from erl.nets.architecture import Architecture, States, map_states


def _check(mothers: Tensor, fathers: Tensor, arch: Architecture) -> None:
    arch.check(mothers)
    if mothers.shape != fathers.shape:
        raise ErlError(
            f"mothers are {list(mothers.shape)} and fathers {list(fathers.shape)}. Give one of each a child."
        )


@torch.no_grad()
def neuron_crossover(mothers: Tensor, fathers: Tensor, arch: Architecture, *, rng: Generator) -> Tensor:
    """Each neuron, its incoming weights with its bias, comes whole from one parent or the other."""
    _check(mothers, fathers, arch)
    maternal = uniform(len(mothers), int(arch.neurons.max()) + 1, like=mothers, rng=rng) < 0.5
    return torch.where(maternal[:, arch.neurons.to(mothers.device)], mothers, fathers)


@torch.no_grad()
def distillation_crossover(
    mothers: Tensor,
    fathers: Tensor,
    arch: Architecture,
    states: States,
    critic: Critic,
    *,
    rng: Generator,
    epochs: int = 12,
    batch_size: int = 128,
    lr: float = 1e-3,
) -> Tensor:
    """PDERL's crossover (Bodnar, Day and Lió, 2020). states: [B, ...] or [P, B, ...].

    A child starts as its mother and learns, in each state, the action of the parent that the critic values
    more. Adam minimises sum((mu - target)^2) + mean(mu^2).
    """
    _check(mothers, fathers, arch)
    states = arch.per_genome(mothers, states)
    maternal, paternal = arch.forward(mothers, states), arch.forward(fathers, states)
    better = values(critic, states, maternal) >= values(critic, states, paternal)
    targets = torch.where(better.view(*better.shape, *[1] * (maternal.ndim - 2)), maternal, paternal)

    count = targets.shape[1]
    orders = [torch.randperm(count, generator=rng, device=rng.device).to(targets.device) for _ in range(epochs)]
    if arch._plain and orders and states.ndim == 3 and mothers.is_cpu and mothers.dtype == torch.float32:
        from erl.kernels.distil import distil  # only now, so that importing the operators doesn't load Numba

        children = mothers.clone(memory_format=torch.contiguous_format)
        distil(
            children.numpy(),
            arch._plain,
            states.detach().numpy(),
            targets.numpy(),
            torch.stack(orders).numpy(),
            batch_size,
            lr,
        )
        return children

    children = mothers.to(torch.promote_types(mothers.dtype, torch.float32), copy=True).requires_grad_()
    first, second, step = torch.zeros_like(children), torch.zeros_like(children), 0
    for order in orders:
        for batch in order.split(batch_size):
            seen, wanted = map_states(partial(torch.index_select, dim=1, index=batch), (states, targets))
            with torch.enable_grad():
                actions = arch.forward(children.to(mothers.dtype), seen)
            slope = 2 * (actions - wanted) + actions * (2 / actions[0].numel())
            (grad,) = torch.autograd.grad(actions, children, slope)
            step += 1
            first.lerp_(grad, 0.1)
            second.mul_(0.999).addcmul_(grad, grad, value=0.001)
            spread = torch.div(second, 1 - 0.999**step, out=grad).sqrt_().add_(1e-8)
            children.addcdiv_(first, spread, value=-lr / (1 - 0.9**step))
    return children.detach().to(mothers.dtype)
