"""A team's encoders, from rows to features and back. `erl/nets/encoder.py` is the same in PyTorch.

A pass goes over S runs of L rows. Frame n is step n // S of run n % S.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from erl.encoding import TILE, EncoderShape, Tiling
from erl.kernels.activations import f32
from erl.kernels.camera import Camera, look, look_backward, new_camera
from erl.kernels.compiler import entry_kernel, kernel
from erl.kernels.gru import GRU, new_gru, recur, recur_backward
from erl.kernels.mlp import add
from erl.kernels.products import Arithmetic
from erl.kernels.sampling import Memory, behind, normalised, wrapped
from erl.specs import spans


class AgentPass(NamedTuple):
    first_value: int
    """In a row's vector."""
    values: int
    first_camera: int
    """Among the team's."""
    cameras: int
    first_action: int
    first_feature: int
    frame: int
    """Its width. The GRU's inputs are a frame, and then the last action."""
    history: int
    gru: GRU
    """Without a memory it has no units, and only holds the frames."""


class Pass(NamedTuple):
    agents: tuple[AgentPass, ...]
    cameras: tuple[Camera, ...]
    sources: np.ndarray  # [L * S]: each frame's row
    places: np.ndarray  # [B]: each encoded row's step in its run


def new_pass(shapes: Sequence[EncoderShape], length: int, runs: int, rows: int, how: Arithmetic) -> Pass:
    agents, cameras = [], list[Camera]()
    for shape in shapes:
        gru = new_gru(shape.core_offset, shape.core_inputs, shape.state, length, runs, how)
        seen = shape.vector.start, shape.vector.stop - shape.vector.start, len(cameras), len(shape.cameras)
        agents.append(AgentPass(*seen, shape.action.start, shape.features.start, shape.frame, shape.history, gru))
        pixels = spans((prod(tiling.image) for tiling in shape.cameras), shape.pixels.start)
        weights = spans((tiling.weights(shape.image_features) for tiling in shape.cameras), shape.offset)
        for tiling, own_pixels, own_weights in zip(shape.cameras, pixels, weights, strict=True):
            cameras.append(
                new_camera(tiling, shape.image_features, own_pixels.start, own_weights.start, length * runs, how)
            )
    if not cameras:  # Numba can't index an empty tuple
        cameras.append(new_camera(Tiling((1, TILE, TILE), 1), 1, 0, 0, 1, how))
    return Pass(tuple(agents), tuple(cameras), np.zeros(length * runs, np.int64), np.zeros(rows, np.int64))


@kernel
def _write_frames(
    params: np.ndarray, scales: np.ndarray, agent: AgentPass, work: Pass, vector: np.ndarray, pixels: np.ndarray
) -> None:
    """Those of the rows `work.sources`. scales: [2, vector]."""
    frames, column = agent.gru.inputs, agent.values
    for n, row in enumerate(work.sources):
        for j in range(agent.values):
            i = agent.first_value + j
            is_finite = np.isfinite(vector[row, i])
            frames[n, j] = normalised(vector[row, i], scales[0, i], scales[1, i]) if is_finite else f32(0)
    for k in range(agent.first_camera, agent.first_camera + agent.cameras):
        seen = look(params, work.cameras[k], pixels, work.sources)
        for n in range(len(frames)):
            for j in range(len(seen)):
                frames[n, column + j] = seen[j, n]
        column += len(seen)


