"""cuDNN refuses to backpropagate through a recurrent layer in evaluation mode. Here the CPU does too."""

import pytest
import torch
from torch import nn

from erl.evolution import Architecture
from erl.nets.factories import build_module


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.core = nn.LSTM(3, 4, num_layers=2, dropout=0.5)
        self.core.register_forward_hook(self.refuse_like_cudnn)
        self.drop = nn.Dropout(0.5)

    @staticmethod
    def refuse_like_cudnn(layer, inputs, outputs):
        if torch.is_grad_enabled() and not layer.training:
            outputs[0].register_hook(lambda _: pytest.fail("a backward pass in evaluation mode"))

    def forward(self, states):
        return self.drop(self.core(states[None])[0][0])


def test_a_genome_of_a_recurrent_module_has_a_gradient_and_no_dropout():
    arch, states = Architecture(module := Recurrent()), torch.ones(5, 3)
    genome = arch.flatten(module).requires_grad_()
    arch.run(genome, states).sum().backward()
    assert genome.grad.any() and torch.equal(arch.run(genome, states), arch.run(genome, states))
    assert arch.to_module(genome).core.dropout == module.core.dropout == 0.5


def test_a_factorys_recurrent_module_has_a_gradient_and_no_dropout():
    module, states = build_module("actor.factory", Recurrent), torch.ones(5, 3)
    module(states).sum().backward()
    assert module.core.weight_ih_l0.grad.any() and torch.equal(module(states), module(states))
