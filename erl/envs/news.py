"""What a step of an env says beside its observation, in whichever form people give it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from erl.errors import ErlError

SUCCESS_KEYS = ("is_success", "success")
NEWS_KEYS = ("behavior", *SUCCESS_KEYS)
"""What a step's info may say of its whole episode. The last word on each counts."""


def as_reward(value: Any) -> float:
    """From a Python or NumPy number, or a one-element array, list or tensor."""
    if isinstance(value, float):
        return value
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        raise ErlError(f"the env gave {value!r:.60} as a reward. It should give one number a step.") from None


def success_in(info: Any, so_far: bool | None) -> bool | None:
    """What a step's `info` says of success; `so_far` if it says nothing."""
    if isinstance(info, Mapping):
        for key in SUCCESS_KEYS:
            if key in info:
                return bool(np.all(info[key]))
    return so_far


def behavior_in(info: Mapping[str, Any]) -> np.ndarray:
    return np.array(info["behavior"], np.float64).reshape(-1)
