"""Proximal mutation (Bodnar, Day and Lió, 2020): small steps where the actions are sensitive."""

import torch
from torch import Generator, Tensor

from erl.evolution.draws import normal
from erl.nets.architecture import Architecture, States

_PAPER_BATCH = 256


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
    """Add N(0, sigma^2) / s to the weight matrices. parents: [P, D]; states: [B, ...] or [P, B, ...]."""
    arch.check(parents)
    s = sensitivity(parents, arch, arch.per_genome(parents, states))
    s = torch.where(s > 0, s, 1).clamp(min=0.01)
    return parents + sigma * arch.mask(arch.main_role, like=parents) * normal(*parents.shape, like=parents, rng=rng) / s
