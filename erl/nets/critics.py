"""A team's critics, and the batch-normalised, categorical one that SAC takes from XQC (Palenicek et al., 2025)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from erl.nets import flat
from erl.nets.weights import Networks
from erl.numerics import BATCH_NORM_EPSILON, VALUE_BOUND

BuildCritic = Callable[[int, int], nn.Module]
"""From the widths of the features and the action to a module that takes the two."""


class TeamCritic(nn.Module):
    """Each agent's twin critics. `views` are the feature and action columns that each agent's see."""

    def __init__(self, views: Sequence[tuple[slice, slice]], twins: int, build: BuildCritic) -> None:
        super().__init__()
        self.views = views
        self.twins = twins
        widths = [(features.stop - features.start, action.stop - action.start) for features, action in views]
        self.critics = nn.ModuleList(build(*of_agent) for of_agent in widths for _ in range(twins))

    def twin(self, agent: int, twin: int, features: Tensor, action: Tensor, *more: object) -> Tensor:
        """One critic's output, from the whole team's features and action."""
        feature_columns, action_columns = self.views[agent]
        return self.critics[agent * self.twins + twin](features[:, feature_columns], action[:, action_columns], *more)


def add_critics(
    nets: Networks, views: Sequence[tuple[slice, slice]], twins: int, build: BuildCritic, seed: int
) -> tuple[TeamCritic, TeamCritic]:
    """The critics and their targets, which start alike."""
    with flat.seeded(seed + 1):
        critic = TeamCritic(views, twins, build)
    with flat.seeded(seed + 1):
        target = TeamCritic(views, twins, build)
    nets.add("critic", critic, target)
    return critic, target


class NormedLayer(nn.Module):
    """Linear, batch norm, ReLU. Each unit's incoming weights have a length of 1."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(outputs, inputs)))
        self.gain = nn.Parameter(torch.ones(outputs))
        self.shift = nn.Parameter(torch.zeros(outputs))
        self.rescale()

    def forward(self, x: Tensor, statistics: Tensor, measure: bool) -> Tensor:
        """statistics: means and variances [2, shards, outputs or more]. Row r of the batch is in shard r % shards.

        With `measure`, each shard's own are written there.
        """
        z = (x @ self.weight.T).view(-1, statistics.shape[1], len(self.weight))
        statistics = statistics[..., : len(self.weight)]
        if measure:
            variance, mean = torch.var_mean(z, dim=0, correction=0)
            statistics.copy_(torch.stack([mean, variance]).detach())
        else:
            mean, variance = statistics
        normalised = torch.addcmul(self.shift, z - mean, self.gain * (variance + BATCH_NORM_EPSILON).rsqrt())
        return normalised.relu().flatten(0, 1)

    def rescale(self) -> None:
        """Under batch norm the length changes nothing but the effective learning rate, which would shrink."""
        weight = self.weight.detach()
        weight.div_(weight.norm(dim=1, keepdim=True))


class CategoricalCritic(nn.Module):
    """It starts out expecting returns near zero. Targets inherit its spread, and a wide one would drown the actions."""

    def __init__(self, widths: list[int]) -> None:
        """Its outputs are the logits of returns from `-VALUE_BOUND` to `VALUE_BOUND`."""
        super().__init__()
        self.hidden = nn.ModuleList(NormedLayer(*sizes) for sizes in pairwise(widths[:-1]))
        self.output = nn.Linear(widths[-2], widths[-1])
        self.output.weight.detach().mul_(0.1)
        self.output.bias.detach().copy_(-torch.linspace(-VALUE_BOUND, VALUE_BOUND, widths[-1]).abs() / 0.25)

    def layer_table(self) -> list[tuple[int, int, int]]:
        """Each layer's inputs and outputs, and its offset in the flat tensor that the parameters are views of."""
        weights = [parameter for parameter in self.parameters() if parameter.ndim == 2]
        return [(weight.shape[1], weight.shape[0], int(weight.storage_offset())) for weight in weights]

    def forward(self, features: Tensor, action: Tensor, statistics: Tensor, measure: bool) -> Tensor:
        """Logits [B, atoms]. statistics: [hidden layers, 2, shards, width]."""
        x = torch.cat([features, action], dim=1)
        for k, layer in enumerate(self.hidden):
            x = layer(x, statistics[k], measure)
        return self.output(x)
