"""A user's evolver, which needs no base class, as an `Evolver`."""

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
from erl.nets import flat
from erl.nets.own_parts import OwnState

_STATES = 256


class OwnEvolver(Evolver):
    """`build()` gives an object with `ask` and `tell`, and perhaps `inject`, `state_dict` and `load_state_dict`."""

    def __init__(self, actor: nn.Module, pop_size: int, seed: int, build: Callable[[], Any]) -> None:
        super().__init__(actor, pop_size, seed)
        with self._seeded("build"):
            self.own = build()
        self._name = type(self.own).__name__
        self._state = OwnState(self.own, "evolver")
        self._offered: list[tuple[int, Tensor]] = []
        self._before_ask: dict[str, Any] = {}
        self._awaits_fitness = False

    def inject(self, genome: Tensor) -> int | None:  # type: ignore[override]
        if not hasattr(self.own, "inject"):
            return None
        self._offered.append((self._new_id(), self._accept(genome)))
        with self._seeded("inject"):
            self.own.inject(self._accept(genome))
        return self._ids

    @property
    def living(self) -> set[int]:
        return super().living | {number for number, _ in self._offered}

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        if callable(context.states):
            context = replace(context, states=context.states([()], _STATES)[0])
        states = None if context.states is None else self._export(context.states)  # type: ignore[arg-type]
        self._before_ask = {"own": self._state.save(), "states": states, "learner": context.critic is not None}
        genomes = self._ask(context)
        members = [Member(self._new_id(), "child", (self._name,)) for _ in genomes]
        for number, offered in self._offered:
            for row in (genomes == offered).all(dim=1).nonzero()[:1]:
                members[int(row)] = Member(number, "injected")
        self._offered = []
        return genomes, members

    def _ask(self, context: Context) -> Tensor:
        with self._seeded("ask"):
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
            with self._seeded("tell"):
                self.own.tell(torch.tensor(np.where(failed, worst, scores)).to(genomes))
        self._awaits_fitness = False
        order = ranking(fitness)
        self._best = genomes[order[0]].clone()
        better_half = {self.members[i].id: "selected" for i in order[: len(order) // 2]}
        return better_half | {self.members[order[0]].id: "elite"}

    def _seeded(self, purpose: str) -> AbstractContextManager[None]:
        """So that a class which draws from PyTorch's global generator still repeats and resumes."""
        return flat.seeded(seeds.derive(self.seed, f"own {purpose}", self.generation))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"own": self._state.save(), "before_ask": self._before_ask}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A class need not save what its `ask` notes for its `tell`: that `ask` is repeated here."""
        super().load_state_dict(state)
        before = self._before_ask = state["before_ask"]
        self._awaits_fitness = False
        if self._asked is not None and self._state.load(before["own"]):
            context = Context(None if before["states"] is None else self._import(before["states"]))
            if before["learner"]:
                context = replace(context, critic=lambda _, actions: 0 * actions[:, 0], improve=torch.clone)
            self._ask(context)
        self._state.load(state["own"])
