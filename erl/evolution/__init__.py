"""Selection and variation on populations of flat genomes, for any `torch.nn.Module`.

Operators are pure functions of `[P, D]` tensors, and take their generator as `rng`.
"""

from erl.evolution.cem import CEM
from erl.evolution.cma import CMA
from erl.evolution.crossover import distillation_crossover, neuron_crossover
from erl.evolution.es import ES
from erl.evolution.evolver import Context
from erl.evolution.guided import action_mutation, critic_guided_mutation, proximal_mutation
from erl.evolution.map_elites import MapElites
from erl.evolution.mutation import gaussian_mutation, linear_mutation, ssne_mutation
from erl.evolution.novelty import NoveltyArchive
from erl.evolution.ssne import SSNE
from erl.nets.architecture import Architecture

__all__ = [
    "CEM",
    "CMA",
    "ES",
    "SSNE",
    "Architecture",
    "Context",
    "MapElites",
    "NoveltyArchive",
    "action_mutation",
    "critic_guided_mutation",
    "distillation_crossover",
    "gaussian_mutation",
    "linear_mutation",
    "neuron_crossover",
    "proximal_mutation",
    "ssne_mutation",
]
