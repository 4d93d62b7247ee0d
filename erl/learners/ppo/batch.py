"""What an on-policy update learns from."""

from typing import NamedTuple

import numpy as np
from torch import Tensor


class FreshBatch(NamedTuple):
    """T steps to learn from."""

    rows: Tensor  # [T], in the replay memory
    features: Tensor  # [T, features], through the encoder as it was before any update
    action: Tensor  # [T, action]
    mask: Tensor  # [T, action]
    acting: Tensor  # [T, N]
    old_log_prob: Tensor  # [T, N]
    advantage: Tensor  # [T, N]
    value_target: Tensor  # [T, N]


class Minibatches(NamedTuple):
    """The plan of a burst."""

    batch: FreshBatch
    places: np.ndarray  # [updates, B]: each update's steps, among the T
