"""A learner's updates in PyTorch: one after another as its `step` has them, or in one piece as a CUDA graph."""

import itertools
import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import astuple
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from erl.replay import Replay

log = logging.getLogger(__name__)
Capture = Callable[[Callable[[], None]], Callable[[], object]]


class Draws(NamedTuple):
    """All the randomness of U updates, so that every engine sees the same. Choices get Gumbel noise."""

    uniform: np.ndarray  # [U, B] float64
    target_noise: np.ndarray  # [U, action, B]
    actor_noise: np.ndarray  # [U, action + agents * sub_policies, B]


class Stages(NamedTuple):
    """What one update moves."""

    critics: bool
    actors: bool
    targets: bool


class Engine(Protocol):
    name: str

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        """Make the updates in place, with the learner's `Schedules` as they are `now`. Returns the critic's loss."""
        ...


class EagerEngine:
    name = "torch"

    def __init__(self, learner: Any) -> None:
        self.learner = learner

    def updates(self, draws: Draws, actor_only: bool) -> list[tuple[list[Tensor], Stages]]:
        """Each one's draws, on the device, and its stages."""
        on_device = [torch.from_numpy(draw).to(self.learner.device) for draw in draws]
        numbers = itertools.count(int(self.learner.nets.weights["critic"].steps) + 1)
        return [
            (noise, Stages(False, True, False) if actor_only else self.learner.stages(number))
            for number, *noise in zip(numbers, *on_device, strict=False)
        ]

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        for noise, stages in self.updates(draws, actor_only):
            loss = self.learner.step(replay, now, noise, stages)
        return float(loss)


def cuda_graph(function: Callable[[], None]) -> Callable[[], object]:
    """Record what `function` does on the GPU, after the warm-up on a side stream that recording requires."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):  # also around the capture, which doesn't leave its stream if it fails
            for _ in range(3):
                function()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                function()
    finally:
        torch.cuda.current_stream().wait_stream(side)
    return graph.replay


def suits_graphs(learner: Any) -> bool:
    return bool(learner.device.type == "cuda" and learner.config.engine == "auto")


class Graphs:
    """A graph replays fixed addresses, so all that changes between updates is copied into fixed tensors.

    Graphs are made again whenever the replay memory has grown. Each is checked against the eager update, and if one
    fails the engine stays eager.
    """

    name = "cuda-graph"

    def __init__(self, learner: Any, capture: Capture = cuda_graph) -> None:
        self._learner = learner
        self._capture: Capture | None = capture
        self._graphs: dict[Hashable, tuple[list[Tensor], Callable[[], object]]] = {}
        self._made_for: object = None
        self._losses = learner.network.genome.new_zeros(3)

    def run(self, replay: Replay, kind: Hashable, step: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """`step(*inputs)`, which gives up to three losses. Each `kind` of step has its own graph."""
        if (layout := (replay.pools.data_ptr(), replay.size)) != self._made_for:
            self._graphs, self._made_for = {}, layout
        key = kind, *(given.shape for given in inputs)
        with torch.cuda.device(replay.device) if replay.device.type == "cuda" else nullcontext():
            if key not in self._graphs:
                fixed = [given.clone() for given in inputs]
                self._graphs[key] = fixed, self._record(replay, partial(self._keep_losses, step, fixed))
            fixed, graph = self._graphs[key]
            for own, given in zip(fixed, inputs, strict=True):
                own.copy_(given)
            graph()
        return self._losses

    def _keep_losses(self, step: Callable[..., Tensor], inputs: list[Tensor]) -> None:
        self._losses.copy_(step(*inputs).detach())

    def _as_tensor(self, values: Sequence[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32).to(self._learner.device)

    def _record(self, replay: Replay, update: Callable[[], None]) -> Callable[[], object]:
        if self._capture is None:
            return update
        state = [tensor for tensors in self._learner.nets.tensors().values() for tensor in tensors.values()]
        state += [] if replay.priorities is None else [replay.priorities.tree, replay.priorities.peak]
        before = [tensor.clone() for tensor in state]

        def change_by(function: Callable[[], object]) -> list[Tensor]:
            """Also puts the state back."""
            function()
            changes = [(tensor - old).double() for tensor, old in zip(state, before, strict=True)]
            for tensor, old in zip(state, before, strict=True):
                tensor.copy_(old)
            return changes

        expected = change_by(update)
        try:
            graph = self._capture(lambda: update())
            change_by(lambda: None)
            pairs = zip(change_by(graph), expected, strict=True)
            if all((got - want).norm() <= 0.02 * want.norm() for got, want in pairs):
                return graph
            problem = "it gave another result than the eager update"
        except RuntimeError as error:
            problem = str(error.__context__ or error).partition("\n")[0]  # ending a spoilt capture raises as well
            change_by(lambda: None)
        log.warning("The update can't run as a CUDA graph (%s). It runs eagerly instead, which is slower.", problem)
        self._capture, self.name = None, EagerEngine.name
        return update


class GraphedActorCritic(Graphs):
    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        def step(stages: Stages, schedules: Tensor, *noise: Tensor) -> Tensor:
            return self._learner.step(replay, type(now)(*schedules.unbind()), list(noise), stages)

        schedules = self._as_tensor(astuple(now))
        for noise, stages in EagerEngine(self._learner).updates(draws, actor_only):
            losses = self.run(replay, stages, partial(step, stages), [schedules, *noise])
        return float(losses[0])


class GraphedDQN(Graphs):
    def burst(self, replay: Replay, now: Any, uniform: np.ndarray) -> float:
        def step(schedules: Tensor, numbers: Tensor) -> Tensor:
            return self._learner.step(replay, type(now)(*schedules.unbind()), numbers)

        schedules = self._as_tensor(astuple(now))
        for numbers in torch.from_numpy(uniform).to(replay.device):
            losses = self.run(replay, None, step, [schedules, numbers])
        return float(losses[0])


class GraphedPPO(Graphs):
    def fit(self, replay: Replay, batch: Any, minibatches: np.ndarray, lr: float, clip: float) -> list[float]:
        def step(rate: Tensor, *minibatch: Tensor) -> Tensor:
            return self._learner.step(replay, type(batch)(*minibatch), rate[0], clip)

        rate = self._as_tensor([lr])
        for places in torch.from_numpy(minibatches).to(replay.device):
            losses = self.run(replay, clip, step, [rate, *(part[places] for part in batch)])
        return losses.tolist()
