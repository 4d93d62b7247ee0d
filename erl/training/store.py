"""Where the learner's experience goes: the replay memory, and the statistics that are taken on the way in."""

from collections.abc import Sequence

import torch

from erl.collect.collector import EnvFacts
from erl.config.schema import Config
from erl.nets.blueprint import Blueprint
from erl.play import Played, results_of
from erl.replay import Replay
from erl.replay.hindsight import Hindsight, Judge
from erl.replay.late_rewards import LateRewards
from erl.replay.lengths import Lengths
from erl.state import Saved, Stateful
from erl.training.scales import Scales


class Store(Stateful):
    replay: Saved[Replay]
    late_rewards: Saved[LateRewards]
    hindsight: Saved[Hindsight | None]
    lengths: Saved[Lengths]
    scales: Saved[Scales]

    def __init__(
        self, config: Config, blueprint: Blueprint, facts: EnvFacts, device: torch.device, judge: Judge | None
    ) -> None:
        """Without a `judge` of goals, nothing is relabelled."""
        settings = config.replay
        self.replay = Replay(blueprint.spec, settings, device)
        self.lengths = Lengths(config.rollout.max_episode_steps or facts.time_limit)
        self.scales = Scales(blueprint)
        may_spread = bool(settings.spread_late_rewards) and config.learner.enabled and not blueprint.spec.turn_based
        are_sums = settings.spread_late_rewards == "always" or facts.pays_a_sum
        self.late_rewards = LateRewards(self.replay, may_spread, are_sums)
        self.hindsight = None
        if settings.hindsight and judge is not None:
            self.hindsight = Hindsight(blueprint, judge, settings.hindsight_goals, config.seed, self.replay)
            self.replay.relabel = self.hindsight
        self._has_groups = blueprint.spec.unity
        self._looks_back = blueprint.window > 1 or blueprint.spec.turn_based

    @property
    def needs_whole_episodes(self) -> bool:
        """Parts would not do for relabelling, looking back, joining an agent's turns, or paying a fallen one."""
        return self.replay.config.hindsight or self._looks_back or (self._has_groups and self.lengths.some_fall_first)

    def inspect(self, played: Sequence[Played]) -> None:
        """Refuse what could not be stored."""
        if self.hindsight is not None:
            self.hindsight.inspect(played)

    def add(self, played: Sequence[Played], own: Sequence[bool] = ()) -> list[tuple[int, int]]:
        """Returns each segment's ids. `own` marks the learner's; by default none is."""
        segments = [each.segment for each in played]
        self.lengths.add(results_of(played))
        self.scales.add(segments)
        ids = self.replay.add(segments, own or [False] * len(played))
        self.late_rewards.follow(played, ids)
        return ids
