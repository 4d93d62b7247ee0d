"""An evolver, and all that passes between it and the learner.

A population keeps one set of observation scales, and a genome is converted as it enters or leaves. Genomes that can't
be converted, as with cameras or memory, see through the learner's latest encoder and scales instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from erl import seeds
from erl.config.schema import Config
from erl.errors import ErlError
from erl.evolution.evolver import Context, Evolver
from erl.evolution.methods import build_evolver
from erl.learners.learner import Critic
from erl.nets.rescaling import in_scales, rescaled, rescaled_states
from erl.nets.team import SideActor, TeamNetwork
from erl.play import Player, Sampling
from erl.replay import Replay
from erl.state import Decoder, Saved, Stateful, encode
from erl.training.champion import Side
from erl.training.duel import Contender
from erl.training.learning import Learning
from erl.training.lineage import Lineage, States

RANDOM_ORIGIN, TRAINED_ORIGIN = "random weights", "the initial policy"


class Coupling(Stateful):
    evolver: Saved[Evolver]
    _lineage: Saved[Lineage]
    _bred_at: Saved[int]

    def __init__(
        self, config: Config, side: Side, network: TeamNetwork, replay: Replay, learning: Learning | None
    ) -> None:
        self.config = config
        self._side = side
        self._learning = learning
        self._network = network.copy()
        self._evolves_encoder = learning is None and config.evolution.evolve_encoder and len(network.encoding) > 0
        self.states = States(replay, self._network)
        self.evolver = self._new_evolver()
        is_trained = config.starts_trained and not self.evolver.has_island
        origin = self.evolver.origin or (TRAINED_ORIGIN if is_trained else RANDOM_ORIGIN)
        self._lineage = Lineage(config.evolution.memory, origin)
        self._bred_at = 0  # in the learner's steps
        if (operator := self.evolver.needs_critic()) and self._critic() is None:
            cause = "learner.enabled is false" if learning is None else "this learner has none"
            raise ErlError(f"{operator} needs a critic, and {cause}. Choose other operators.")

    def begin(self, network: TeamNetwork) -> None:
        """The warm-up has ended, and its scales are the population's from now on. `network` has the start in them."""
        self._network.load_state_dict(network.state_dict())
        if self.config.starts_trained:
            self.evolver = self._new_evolver()

    def _new_evolver(self) -> Evolver:
        """It starts from the initial policy if there is one, and else from random genomes."""
        actor = SideActor(self._network, self._side.index, self._evolves_encoder)
        size = self.config.evolution.pop_size
        seed = seeds.derive(seeds.derive(self.config.seed, "side", self._side.index), "population")
        if self.config.starts_trained:
            initial = self._weights_of(self.host()).repeat(size, 1)
        else:
            initial = torch.stack([actor.fresh_genome(seeds.derive(seed, "member", k)) for k in range(size)])
        return build_evolver(self.config.evolution, actor, seed, initial.to(self._network.genome.device))

    @property
    def learner_can_improve(self) -> bool:
        return self._learning is not None and self._learning.can_improve

    @property
    def shares_all_episodes(self) -> bool:
        return self._learning is None or self._learning.takes_all_episodes

    def host(self) -> Player:
        """A player with the encoder and the scales that the evolver's genomes are for."""
        return self._network.player(self._side.index)

    def ask(self) -> tuple[Tensor, Contender | None]:
        """The next generation [P, D], and the learner's actor if that is in it."""
        settings, champion = self.config.evolution, self._side.champion
        learner = champion.latest()
        if self._learning is not None and not self._network.blueprint.can_be_rescaled:
            self._network.load_state_dict(self._learning.learner.averaged.state_dict())
        if settings.inject_period and settings.breed_champion and (other := champion.other_than_learner) is not None:
            self._note(self.evolver.adopt(self._converted(other), math.nan), other)
        period = settings.inject_period
        if period and settings.pop_size <= 2:  # with a single free place, nothing else would ever be bred
            period = max(period, 2)
        if learner is not None and period and (self.evolver.generation + 1) % period == 0:
            self._note(self.evolver.inject(self._converted(learner)), learner)

        rng = seeds.generator(self.evolver.seed, "states", self.evolver.generation)

        def states(families: Sequence[Sequence[int]], count: int) -> Tensor:
            return self.states.draw([self._lineage.inheritance(parents) for parents in families], count, rng)

        genomes = self.evolver.ask(Context(states, self._critic(), self._improver()))
        self._lineage.add_generation(self.evolver.members, self.evolver.living)
        is_in = learner is not None and self._injected_is(learner, genomes)
        return genomes, learner if is_in else None

    def _injected_is(self, learner: Contender, genomes: Tensor) -> bool:
        """An injection may have had to wait for room, and is then an earlier actor."""
        rows = [row for row in range(len(genomes)) if self.is_injected(row)]
        return len(rows) == 1 and torch.equal(genomes[rows[0]].cpu(), self._converted(learner))

    def _converted(self, outsider: Contender) -> Tensor:
        player = in_scales(outsider.player, self._network.blueprint, self._side.index, self._network.normaliser)
        return self._weights_of(player)

    def _weights_of(self, player: Player) -> Tensor:
        """Those that evolve."""
        parts = [player.genome, player.encoder] if self._evolves_encoder else [player.genome]
        return torch.cat([torch.from_numpy(part) for part in parts])

    def _note(self, number: int | None, outsider: Contender) -> None:
        if number is not None:
            self._lineage.add_outsider(number, outsider.ancestry)

    def is_injected(self, row: int) -> bool:
        return self.evolver.members[row].kind == "injected"

    def is_island(self, row: int) -> bool:
        """Whether the member has no ancestor from outside, in a run that has a learner and an island."""
        has_island = self._learning is not None and self.evolver.has_island
        return has_island and self._lineage.records[self.evolver.members[row].id].is_island

    def ancestry(self, row: int) -> list[str]:
        return self._lineage.records[self.evolver.members[row].id].ancestry

    def remember(self, row: int, ids: Sequence[tuple[int, int]]) -> None:
        self._lineage.remember(self.evolver.members[row], ids)

    def member_sampling(self) -> Sampling | None:
        """Members play without noise, unless the learner needs it to learn from them."""
        if self._learning is None or not self._learning.takes_all_episodes:
            return None
        return self._learning.learner.member_sampling(self._learning.steps)

    def _critic(self) -> Critic | None:
        if self._learning is None or (critic := self._learning.learner.critic(self._side.index)) is None:
            return None
        blueprint, ours, theirs = self._network.blueprint, self._network, self._learning.learner.network
        scales = ours.normaliser, theirs.normaliser
        return lambda states, actions: critic(rescaled_states(states, blueprint, *scales), actions)

    def _improver(self) -> Callable[..., Tensor] | None:
        """Takes gradient steps on genomes [P, D]: by default as many as the actor took since the last generation."""
        if (learning := self._learning) is None:
            return None
        usual = learning.actor_updates(learning.steps - self._bred_at)
        self._bred_at = learning.steps
        where = self._network.blueprint, self._side.index
        ours, theirs = self._network.normaliser, learning.learner.network.normaliser

        def improve(genomes: Tensor, steps: int = usual) -> Tensor:
            improved = learning.improve(self._side.index, rescaled(genomes, *where, ours, theirs), steps)
            return rescaled(improved, *where, theirs, ours)

        return improve

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | encode({"players": self._network.players()})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for side, player in enumerate(Decoder().decode(list[Player], state["players"])):
            self._network.load(side, player)
        super().load_state_dict(state)
