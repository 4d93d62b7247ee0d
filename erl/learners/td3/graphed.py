"""The reference update as a CUDA graph: launched as one piece, where eager PyTorch launches hundreds of kernels."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from erl.learners.td3.engine import Draws, Rule
from erl.learners.td3.networks import Networks
from erl.learners.td3.reference import Stages, TorchEngine
from erl.replay import Replay

log = logging.getLogger(__name__)
Capture = Callable[[Callable[[], None]], Callable[[], object]]
_RAMPED = ("reward_scale", "beta", "penalty", "actor_lr", "critic_lr")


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


class GraphedEngine(TorchEngine):
    """A graph replays fixed addresses, so all that changes between updates is copied into fixed tensors.

    There is one graph for each combination of stages, made again whenever the replay memory has grown. Each is
    checked against the eager update, and if one fails the engine stays eager.
    """

    name = "cuda-graph"

    def __init__(self, nets: Networks, capture: Capture = cuda_graph) -> None:
        super().__init__(nets)
        self._capture: Capture | None = capture
        self._graphs: dict[Stages, Callable[[], object]] = {}
        self._ramps, self._loss = nets.team.genome.new_zeros(len(_RAMPED) + 1), nets.team.genome.new_zeros(())
        self._draws: list[Tensor] = []
        self._made_for: object = None

    def burst(self, replay: Replay, rule: Rule, draws: Draws, actor_only: bool, master_lr: float) -> float:
        self._ramps.copy_(torch.tensor([*(getattr(rule, name) for name in _RAMPED), master_lr]))
        if (layout := (replay.pools.data_ptr(), replay.size)) != self._made_for:
            self._graphs, self._made_for = {}, layout
        if replay.device.type != "cuda":
            return super().burst(replay, rule, draws, actor_only, master_lr)
        with torch.cuda.device(replay.device):
            return super().burst(replay, rule, draws, actor_only, master_lr)

    def _step(self, replay: Replay, rule: Rule, master_lr: float, draws: list[Tensor], stages: Stages) -> Tensor:
        self._draws = self._draws or [draw.clone() for draw in draws]
        for fixed, draw in zip(self._draws, draws, strict=True):
            fixed.copy_(draw)
        if stages not in self._graphs:
            self._graphs[stages] = self._record(replay, rule, stages)
        self._graphs[stages]()
        return self._loss

    def captured_function(self, replay: Replay, rule: Rule, stages: Stages) -> Callable[[], None]:
        """One update that reads and writes nothing but tensors which stay where they are."""
        *ramps, master_lr = self._ramps.unbind()
        rule = rule._replace(**dict(zip(_RAMPED, ramps, strict=True)))  # type: ignore[arg-type]

        def function() -> None:
            self._loss.copy_(self.update(replay, rule, master_lr, self._draws, stages))

        return function

    def _record(self, replay: Replay, rule: Rule, stages: Stages) -> Callable[[], object]:
        eager = self.captured_function(replay, rule, stages)
        if self._capture is None:
            return eager
        state = [tensor for weights in self.nets.weights.values() for tensor in vars(weights).values()]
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
        self._capture, self.name = None, TorchEngine.name
        return eager
