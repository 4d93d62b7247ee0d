"""What holds for every operator on every kind of module."""

import random

import numpy as np
import pytest
import torch

from erl.evolution import Architecture, Context
from erl.evolution.operators import BUILT_IN
from tests.toys.modules import MODULES

OPERATORS = {f"{name} {kind}": (kind, function) for kind, named in BUILT_IN.items() for name, function in named.items()}
del OPERATORS["linear mutation"]  # it needs erl's own actor


def apply(operator, arch, parents, states, seed):
    kind, function = OPERATORS[operator]
    context, wanted = (
        Context(states, lambda s, a: -(a - 0.3).square().sum(dim=1, keepdim=True)),
        function.__wrapped__.__annotations__,
    )
    extras = [getattr(context, name) for name in ("states", "critic") if name in wanted]
    genomes = [parents] if kind == "mutation" else [parents, parents.roll(1, 0)]
    return function(*genomes, arch, *extras, rng=torch.Generator().manual_seed(seed))


def population(kind, count, dtype=torch.float32):
    torch.manual_seed(0)
    make, shape = MODULES[kind]
    arch = Architecture(module := make().to(dtype))
    parents = arch.flatten(module) + 0.1 * torch.randn(count, arch.size, dtype=dtype)
    return module, arch, parents, torch.randn(9, *shape, dtype=dtype)


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_operator_is_a_pure_function_of_its_arguments(operator, kind, dtype):
    module, arch, parents, states = population(kind, 5, dtype)

    def surroundings():
        tensors = [parents, states, torch.get_rng_state(), *module.state_dict().values()]
        return [tensor.numpy().copy() for tensor in tensors], random.getstate(), np.random.get_state()  # noqa: NPY002

    before, children = surroundings(), apply(operator, arch, parents, states, seed=1)
    np.testing.assert_equal(surroundings(), before)
    assert (children.shape, children.dtype, children.device) == (parents.shape, dtype, parents.device)
    assert children.isfinite().all() and not children.requires_grad and not torch.equal(children, parents)
    assert torch.equal(children, apply(operator, arch, parents, states, seed=1))
    torch.testing.assert_close(children, apply(operator, arch, parents, states.expand(5, *states.shape), seed=1))
    if "distillation" not in operator:
        assert not torch.equal(children, apply(operator, arch, parents, states, seed=2))


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("count", [1, 9])
def test_shared_states_are_not_taken_for_each_parents_own(kind, count):
    _, arch, parents, states = population(kind, count)
    assert arch.per_genome(parents, states[:count]).shape == (count, count, *states.shape[1:])
    assert arch.per_genome(parents, states.expand(count, *states.shape)).shape == (count, *states.shape)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", ["mlp", "convolution, batch norm, dropout"])
def test_an_operator_stays_on_its_device_and_never_reads_a_value_back(operator, kind):
    _, arch, parents, states = population(kind, 3)
    assert apply(operator, arch, parents.to("meta"), states.to("meta"), seed=0).device.type == "meta"


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("weights", [0.0, 1e4])
def test_dead_and_saturated_parents_give_finite_children(operator, weights):
    _, arch, parents, states = population("mlp", 3)
    assert apply(operator, arch, parents * weights, states, seed=0).isfinite().all()


@pytest.mark.parametrize("kind", MODULES)
def test_a_genome_is_the_same_network_as_its_module(kind):
    module, arch, parents, states = population(kind, 3)
    assert arch.size == sum(p.numel() for p in module.parameters() if p.requires_grad)
    rebuilt = [arch.to_module(genome).eval() for genome in parents]
    assert torch.equal(arch.flatten(rebuilt[1]), parents[1])
    torch.testing.assert_close(
        arch.forward(parents, arch.per_genome(parents, states)), torch.stack([m(states) for m in rebuilt])
    )
