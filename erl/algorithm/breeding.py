"""Build a side's populations from the config: the one that the learner is injected into, and the island."""

from collections.abc import Sequence

import torch
from torch import nn

from erl import seeds
from erl.algorithm.behavior import Behaviors
from erl.algorithm.coupling import Coupling, Isolation, LearnerCoupling, LinearIsolation
from erl.algorithm.learning import Learning
from erl.algorithm.lineage import Lineage
from erl.algorithm.population import Population
from erl.algorithm.side import Side
from erl.algorithm.source import Contestant
from erl.algorithm.states import States
from erl.config.schema import Config
from erl.errors import ErlError
from erl.evolution.es import ES
from erl.evolution.evolver import Evolver
from erl.evolution.methods import build_evolver
from erl.nets import flat
from erl.nets.linear import can_hold_linear, linear_actor
from erl.nets.team import SideActor

RANDOM_ORIGIN, TRAINED_ORIGIN = "random weights", "the initial policy"
_ISLAND_GAIN = 4
"""An island of whole actors starts with up to this many times the usual weights, since small ones stand still."""


def build_populations(
    config: Config, side: Side, sides: Sequence[Side], states: States, learning: Learning | None, learner: Contestant
) -> list[Population]:
    settings = config.evolution
    if not settings.pop_size:
        return []

    def population(name: str, evolver: Evolver, coupling: Coupling, origin: str) -> Population:
        if (operator := evolver.needs_critic()) and coupling.critic() is None:
            cause = "learner.enabled is false" if learning is None else "this learner has none"
            raise ErlError(f"{operator} needs a critic, and {cause}. Choose other operators.")
        is_described = config.novelty.enabled or evolver.needs_behaviors
        behaviors = Behaviors(config.novelty, evolver, coupling.states) if is_described else None
        lineage = Lineage(settings.memory, evolver.origin or origin)
        episodes = None if settings.episodes == "auto" else settings.episodes
        return Population(name, side, sides, evolver, coupling, lineage, behaviors, episodes)

    origin = TRAINED_ORIGIN if config.init_from else RANDOM_ORIGIN
    main = _main_evolver(config, SideActor(states.network, side.index))
    if learning is None:
        return [population("population", main, Isolation(states, side), origin)]
    populations = [population("population", main, LearnerCoupling(states, learning, learner, side, settings), origin)]
    if settings.island:
        populations.append(population("island", *_island(config, side, states, learning), RANDOM_ORIGIN))
    return populations


def _island(config: Config, side: Side, states: States, learning: Learning) -> tuple[Evolver, Coupling]:
    network = states.network
    if config.evolution.island_search == "linear" and can_hold_linear(network.blueprint):
        actor = linear_actor(network.blueprint, side.index).to(network.genome.device)
        return _linear_evolver(config, actor), LinearIsolation(states, side)
    evolver = _island_evolver(config, SideActor(network, side.index))
    needs_critic = evolver.needs_critic() is not None
    return evolver, Isolation(states, side, lambda: learning.learner.critic(side.index) if needs_critic else None)


def _linear_evolver(config: Config, actor: SideActor) -> Evolver:
    """Its first deviation gives outputs of about 1, since features are standardised."""
    features = max(parameter.shape[1] for parameter in flat.trainable(actor))
    sigma = features**-0.5
    size = max(2, config.evolution.pop_size)
    seed = _seed(config, actor, "island")
    return ES(actor, size, seed, sigma=sigma, least_sigma=0.3 * sigma, step=0.7, greedy=True, patience=1)


def _main_evolver(config: Config, actor: SideActor) -> Evolver:
    """It starts from the initial policy if there is one, and else from random genomes."""
    seed = _seed(config, actor, "population")
    if config.init_from:
        initial = _genome(actor).repeat(config.evolution.pop_size, 1)
    else:
        initial = _random_genomes(actor, seed, config.evolution.pop_size)
    return build_evolver(config.evolution, actor, seed, initial)


def _island_evolver(config: Config, actor: SideActor) -> Evolver:
    """It starts from random genomes, whatever the learner starts from."""
    seed = _seed(config, actor, "island")
    size = config.evolution.pop_size
    genomes = _random_genomes(actor, seed, size)
    nn.utils.vector_to_parameters(genomes[0].clone(), flat.trainable(actor))
    initial = torch.stack([_ISLAND_GAIN ** ((k + 1) / size) * genome for k, genome in enumerate(genomes)])
    return build_evolver(config.evolution, actor, seed, initial)


def _seed(config: Config, actor: SideActor, name: str) -> int:
    return seeds.derive(seeds.derive(config.seed, "side", actor.side), name)


def _genome(actor: SideActor) -> torch.Tensor:
    return nn.utils.parameters_to_vector(flat.trainable(actor)).detach()


def _random_genomes(actor: SideActor, seed: int, count: int) -> torch.Tensor:
    """[count, D], on the actor's device."""
    genomes = [actor.fresh_genome(seeds.derive(seed, "member", k)) for k in range(count)]
    return torch.stack(genomes).to(_genome(actor).device)
