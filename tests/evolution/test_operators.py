import pytest
import torch
from torch import nn

from erl.errors import ErlError
from erl.evolution import (
    Architecture,
    action_mutation,
    critic_guided_mutation,
    distillation_crossover,
    neuron_crossover,
    proximal_mutation,
    ssne_mutation,
)
from erl.evolution.guided import sensitivity
from tests.toys.modules import MODULES


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("kind", MODULES)
def test_sensitivities_equal_a_plain_autograd_loop(kind, rng):
    make, shape = MODULES[kind]
    modules, states = [make().eval() for _ in range(3)], torch.randn(3, 256, *shape)
    arch = Architecture(modules[0])
    genomes = torch.stack([arch.flatten(module) for module in modules])
    for genome, own, got in zip(genomes, states, sensitivity(genomes, arch, states), strict=True):
        module, squares = arch.to_module(genome), 0
        for k in range(2):
            module.zero_grad()
            module(own)[:, k].sum().backward()
            squares += torch.cat([p.grad.flatten() for p in module.parameters() if p.requires_grad]) ** 2
        torch.testing.assert_close(got, squares.sqrt(), rtol=1e-3, atol=1e-3)


def test_proximal_steps_follow_the_closed_form_whatever_the_batch_size(rng):
    arch = Architecture(module := nn.Linear(3, 1))
    parents, state = arch.flatten(module).repeat(4000, 1), torch.tensor([[1.0, 0.0, 1e-6]])
    for batch in 8, 256:
        steps = proximal_mutation(parents, arch, state.repeat(batch, 1), rng=rng) - parents
        assert steps.std(dim=0).tolist() == pytest.approx([0.05 / 256, 0.05, 0.05 / 0.01, 0], rel=0.05)


def test_ssne_mutation_has_the_published_rates(rng):
    arch = Architecture(nn.Sequential(nn.Linear(50, 40), nn.LayerNorm(40)))
    steps = ssne_mutation(parents := torch.full((3000, arch.size), 100.0), arch, rng=rng) - parents
    assert not steps[:, 2000:].any()
    changed = (steps[:, :2000] != 0).float().mean(dim=1)
    assert changed.max() <= 0.1 and (changed == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert changed.mean() == pytest.approx(0.75 * 0.05, rel=0.06)
    steps = steps[steps != 0]
    assert ((steps + 100).abs() < 4).float().mean() == pytest.approx(0.05, abs=0.005)
    assert (steps.abs() > 110).float().mean() == pytest.approx(0.05 * 0.912, abs=0.005)
    assert steps[steps.abs() < 45].std() == pytest.approx(10, rel=0.05)
    assert ssne_mutation(parents * 1e4, arch, rng=rng).abs().max() == 1e6


def test_at_an_equal_change_in_actions_guided_children_score_higher(rng):
    arch, states = Architecture(module := MODULES["mlp"][0]()), torch.randn(128, 3)
    parents, results = arch.flatten(module).repeat(60, 1), []

    def critic(states, actions):
        return -(actions - states[:, :2].tanh()).square().sum(dim=1)

    for children in (
        action_mutation(parents, arch, states, rng=rng),
        critic_guided_mutation(parents, arch, states, critic, rng=rng),
    ):
        actions = torch.stack([arch.to_module(child)(states) for child in children]).detach()
        change = (actions - module(states).detach()).square().mean(dim=(1, 2)).sqrt()
        torch.testing.assert_close(change, torch.full((60,), 0.1), rtol=0.05, atol=0)
        results.append(torch.stack([critic(states, own).mean() for own in actions]))
    unguided, guided = results
    assert guided.mean() > unguided.mean() + unguided.std()


def test_a_guided_child_can_keep_all_but_its_last_layer(rng):
    arch, states = (
        Architecture(module := nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))),
        torch.randn(64, 3),
    )
    parents = arch.flatten(module)[None]
    (genome,) = critic_guided_mutation(parents, arch, states, lambda _, a: a.sum(dim=1), rng=rng, last_layer=True)
    child = arch.to_module(genome)
    assert torch.equal(child[:2](states), module[:2](states))
    assert (child(states) - module(states)).square().mean().sqrt().item() == pytest.approx(0.1, rel=0.05)


def test_a_distilled_child_follows_the_better_parent_in_each_state(rng):
    arch = Architecture(module := nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1)))
    parents = arch.flatten(module).repeat(2, 1)
    parents[:, -33:-1], parents[:, -1] = 0, torch.tensor([0.5, -0.5])
    (child,) = distillation_crossover(parents[:1], parents[1:], arch, torch.randn(8000, 1), lambda s, a: s * a, rng=rng)
    probes = torch.tensor([[-1.5], [-0.8], [0.8], [1.5]])
    torch.testing.assert_close(arch.to_module(child)(probes), 0.5 * probes.sign(), atol=0.15, rtol=0)


def test_compiled_distillation_equals_the_general_one(rng):
    arch, states = Architecture(module := MODULES["mlp"][0]()), torch.randn(3, 300, 3)
    parents, results = arch.flatten(module) + 0.3 * torch.randn(2, 3, arch.size), []
    assert arch._plain and not any(Architecture(make())._plain for name, (make, _) in MODULES.items() if name != "mlp")
    for arch._plain in arch._plain, None:  # noqa: B020
        results.append(distillation_crossover(*parents, arch, states, lambda s, a: a[:, 0], rng=rng.manual_seed(0)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


def test_distillation_equals_pytorchs_adam_on_the_stated_loss(rng):
    arch, states = Architecture(mother := MODULES["mlp"][0]()), torch.randn(100, 3)
    father = MODULES["mlp"][0]()
    pair = arch.flatten(mother)[None], arch.flatten(father)[None]
    (child,) = distillation_crossover(*pair, arch, states, lambda s, a: a[:, 0], rng=rng)
    with torch.no_grad():
        target = torch.where(mother(states)[:, :1] >= father(states)[:, :1], mother(states), father(states))
    adam = torch.optim.Adam(mother.parameters(), 1e-3)
    for _ in range(12):
        adam.zero_grad()
        ((mother(states) - target).square().sum() + mother(states).square().mean()).backward()
        adam.step()
    torch.testing.assert_close(child, arch.flatten(mother), atol=1e-5, rtol=0)


def test_a_neuron_comes_whole_from_one_parent(rng):
    arch = Architecture(
        nn.ModuleList([nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.LSTM(3, 6), nn.ConvTranspose1d(3, 7, 2)])
    )
    (child,) = neuron_crossover(torch.zeros(1, arch.size), torch.ones(1, arch.size), arch, rng=rng)
    conv, norm, lstm, up = arch.to_module(child)
    by_neuron = [
        torch.cat([p.reshape(8, -1) for p in (*conv.parameters(), *norm.parameters())], dim=1),
        torch.cat([p.reshape(4, 6, -1).transpose(0, 1).flatten(1) for p in lstm.parameters()], dim=1),
        torch.cat([up.weight.transpose(0, 1).flatten(1), up.bias[:, None]], dim=1),
    ]
    assert all((rows == rows[:, :1]).all() for rows in by_neuron)
    assert 0.2 < child.mean() < 0.8


def test_wrong_shapes_are_explained(rng):
    arch = Architecture(nn.Linear(3, 2))
    with pytest.raises(ErlError, match=r"\[P, 8\], got \[8\]"):
        ssne_mutation(torch.zeros(8), arch, rng=rng)
    with pytest.raises(ErlError, match="one value a state"):
        critic_guided_mutation(torch.zeros(2, 8), arch, torch.ones(5, 3), lambda s, a: a, rng=rng)
