"""From `evolution.method` to an evolver."""

from typing import Any

from torch import Tensor, nn

from erl.evolution.cem import CEM
from erl.evolution.cma import CMA
from erl.evolution.config import EvolutionConfig
from erl.evolution.es import ES
from erl.evolution.evolver import Evolver
from erl.evolution.island import IslandSSNE
from erl.evolution.map_elites import MapElites
from erl.evolution.own import OwnEvolver
from erl.evolution.ssne import SSNE
from erl.nets.own_parts import find_method, prepare_call

METHODS: dict[str, type[Evolver]] = {"ssne": SSNE, "cem": CEM, "es": ES, "cma": CMA, "map-elites": MapElites}


def build_evolver(config: EvolutionConfig, actor: nn.Module, seed: int, initial: Tensor | None = None) -> Evolver:
    """`initial` [P, D] is a first generation, for the evolvers that start from one and not from `actor`."""
    method: Any = find_method("evolution.method", config.method, METHODS, needs=["ask", "tell"])
    if method is SSNE and config.island:
        method = IslandSSNE
    offered = dict(config) | {"initial": initial}
    is_evolver = Evolver in getattr(method, "__mro__", ())
    arguments = {name: offered[name] for name in method.settings} if is_evolver else {}
    supplied = {"actor": actor, "pop_size": config.pop_size, "seed": seed}
    if not is_evolver:
        supplied["seed"] = seed % 2**32  # many generators take no more
    build = prepare_call("evolution", method, supplied, arguments | config.options)
    return build() if is_evolver else OwnEvolver(actor, config.pop_size, seed, build)
