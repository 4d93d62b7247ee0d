"""The settings and arrays that SAC's kernel works on. `engine.py` makes them.

A batch of B rows is cut into S shards of b rows: shard s has rows s, s + S, s + 2 S and so on.
"""

from typing import NamedTuple

import numpy as np

from erl.kernels.mlp import Tape
from erl.kernels.optimiser import Trained
from erl.kernels.products import Arithmetic
from erl.kernels.sampling import Minibatch, Sampler
from erl.kernels.soap import SoapArrays

RATE_STEP = 0.007
"""How far the reward rate moves towards its aim at each update."""
LEAST_DECAY = 1e-6
"""Stands for 1 - gamma, where gamma is 1."""


class SACRule(NamedTuple):
    """The learner's settings as they stand for one burst."""

    sampling: Sampler
    central: bool
    pessimism: float
    actor_pessimism: float
    entropy: float
    choice_entropy: float
    logit_penalty: float
    imitation: float
    actor_lr: float
    critic_lr: float
    encoder_lr: float
    temperature_lr: float
    weight_decay: float
    gradient_clip: float
    actor_period: int
    tau: float
    averaging: float
    rate_gain: float


class PolicyNetworks(NamedTuple):
    """The team's encoders, actors, deviation networks and temperatures."""

    encoder: Trained
    actor: Trained
    actor_layers: np.ndarray  # [N, layers, 6]
    deviation: Trained
    deviation_layers: np.ndarray  # likewise
    temperature: Trained  # [N * 2]: the log of each agent's, for continuous values and for choices
    teacher: np.ndarray  # the parameters that the actors imitate


class Critics(NamedTuple):
    """Each agent's K twins."""

    trained: Trained
    layers: np.ndarray  # [N, K, layers, 3]
    running: np.ndarray  # [N, K, hidden layers, 2, width]
    reward_rate: np.ndarray  # [N]
    soap: SoapArrays


class Shards(NamedTuple):
    """What each shard leaves for the optimiser's step."""

    actor: np.ndarray  # [S, D]: gradients, as are the next four
    encoder: np.ndarray
    deviation: np.ndarray
    temperature: np.ndarray
    critic: np.ndarray
    statistics: np.ndarray  # [S, N, K, hidden layers, 2, width]
    error: np.ndarray  # [S, N, K, b]
    targets: np.ndarray  # [S, N, 2]: the sum of an agent's target values, and their count


class Drawn(NamedTuple):
    """The whole batch's places in the replay memory."""

    rows: np.ndarray  # [B]
    weight: np.ndarray  # [B]
    priority: np.ndarray  # [B]


class Shared(NamedTuple):
    """What all threads work on."""

    policy: PolicyNetworks
    critics: Critics
    shards: Shards
    drawn: Drawn
    board: np.ndarray


class PolicyPass(NamedTuple):
    """What a draw from the policy leaves behind."""

    actor_tape: Tape
    deviation_tape: Tape
    noise: np.ndarray  # [action, b]
    action: np.ndarray  # [action, b]
    excess: np.ndarray  # [N, 2, b]: entropy beyond its target
    room: np.ndarray  # [6, action, b]
    spare: np.ndarray  # as long as either network's parameters


class CriticPass(NamedTuple):
    """What a pass through one agent's K critics leaves behind."""

    x: np.ndarray  # [features + action, b]
    tape: np.ndarray  # [K, layers, 2, room]
    statistics: np.ndarray  # [K, hidden layers, 2, width]: the target critics' own, of the shard
    probs: np.ndarray  # [K, atoms, b]
    mean: np.ndarray  # [K, b]
    weight: np.ndarray  # [K, b]
    target: np.ndarray  # [atoms, b]
    spare: np.ndarray  # [width * action]
    how: Arithmetic


class Scratch(NamedTuple):
    """One thread's own. Nothing in it outlasts a shard."""

    batch: Minibatch
    policy: PolicyPass
    critics: CriticPass
    matrices: np.ndarray  # [2, room]: for SOAP
