"""Networks with a value of the state beside the actor, as DQN and the policy gradients have."""

import numpy as np
import torch
from torch import Tensor, nn

from erl.errors import ErlError
from erl.kernels.layout import mlp_tables
from erl.kernels.mlp import new_tape
from erl.kernels.products import new_arithmetic
from erl.kernels.trained_mlp import TrainedMlp
from erl.learners.arrays import actor_tables, trained
from erl.learners.config import EngineConfig
from erl.learners.networks import Networks, Weights
from erl.nets import flat
from erl.nets.actors import mlp
from erl.nets.blueprint import Blueprint
from erl.nets.team import TeamNetwork
from erl.settings import Size, Widths


class ValuedConfig(EngineConfig):
    value_hidden: Widths = (64, 64)
    """Widths of the hidden layers of the network that values a state. It has the actor's activation."""
    gradient_clip: Size = 0.5
    """The greatest norm of each network's gradient. 0 is no limit."""

    def value_widths(self, blueprint: Blueprint) -> list[int]:
        """It sees the whole team, and gives a value for each agent."""
        return [blueprint.feature_columns[-1].stop, *self.value_hidden, len(blueprint.spec.agents)]

    def memory_needs(self, blueprint: Blueprint) -> dict[str, int]:
        widths = np.array(self.value_widths(blueprint), float)
        return super().memory_needs(blueprint) | {"learner.value_hidden": int(widths[:-1] @ widths[1:]) * 4 * 8}

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        return blueprint.beyond_kernels or ("a team" if len(blueprint.spec.agents) > 1 else None)


class ValuedNetworks(Networks):
    def __init__(self, team: TeamNetwork, config: ValuedConfig, seed: int) -> None:
        if team.blueprint.config.sub_policies > 1:
            raise ErlError(f"{config.method!s} can't train actor.sub_policies. Set learner.method to sac or td3.")
        super().__init__(team, seed)
        self._config = config
        self.value, self.target_value = (self._new_value(seed + 1) for _ in range(2))
        device = team.genome.device
        self.weights["value"] = Weights.of(flat.bind(self.value, device), flat.bind(self.target_value, device))

    def _new_value(self, seed: int) -> nn.Sequential:
        blueprint = self.team.blueprint
        with flat.seeded(seed):
            value = mlp(self._config.value_widths(blueprint), blueprint.config.activation, layer_norm=False)
        return value.to(self.team.genome.device)

    def gradients(self, loss: Tensor, **more: Tensor) -> dict[str, Tensor]:
        """Flat, by the name of their weights, for all that has anything to train."""
        modules = {"actor": self.team.actors, "encoder": self.team.encoders, "value": self.value}
        parameters = {name: flat.trainable(module) for name, module in modules.items()}
        named = {name: own for name, own in (parameters | {key: [one] for key, one in more.items()}).items() if own}
        grads = iter(torch.autograd.grad(loss, [p for own in named.values() for p in own], materialize_grads=True))
        return {name: torch.cat([next(grads).reshape(-1) for _ in own]) for name, own in named.items()}

    def for_kernels(self, batch: int) -> tuple[TrainedMlp, TrainedMlp]:
        """The only agent's actor, and the value network."""
        blueprint, how = self.team.blueprint, new_arithmetic(blas=self._config.threads > 1)
        (actor,) = actor_tables(blueprint)
        (value,) = mlp_tables([self._config.value_widths(blueprint)], blueprint.config.activation, normed=False)
        return (
            TrainedMlp(trained(self.weights["actor"]), actor, new_tape(actor, batch, how)),
            TrainedMlp(trained(self.weights["value"]), value, new_tape(value, batch, how)),
        )
