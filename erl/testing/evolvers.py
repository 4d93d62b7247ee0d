"""What training relies on in an evolver, tried on a small network with no env."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from erl.config.layers import build_config
from erl.errors import ErlError
from erl.evolution.evolver import Context, Evolver
from erl.evolution.methods import build_evolver
from erl.nets import flat
from erl.runs.resources import threads
from erl.storage import load_tree, save_tree

_FEATURES, _ACTIONS = 3, 2
_GOAL = 2.0
"""Every weight of the fittest genome."""
Build = Callable[[], Evolver]


def check_evolver(method: Any, *, pop_size: int = 10, **options: Any) -> None:
    """Raise an ErlError that says what is wrong with an evolver's class. `options` are as `evolution.options`.

    It must return finite genomes [P, D], repeat from its seed, and climb towards higher fitness. If it has `inject`,
    that must have an effect. If it has `state_dict`, it must go on exactly from there.
    """
    settings = {"method": method, "pop_size": pop_size, "options": options, "island": False}
    config = build_config(evolution=settings).evolution
    with threads(1):
        for check in _repeats, _climbs, _bears_ties, _takes_injections, _resumes:
            if problem := check(lambda: build_evolver(config, _actor(), seed=0)):
                raise ErlError(f"{getattr(method, '__name__', method)} {problem}")


def _repeats(build: Build) -> str | None:
    if torch.equal(_evolve(build(), 3), _evolve(build(), 3)):
        return None
    return "gave other genomes from the same seed. Draw from a generator that is made from `seed`."


def _climbs(build: Build) -> str | None:
    first = _fitness(_evolve(build(), 0)).mean()
    rewarded = _fitness(_evolve(build(), 30)).mean()
    punished = _fitness(_evolve(build(), 30, lambda genomes: -_fitness(genomes))).mean()
    if rewarded > max(first, punished):
        return None
    return (
        f"doesn't climb: in 30 generations its mean fitness went from {first:.3g} to {rewarded:.3g}, and to "
        f"{punished:.3g} when it was told the opposite. In tell, higher is better."
    )


def _bears_ties(build: Build) -> str | None:
    try:
        _evolve(build(), 3, lambda genomes: torch.zeros(len(genomes)))
    except ErlError as error:
        return f"fails when all genomes are equally fit, as under sparse rewards: {error}"
    return None


def _takes_injections(build: Build) -> str | None:
    plain, injected = build(), build()
    _evolve(plain, 2)
    genomes = _evolve(injected, 2)
    if injected.inject(torch.full_like(genomes[0], _GOAL)) is None:
        return None
    if _fitness(_evolve(injected, 3)).max() > _fitness(_evolve(plain, 3)).max():
        return None
    return "gains nothing when the fittest genome is injected. Put it into the next generation, or remove inject."


def _resumes(build: Build) -> str | None:
    """A checkpoint may fall between `ask` and `tell`, or after `tell`."""
    if getattr(build(), "caveats", None):  # it has no state_dict
        return None
    for moment in "between ask and tell", "after tell":
        original, restored = build(), build()
        genomes = _evolve(original, 2)
        original.inject(genomes[0] + 0.1)
        genomes = _evolve(original, 1)
        if moment == "after tell":
            original.tell(_fitness(genomes), behaviors=genomes[:, :2], lengths=torch.ones(len(genomes)))
        restored.load_state_dict(_through_a_file(original.state_dict()))
        if not torch.equal(_evolve(original, 3), _evolve(restored, 3)):
            return (
                f"goes on differently from a state that was saved {moment}. state_dict should hold all that "
                "changes, such as its generator's state and what ask made of the context."
            )
    return None


def _evolve(evolver: Evolver, generations: int, fitness: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """The generation [P, D] that is asked for after so many more have been told."""
    for _ in range(generations):
        genomes = _ask(evolver)
        evolver.tell((fitness or _fitness)(genomes), behaviors=genomes[:, :2], lengths=torch.ones(len(genomes)))
    return _ask(evolver)


def _ask(evolver: Evolver) -> Tensor:
    """Every other generation has no learner to draw on."""
    states = torch.randn(32, _FEATURES, generator=torch.Generator().manual_seed(evolver.generation))
    if evolver.generation % 2 == 0 and not evolver.needs_critic():
        return evolver.ask(Context(states))
    return evolver.ask(Context(states, lambda _, actions: actions.sum(dim=1), lambda genomes, steps=1: 0.999 * genomes))


def _fitness(genomes: Tensor) -> Tensor:
    return -(genomes - _GOAL).square().mean(dim=1)


def _actor() -> nn.Module:
    with flat.seeded(0):
        actor = nn.Sequential(nn.Linear(_FEATURES, 4), nn.Tanh(), nn.Linear(4, _ACTIONS), nn.Tanh())
    vars(actor).update(in_features=_FEATURES, out_features=_ACTIONS)
    return actor


def _through_a_file(state: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        save_tree(Path(folder, "state"), state)
        return load_tree(Path(folder, "state"))
