"""A team's critics, each a module of its own."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from erl.nets import flat
from erl.nets.weights import Networks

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

    def twin(self, agent: int, twin: int, features: Tensor, action: Tensor) -> Tensor:
        """One critic's output, from the whole team's features and action."""
        feature_columns, action_columns = self.views[agent]
        return self.critics[agent * self.twins + twin](features[:, feature_columns], action[:, action_columns])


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
