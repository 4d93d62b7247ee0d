"""Modules of many kinds, each with a maker of states for it, and a user's own operators."""

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.core, self.head = core(3, 5, batch_first=True), nn.Linear(5, 2)

    def forward(self, sequences):
        return self.head(self.core(sequences)[0][:, -1]).tanh()


def tied_and_frozen():
    module = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 2))
    module[4].weight = module[2].weight
    module[0].requires_grad_(False)
    return module


def convolutional():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(0.5), nn.Flatten(), nn.Linear(27, 2)
    return nn.Sequential(*layers)


MODULES = {
    "mlp": (lambda: nn.Sequential(nn.Linear(3, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 2), nn.Tanh()), (3,)),
    "convolution, batch norm, dropout": (convolutional, (2, 5, 5)),
    "lstm": (lambda: Recurrent(nn.LSTM), (4, 3)),
    "gru": (lambda: Recurrent(nn.GRU), (4, 3)),
    "tied and frozen": (tied_and_frozen, (3,)),
}


def nudge(parents, arch, *, rng, by=0.05):
    return parents + by * torch.randn(parents.shape, generator=rng)


def informed(parents, arch, states, critic, *, rng):
    assert critic(states[0], arch.run(parents[0], states[0])).shape == states.shape[1:2]
    return nudge(parents, arch, rng=rng)


def average(mothers, fathers):
    return (mothers + fathers) / 2


def mean_action(observations, actions):
    assert len(observations) == len(actions) + 1
    return actions.mean(axis=0)


def own_actor(observation_space, action_space):
    frozen = nn.Linear(observation_space.shape[0], 16).requires_grad_(False)
    return nn.Sequential(frozen, nn.GELU(), nn.Linear(16, action_space.shape[0]), nn.Tanh())


def unbounded_actor(observation_space, action_space):
    return nn.Linear(observation_space.shape[0], action_space.shape[0])


class OwnCritic(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.seen, self.done = nn.Linear(observation_space.shape[0], 32), nn.Linear(action_space.shape[0], 32)
        self.value = nn.Sequential(nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, observations, actions):
        return self.value(self.seen(observations) + self.done(actions))


def own_encoder(image_space, feature_space):
    return nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(image_space.shape).numel(), feature_space.shape[0]))
