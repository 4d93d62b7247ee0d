"""A user's evolver, which needs no base class, as an `Evolver`."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl import seeds
from erl.errors import ErlError
from erl.evolution.evolver import Context, Evolver, Member, ranking
from erl.nets.own_parts import OwnState, seeded_globally
from erl.state import encode

_STATES = 256


class OwnEvolver(Evolver):
    """`build()` gives an object with `ask` and `tell`, and perhaps `inject`, `state_dict` and `load_state_dict`."""

    def __init__(self, actor: nn.Module, pop_size: int, seed: int, build: Callable[[], Any]) -> None:
        super().__init__(actor, pop_size, seed)
        with self._seeded("build"):
            self.own = build()
        self._asks_for = inspect.signature(self.own.tell).parameters
        self.needs_behaviors = "behaviors" in self._asks_for
        self._name = type(self.own).__name__
        self._state = OwnState(self.own, "evolver")
        self.caveats = self._state.caveats
        self._before_ask: dict[str, Any] = {}
        self._awaits_fitness = False

    def inject(self, genome: Tensor) -> int | None:  # type: ignore[override]
        """The class gets it just before its next `ask`."""
        return super().inject(genome) if hasattr(self.own, "inject") else None

    def _room(self) -> int:
        return 0  # the class itself decides what becomes of an injection

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        if callable(context.states):
            context = replace(context, states=context.states([()], _STATES)[0])
        offered, self._injections = self._injections, []
        self._before_ask = {
            "own": self._state.save(),
            "offered": [encode(genome) for _, genome in offered],
            "states": encode(context.states) if isinstance(context.states, Tensor) else None,
            "critic": context.critic is not None,
            "improve": context.improve is not None,
        }
        genomes = self._ask([genome for _, genome in offered], context)
        members = [Member(self._new_id(), "child", (self._name,)) for _ in genomes]
        for number, genome in offered:
            for row in (genomes == genome).all(dim=1).nonzero()[:1]:
                members[int(row)] = Member(number, "injected")
        return genomes, members

    def _ask(self, offered: list[Tensor], context: Context) -> Tensor:
        with self._seeded("ask"):
            for genome in offered:
                self.own.inject(genome.clone())
            genomes = self.own.ask(context)
        self._awaits_fitness = True
        wanted = [self.pop_size, self.arch.size]
        if not isinstance(genomes, Tensor | np.ndarray) or list(genomes.shape) != wanted:
            got = list(genomes.shape) if hasattr(genomes, "shape") else f"a {type(genomes).__name__}"
            raise ErlError(f"{self._name}.ask returned {got}. It should return a tensor {wanted}: a genome to a row.")
        genomes = torch.as_tensor(genomes).detach().to(self._best, copy=True)
        if not genomes.isfinite().all():
            raise ErlError(f"{self._name}.ask returned genomes that hold NaN or infinity. They should be finite.")
        return genomes

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        failed = np.isnan(fitness) | np.isnan(scores)
        worst = scores[~failed].min() if not failed.all() else 0.0
        if self._awaits_fitness:  # not after a resume that restarted it
            offered = {"behaviors": self._behaviors, "lengths": self._lengths}
            more = {name: torch.tensor(part).to(genomes) for name, part in offered.items() if name in self._asks_for}
            with self._seeded("tell"):
                self.own.tell(torch.tensor(np.where(failed, worst, scores)).to(genomes), **more)
        self._awaits_fitness = False
        order = ranking(fitness)
        self._best = genomes[order[0]].clone()
        better_half = {self.members[i].id: "selected" for i in order[: len(order) // 2]}
        return better_half | {self.members[order[0]].id: "elite"}

    def _seeded(self, purpose: str) -> AbstractContextManager[None]:
        return seeded_globally(seeds.derive(self.seed, f"own {purpose}", self.generation))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"own": self._state.save(), "before_ask": self._before_ask}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A class need not save what its `ask` notes for its `tell`: that `ask` is repeated here.

        The learner has moved on since, so what that `ask` made of its critic must be in the class's own state.
        """
        super().load_state_dict(state)
        before = self._before_ask = state["before_ask"]
        self._awaits_fitness = False
        if self._asked is not None and self._state.load(before["own"]):
            context = Context(
                states=None if before["states"] is None else self.tensor_from(before["states"]),
                critic=(lambda _, actions: 0 * actions[:, 0]) if before["critic"] else None,
                improve=(lambda genomes, steps=None: genomes.clone()) if before["improve"] else None,
            )
            self._ask([self.tensor_from(genome) for genome in before["offered"]], context)
        self._state.load(state["own"])
