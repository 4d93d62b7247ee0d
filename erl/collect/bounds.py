"""Notice numbers that their Box doesn't allow. Whole segments are checked as arrays, so that a step costs nothing.

Shapes, choices and images are checked in `observations.py`, as they are read: the rows no longer show those faults.
"""

import numpy as np

from erl.envs.codec.observations import ObservationCodec
from erl.envs.codec.spaces import field
from erl.play import Segment
from erl.specs import EnvSpec
from erl.system.notices import Notices

_ROUNDING = 1e-5
_LEEWAY = 0.5
"""Of a range's width. Many good envs overshoot their bounds a little, and it does no harm."""


class BoundsCheck:
    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._codecs = [ObservationCodec(agent.observation_space) for agent in spec.agents]
        low: list[float] = []
        high: list[float] = []
        whole: list[bool] = []
        for leaf in (leaf for codec in self._codecs for leaf in codec.leaves if not leaf.image):
            is_box = leaf.space["type"] == "Box"
            low += field(leaf.space, "low", float).tolist() if is_box else [0] * leaf.width
            high += field(leaf.space, "high", float).tolist() if is_box else [1] * leaf.width
            whole += [not leaf.space["dtype"].startswith("float")] * leaf.width
        self._low, self._high = np.array(low, np.float64), np.array(high, np.float64)
        self._offset = np.concatenate([np.zeros(0), *(codec.offset for codec in self._codecs)])
        leeway = _LEEWAY * np.nan_to_num(self._high - self._low, posinf=0)
        with np.errstate(over="ignore"):  # in the rows' own type, they compare several times faster
            self._least = (self._low - leeway - _ROUNDING * (1 + np.abs(self._low))).astype(np.float32)
            self._most = (self._high + leeway + _ROUNDING * (1 + np.abs(self._high))).astype(np.float32)
        self._whole = np.flatnonzero(whole)
        self._agent_of = np.repeat(range(len(spec.agents)), [agent.vector for agent in spec.agents])
        self._watching = bool(np.isfinite([low, high]).any())

    def inspect(self, segment: Segment) -> None:
        """Warns of the first value that is wrong, and then stops looking."""
        if not self._watching or not len(segment) or not isinstance(segment.vector, np.ndarray):
            return
        vector = segment.vector[:, : len(self._offset)]
        vector = vector + self._offset if self._offset.any() else vector
        wrong = (vector < self._least) | (vector > self._most)
        if len(self._whole):
            wrong[:, self._whole] |= vector[:, self._whole] % 1 != 0
        if len(self._spec.agents) > 1:  # an absent agent reads as zeros
            wrong = wrong[:-1] & segment.acting[:, self._agent_of]
        if wrong.any():
            self._watching = False
            step, column = np.argwhere(wrong)[0]
            when = f"at step {step} of" if len(segment.spans()) == 1 else "in"
            Notices().warn("bounds", self._describe(vector[step, column], when, column))

    def _describe(self, value: float, when: str, column: int) -> str:
        agent = self._agent_of[column]
        name = self._codecs[agent].name(column - self._spec.vector_columns[agent].start)
        if len(self._spec.agents) > 1:
            name = f"{self._spec.agents[agent].name}'s {name}"
        problem = f"outside its space's bounds, {self._low[column]:g} to {self._high[column]:g}"
        if self._least[column] <= value <= self._most[column]:
            problem = "though its space's dtype holds whole numbers"
        return (
            f"{name} was {value:g} {when} an episode, {problem}. "
            "erl uses the value as it is. Check the env, or correct its observation_space."
        )
