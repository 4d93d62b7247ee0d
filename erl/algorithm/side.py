"""One side's evolution: its champion, the population that the learner is injected into, and the island."""

import functools
import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.algorithm.champion import Champion, Contender
from erl.algorithm.population import Population, Ranges, latest
from erl.algorithm.shares import Earnings
from erl.algorithm.states import States
from erl.config.schema import Config
from erl.errors import ErlError
from erl.evolution import CEM, SSNE, Context
from erl.evolution.evolver import Evolver
from erl.learners import Learner
from erl.nets.team import SideActor

_FITNESS_STEPS, _MOST_FITNESS_EPISODES = 200, 10
_ISLAND_GAIN = 4
"""The island starts with up to this many times the usual weights: large ones oscillate, and small ones stand still."""


def _needs_critic(evolver: Evolver) -> str | None:
    """An operator's label, if all the mutations or all the crossovers do. Only then does the island get one."""
    for operators in (evolver.mutations, evolver.crossovers) if isinstance(evolver, SSNE) else ():
        if operators and all(operator.lacks(Context(states=evolver.best)) for operator in operators):
            return operators[0].label
    return None


class Side:
    def __init__(self, index: int, config: Config, states: States, learner: Learner | None) -> None:
        self.index, self.config, self.learner = index, config.evolution, learner
        self._network, self._replay, self._seed = (
            states.network,
            states.replay,
            seeds.derive(config.seed, "side", index),
        )
        self.name, self.agents = list(self._network.blueprint.sides.items())[index]
        self._warm = config.init_from is not None
        origin = "the initial policy" if self._warm else "random weights"
        self.champion = Champion(self._network.player(index), origin)
        self.earnings = Earnings()
        self.learner_memory: Ranges = []
        self._bred_at = 0
        names = ["population", "island"][: 2 if self.config.island and learner else 1] if self.config.pop_size else []
        self.populations = {
            name: Population(name, self._evolver(name), self.config.memory, config.novelty, states, origin)
            for name in names
        }

    def shares(self, steps: int) -> dict[str, float]:
        """The part of this side's steps that each population should get now."""
        if self.learner is None:
            return {"population": 0.95}
        earned = self.earnings.shares(self.champion.holder.mean, steps)
        shares = {name: earned[name] for name in self.populations}
        fixed = self.config.step_share
        return (
            shares if fixed == "auto" else {name: fixed * part / sum(shares.values()) for name, part in shares.items()}
        )

    def learner_actor(self, steps: int) -> Contender | None:
        """The target actor: an average of the learner's recent ones, and steadier than any of them."""
        if self.learner is None:
            return None
        return Contender(self._network.player(self.index), "learner", [f"the learner at step {steps}"])

    def remember(self, ids: tuple[int, int]) -> None:
        self.learner_memory = latest([*self.learner_memory, ids], self.config.memory)

    def begin(self, population: Population, steps: int, episode_length: float) -> None:
        """Breed a generation just as it is due to play, so that the learner and the champion in it are fresh."""
        config, context, holder = self.config, Context(), self.champion.holder
        learner, evolver = self.learner, population.evolver
        if learner is not None and (population.name == "population" or _needs_critic(evolver)):
            context = Context(critic=functools.partial(learner.value, self.index))
        if learner is not None and population.name == "population":
            updates = round((steps - self._bred_at) * learner.config.updates_per_step / learner.config.actor_period)
            improve = functools.partial(learner.improve, self.index, replay=self._replay, updates=updates, steps=steps)
            context, self._bred_at = replace(context, improve=improve), steps
            outside = not any(np.array_equal(genome, holder.player.genome) for genome in population.genomes)
            if config.inject_period and config.breed_champion and outside and not math.isnan(holder.mean):
                population.introduce(holder, self.learner_memory, holder.mean)
            # With a single free place, the learner takes every other turn, or nothing would ever be bred.
            period = config.inject_period and max(config.inject_period, 1 + (config.pop_size <= 2))
            if period and (population.evolver.generation + 1) % period == 0 and (actor := self.learner_actor(steps)):
                population.introduce(actor, self.learner_memory)
        if (episodes := config.episodes) == "auto":
            episodes = int(np.clip(round(_FITNESS_STEPS / episode_length), 1, _MOST_FITNESS_EPISODES))
        population.begin(context, self._network.player(self.index).encoder, episodes)

    def end(self, population: Population, steps: int) -> dict[str, Any]:
        """Close a generation that has been evaluated. Returns its row of `generations.csv`."""
        best, row = population.end()
        self.champion.nominate(best)
        if population.name == "island":
            self.earnings.island_scored(best.claim, row["mean_fitness"])
        return {"steps": steps, "side": self.name} | row | {"champion_source": self.champion.holder.source}

    def _evolver(self, name: str) -> Evolver:
        config, seed = self.config, seeds.derive(self._seed, name)
        device, start = self._network.genome.device, self._network.genome[self._network.genome_columns[self.index]]
        actor = SideActor(self._network, self.index)

        def fresh(k: int) -> Tensor:
            return actor.fresh_genome(seeds.derive(seed, "member", k)).to(device)

        if config.method == "cem":
            mean = start if self._warm or name == "population" else fresh(0)
            return CEM(actor, config.pop_size, seed, elite_fraction=config.elite_fraction, mean=mean)
        options = {"elite_fraction", "tournament_size", "mutations", "crossovers", "mutation_rate", "adapt", "pairing"}
        gains = [_ISLAND_GAIN ** ((k + 1) / config.pop_size) if name == "island" else 1 for k in range(config.pop_size)]
        initial = torch.stack([start if self._warm else gain * fresh(k) for k, gain in enumerate(gains)])
        ssne = SSNE(actor, config.pop_size, seed, initial=initial, **{key: getattr(config, key) for key in options})
        if self.learner is None and (label := _needs_critic(ssne)):
            raise ErlError(f"{label} needs a critic, and learner.enabled is false. Choose other operators.")
        return ssne

    def state_dict(self) -> dict[str, Any]:
        return {
            "champion": self.champion.state_dict(),
            "earnings": asdict(self.earnings),
            "learner_memory": self.learner_memory,
            "bred_at": self._bred_at,
            "populations": {name: population.state_dict() for name, population in self.populations.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.champion.load_state_dict(state["champion"])
        self.earnings, self.learner_memory = Earnings(**state["earnings"]), state["learner_memory"]
        self._bred_at = state["bred_at"]
        for name, population in self.populations.items():
            population.load_state_dict(state["populations"][name])
