"""One MLP with all that its training needs."""

from typing import NamedTuple

import numpy as np

from erl.kernels.mlp import Tape
from erl.kernels.optimiser import Trained


class TrainedMlp(NamedTuple):
    trained: Trained
    layers: np.ndarray  # [layers, 6], or one such table for each agent
    tape: Tape