@kernel
def encode(
    params: np.ndarray,
    scales: np.ndarray,
    work: Pass,
    memory: Memory,
    firsts: np.ndarray,
    before: int,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the features [features, B] of the rows [B]. Run s begins up to `before` steps ahead of `firsts[s]`."""
    size, runs = len(memory.age), len(firsts)
    for s in range(runs):
        start, furthest = firsts[s] - min(behind(memory, firsts[s]), before), 0
        for b in range(s, len(rows), runs):
            work.places[b] = (rows[b] - start) % size
            furthest = max(furthest, work.places[b])
        for t in range(len(work.sources) // runs):
            work.sources[t * runs + s] = wrapped(start + min(t, furthest), size)
    for agent in work.agents:
        _write_frames(params, scales, agent, work, memory.vector, memory.pixels)
        frames, state = agent.gru.inputs, agent.gru.state
        for n in range(runs, len(frames)):
            for j in range(frames.shape[1] - agent.frame):
                frames[n, agent.frame + j] = memory.action[work.sources[n - runs], agent.first_action + j]
        if state.size:
            recur(params, agent.gru)
        for b, place in enumerate(work.places):
            feature = agent.first_feature
            for lag in range(agent.history - 1, -1, -1):
                frame = frames[max(place - lag, 0) * runs + b % runs]
                for j in range(agent.frame):
                    out[feature + j, b] = frame[j]
                feature += agent.frame
            for j, value in enumerate(state[place + 1, b % runs]):
                out[feature + j, b] = value


@kernel
def encode_backward(params: np.ndarray, work: Pass, grad: np.ndarray, grads: np.ndarray, spare: np.ndarray) -> None:
    """Write `grads`, from the gradient [features, B] of the last `encode`, and zero that. `spare` is room like it."""
    _clear(grads)
    for agent in work.agents:
        gru, runs = agent.gru, agent.gru.state.shape[1]
        _clear(gru.input_grad.reshape(-1))
        if gru.state.size:
            _clear(gru.state_grad.reshape(-1))
            of_state = grad[agent.first_feature + agent.history * agent.frame :]
            for b, place in enumerate(work.places):
                own = gru.state_grad[place + 1, b % runs]
                for j in range(len(own)):
                    own[j] += of_state[j, b]
            recur_backward(params, gru, grads, spare)
        for b, place in enumerate(work.places):
            for age in range(agent.history if agent.cameras else 0):
                own = gru.input_grad[max(place - (agent.history - 1 - age), 0) * runs + b % runs]
                for j in range(agent.frame):
                    own[j] += grad[agent.first_feature + age * agent.frame + j, b]
        column = agent.values
        for k in range(agent.first_camera, agent.first_camera + agent.cameras):
            camera = work.cameras[k]
            for j in range(len(camera.grad)):
                for n in range(len(work.sources)):
                    camera.grad[j, n] = gru.input_grad[n, column + j]
            look_backward(params, camera, grads, spare)
            column += len(camera.grad)
    _clear(grad.reshape(-1))


@kernel
def _clear(flat: np.ndarray) -> None:
    for i in range(len(flat)):
        flat[i] = 0


@entry_kernel
def perceive(
    params: np.ndarray,
    scales: np.ndarray,
    work: Pass,
    slots: np.ndarray,
    team: np.ndarray,
    begins: np.ndarray,
    vectors: np.ndarray,
    pixels: np.ndarray,
    actions: np.ndarray,
    features: np.ndarray,
) -> None:
    """Move those slots' `features` on by a step: they are its whole memory. `work` is for one frame.

    params and scales have a row for each team, and those after `slots` one for each slot. `actions` are the last.
    """
    for s in slots:
        work.sources[0] = s
        for agent in work.agents:
            _write_frames(params[team[s]], scales[team[s]], agent, work, vectors, pixels)
            inputs, own, width = agent.gru.inputs[0], features[s, agent.first_feature :], agent.frame
            for age in range(agent.history):
                is_new = begins[s] or age == agent.history - 1
                for j in range(width):
                    own[age * width + j] = inputs[j] if is_new else own[(age + 1) * width + j]
            if agent.gru.state.size:
                state, kept = agent.gru.state[0, 0], own[agent.history * width :]
                for j in range(len(inputs) - width):
                    inputs[width + j] = f32(0) if begins[s] else actions[s, agent.first_action + j]
                for j in range(len(state)):
                    state[j] = f32(0) if begins[s] else kept[j]
                recur(params[team[s]], agent.gru)
                _clear(kept[: len(state)])
                add(agent.gru.state[1, 0], kept[: len(state)])
