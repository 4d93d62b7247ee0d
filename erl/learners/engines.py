"""An engine does a learner's arithmetic. Two are here: PyTorch as it is written, and the same as a CUDA graph.

The third is each learner's own kernel, which lies beside it.
"""

import gc
import logging
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import astuple
from functools import partial
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from erl.learners.config import Schedules
from erl.nets.weights import Networks
from erl.replay import Replay

log = logging.getLogger(__name__)
Capture = Callable[[Callable[[], None]], Callable[[], object]]
Now = TypeVar("Now", bound=Schedules, contravariant=True)
Plan = TypeVar("Plan", contravariant=True)


class Stages(NamedTuple):
    """What one update moves."""

    critics: bool = True
    actors: bool = True
    targets: bool = True


class Update(NamedTuple):
    inputs: list[Tensor]
    """On the learner's device."""
    stages: Stages = Stages()


class Engine(Protocol[Now, Plan]):
    name: str

    def burst(self, replay: Replay, now: Now, plan: Plan) -> Sequence[float]:
        """Make the plan's updates in place, with the schedules as they are `now`. Returns the last one's losses."""


class Reference(Protocol[Now, Plan]):
    """A learner's update in PyTorch. `BuiltIn` explains each part."""

    @property
    def teacher(self) -> object: ...

    loss_names: ClassVar[tuple[str, ...]]

    @property
    def nets(self) -> Networks: ...

    def updates(self, plan: Plan) -> Iterable[Update]: ...

    def step(self, replay: Replay, now: Now, inputs: list[Tensor], stages: Stages) -> Tensor: ...


class Eager(Generic[Now, Plan]):
    name = "torch"

    def __init__(self, reference: Reference[Now, Plan]) -> None:
        self._reference = reference

    def burst(self, replay: Replay, now: Now, plan: Plan) -> Sequence[float]:
        with torch.enable_grad():
            for inputs, stages in self._reference.updates(plan):
                losses = self._reference.step(replay, now, inputs, stages)
        return losses.reshape(-1).tolist()


def cuda_graph(function: Callable[[], None]) -> Callable[[], object]:
    """Record what `function` does on the GPU, after the warm-up on a side stream that recording requires.

    A spoilt capture leaves the generator and the allocator unusable. So a wait for the GPU raises in the warm-up
    already. And no garbage is collected meanwhile, since freeing an old graph would spoil it.
    """
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):  # also around the capture, which doesn't leave its stream if it fails
            with _refusing_waits():
                for _ in range(3):
                    function()
            with _keeping_garbage(), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                function()
    finally:
        torch.cuda.current_stream().wait_stream(side)
    return graph.replay


@contextmanager
def _refusing_waits() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _keeping_garbage() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Graphed(Generic[Now, Plan]):
    """A graph replays fixed addresses, so all that changes between updates is copied into fixed tensors.

    Graphs are made again whenever the replay memory has grown or the teacher has changed. Each is checked against the
    eager update, and if one fails the engine stays eager.
    """

    name = "cuda-graph"

    def __init__(self, reference: Reference[Now, Plan], capture: Capture = cuda_graph) -> None:
        self._reference = reference
        self._capture: Capture | None = capture
        self._graphs: dict[Hashable, tuple[list[Tensor], Callable[[], object]]] = {}
        self._made_for: object = None
        self._losses = reference.nets.team.genome.new_zeros(len(reference.loss_names))

    def burst(self, replay: Replay, now: Now, plan: Plan) -> Sequence[float]:
        if (layout := (replay.pools.data_ptr(), replay.size, self._reference.teacher)) != self._made_for:
            self._graphs, self._made_for = {}, layout
        schedules = torch.tensor(astuple(now), dtype=torch.float32).to(replay.device)
        with torch.enable_grad(), torch.cuda.device(replay.device) if replay.device.type == "cuda" else nullcontext():
            for inputs, stages in self._reference.updates(plan):
                self._replay_graph(replay, type(now), [schedules, *inputs], stages)
        return self._losses.tolist()

    def _replay_graph(self, replay: Replay, kind: type[Now], inputs: list[Tensor], stages: Stages) -> None:
        """Each set of stages and shapes has its own graph. The first input is the schedules."""
        key = stages, *(given.shape for given in inputs)
        if key not in self._graphs:
            fixed = [given.clone() for given in inputs]
            self._graphs[key] = fixed, self._record(replay, partial(self._step, replay, kind, fixed, stages))
        fixed, graph = self._graphs[key]
        for tensor, given in zip(fixed, inputs, strict=True):
            tensor.copy_(given)
        graph()

    def _step(self, replay: Replay, kind: type[Now], inputs: list[Tensor], stages: Stages) -> None:
        now = kind(*inputs[0].unbind())
        self._losses.copy_(self._reference.step(replay, now, inputs[1:], stages).detach())

    def _record(self, replay: Replay, update: Callable[[], None]) -> Callable[[], object]:
        if self._capture is None:
            return update
        state = [tensor for tensors in self._reference.nets.tensors().values() for tensor in tensors.values()]
        state += [] if replay.priorities is None else [replay.priorities.leaves, replay.priorities.peak]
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
        self._capture, self.name = None, Eager.name
        return update
