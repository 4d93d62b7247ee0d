"""Operators take any module, and any states that it does."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from erl.evolution import Architecture, distillation_crossover, proximal_mutation, ssne_mutation


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, nhead=2, dim_feedforward=8, dropout=0, batch_first=True)

    def forward(self, states):
        return self.layer(states).mean(dim=1)


class OfParts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 4)

    def forward(self, states):
        return self.layer(torch.cat([states["place"], states["speed"]], dim=1))


class OfVectors(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = nn.Parameter(torch.ones(50))


def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize(
    ("module", "states"),
    [
        (Attending, torch.randn(6, 3, 4, generator=generator())),
        (OfParts, {"place": torch.randn(6, 2, generator=generator()), "speed": torch.ones(6, 3)}),
    ],
)
def test_operators_that_take_gradients_change_transformers_and_modules_of_dict_states(module, states):
    def critic(_, actions):
        return actions[:, 0]

    arch = Architecture(module())
    mothers, fathers = (parameters_to_vector(module().parameters()).detach()[None] for _ in range(2))
    mutants = proximal_mutation(mothers, arch, states, rng=generator())
    children = distillation_crossover(mothers, fathers, arch, states, critic, rng=generator())
    for offspring in mutants, children:
        assert offspring.isfinite().all()
        assert not torch.equal(offspring, mothers) and not torch.equal(offspring, fathers)


def test_ssnes_mutation_changes_a_module_that_has_only_vectors():
    parents = torch.ones(20, 50)
    assert not torch.equal(ssne_mutation(parents, Architecture(OfVectors()), rng=generator()), parents)
