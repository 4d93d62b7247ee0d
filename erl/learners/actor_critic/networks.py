"""Critics of states and actions, beside the actor."""

from collections.abc import Callable

from torch import Tensor, nn

from erl.learners.actor_critic.config import ActorCriticConfig
from erl.learners.networks import Networks, Weights
from erl.nets import flat
from erl.nets.team import TeamNetwork

BuildCritic = Callable[[int, int], nn.Module]
"""From the widths of the features and the action to a module that takes the two."""


class TeamCritic(nn.Module):
    """Each agent's twin critics, of the whole team or of the agent alone."""

    def __init__(self, team: TeamNetwork, config: ActorCriticConfig, build: BuildCritic, seed: int) -> None:
        super().__init__()
        self.views = config.critic_views(team.blueprint)
        self.twins = config.critics
        widths = [(seen.stop - seen.start, done.stop - done.start) for seen, done in self.views]
        with flat.seeded(seed):
            self.critics = nn.ModuleList(build(*own) for own in widths for _ in range(self.twins))
        self.weights = flat.bind(self.to(team.genome.device), team.genome.device)

    def twin(self, agent: int, twin: int, features: Tensor, action: Tensor, *more: object) -> Tensor:
        """One critic's output, from the whole team's features and action."""
        seen, done = self.views[agent]
        return self.critics[agent * self.twins + twin](features[:, seen], action[:, done], *more)


class CriticNetworks(Networks):
    def build_critics(self, config: ActorCriticConfig, build: BuildCritic, seed: int) -> None:
        """Untrained ones, in place of any before."""
        self.critic = TeamCritic(self.team, config, build, seed + 1)
        self.target_critic = TeamCritic(self.team, config, build, seed + 1)
        self.weights["critic"] = Weights.of(self.critic.weights, self.target_critic.weights)
