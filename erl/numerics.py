"""The constants that PyTorch's references and their compiled kernels must share."""

import math

OBSERVATION_CLIP = 50.0
"""Wide, because a trained agent goes far beyond the random play that the statistics come from."""

ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8
LAYER_NORM_EPSILON = 1e-5
"""PyTorch's default."""
BATCH_NORM_EPSILON = 1e-3

VALUE_BOUND = 5.0
"""A categorical critic's atoms span this much on each side of zero, in scaled rewards."""

LOG_STD_MIDDLE, LOG_STD_REACH = -1.5, 3.5
"""The log of a standard deviation is middle + reach tanh(the deviation network's output)."""
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
FARTHEST_TAIL = 10.0
"""In standard deviations. Beyond it the probability of being clipped would soon round to zero."""
