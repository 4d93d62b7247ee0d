"""Evolve your own module, with no env, no critic and no training loop of ours."""

import torch
from torch import nn

from erl.evolution import SSNE


class Staircase(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (10 * self.layers(x)).round() / 10  # no gradient passes here, and none is needed


def error(model: nn.Module, x: torch.Tensor) -> float:
    return (model(x) - x.sin()).abs().mean().item()


torch.manual_seed(0)
training, held_out = 6 * torch.rand(2, 200, 1) - 3
ssne = SSNE(Staircase(), pop_size=30, seed=0)
print(f"error before: {error(ssne.arch.to_module(ssne.best), held_out):.3f}")

for _ in range(150):
    genomes = ssne.ask()
    ssne.tell([-error(ssne.arch.to_module(genome), training) for genome in genomes])

print(f"error after: {error(ssne.arch.to_module(ssne.best), held_out):.3f}")
