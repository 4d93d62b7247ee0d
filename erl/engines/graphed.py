"""An actor-critic's update as a CUDA graph: launched as one piece, where eager PyTorch launches hundreds of kernels."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import astuple, fields
from typing import Any

import torch
from torch import Tensor

from erl.engines.eager import Draws, EagerEngine, Stages
from erl.replay import Replay

log = logging.getLogger(__name__)
Capture = Callable[[Callable[[], None]], Callable[[], object]]


def cuda_graph(function: Callable[[], None]) -> Callable[[], object]:
    """Record what `function` does on the GPU, after the warm-up on a side stream that recording requires."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        function()
    return graph.replay


class GraphedEngine:
    """A graph replays fixed addresses, so all that changes between updates is copied into fixed tensors.

    There is one graph for each combination of stages, made again whenever the replay memory has grown. Each is
    checked against the eager update, and if one fails the engine stays eager.
    """

    name = "cuda-graph"

    def __init__(self, eager: EagerEngine, capture: Capture = cuda_graph) -> None:
        self._eager = eager
        self._capture: Capture | None = capture
        self._graphs: dict[Stages, Callable[[], object]] = {}
        self._learner = eager.learner
        self._now = self._learner.network.genome.new_zeros(len(fields(self._learner.schedules_class)))
        self._loss = self._learner.network.genome.new_zeros(())
        self._draws: list[Tensor] = []
        self._made_for: object = None

    def burst(self, replay: Replay, now: Any, draws: Draws, actor_only: bool) -> float:
        self._now.copy_(torch.tensor(astuple(now)))
        if (layout := (replay.pools.data_ptr(), replay.size)) != self._made_for:
            self._graphs, self._made_for = {}, layout
        with torch.cuda.device(replay.device) if replay.device.type == "cuda" else nullcontext():
            for noise, stages in self._eager.updates(draws, actor_only):
                self._step(replay, noise, stages)
        return float(self._loss)

    def _step(self, replay: Replay, draws: list[Tensor], stages: Stages) -> None:
        self._draws = self._draws or [draw.clone() for draw in draws]
        for fixed, draw in zip(self._draws, draws, strict=True):
            fixed.copy_(draw)
        if stages not in self._graphs:
            self._graphs[stages] = self._record(replay, stages)
        self._graphs[stages]()

    def captured_function(self, replay: Replay, stages: Stages) -> Callable[[], None]:
        """One update that reads and writes nothing but tensors which stay where they are."""
        now = self._learner.schedules_class(*self._now.unbind())

        def function() -> None:
            self._loss.copy_(self._learner.step(replay, now, self._draws, stages))

        return function

    def _record(self, replay: Replay, stages: Stages) -> Callable[[], object]:
        eager = self.captured_function(replay, stages)
        if self._capture is None:
            return eager
        state = [tensor for tensors in self._learner.nets.tensors().values() for tensor in tensors.values()]
        state += [] if replay.priorities is None else [replay.priorities.tree, replay.priorities.peak]
        before = [tensor.clone() for tensor in state]

        def change_by(update: Callable[[], object]) -> list[Tensor]:
            """Also puts the state back."""
            update()
            changes = [(tensor - old).double() for tensor, old in zip(state, before, strict=True)]
            for tensor, old in zip(state, before, strict=True):
                tensor.copy_(old)
            return changes

        expected = change_by(eager)
        try:
            graph = self._capture(eager)
            change_by(lambda: None)
            if all(
                (got - want).norm() <= 0.02 * want.norm() for got, want in zip(change_by(graph), expected, strict=True)
            ):
                return graph
            problem = "it gave another result than the eager update"
        except RuntimeError as error:
            problem = str(error).partition("\n")[0]
            change_by(lambda: None)
        log.warning("The update can't run as a CUDA graph (%s). It runs eagerly instead, which is slower.", problem)
        self._capture, self.name = None, self._eager.name
        return eager
