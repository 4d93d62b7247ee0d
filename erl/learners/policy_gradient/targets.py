"""What a policy and its value function learn towards. Every array is float32 [T, N]: steps in order, by agent."""

from typing import NamedTuple

import numpy as np

from erl.kernels.policy_gradient import backward_sums


class Trajectory(NamedTuple):
    reward: np.ndarray
    value: np.ndarray
    next_value: np.ndarray
    """Of the observation that followed, even where that is the last of its episode or stretch."""
    discount: np.ndarray
    """0 after a termination. A time limit keeps gamma."""
    goes_on: np.ndarray
    """1 where the next row is the same agent's next step, and else 0."""

    @property
    def td_error(self) -> np.ndarray:
        return self.reward + self.discount * self.next_value - self.value


class Targets(NamedTuple):
    advantage: np.ndarray
    value: np.ndarray


def gae(steps: Trajectory, lam: float) -> Targets:
    """Generalised advantage estimation (Schulman et al., 2016): A[t] = td_error[t] + gamma lam A[t + 1]."""
    advantage = steps.td_error
    backward_sums(advantage, lam * steps.discount * steps.goes_on)
    return Targets(advantage, advantage + steps.value)


def vtrace(steps: Trajectory, ratio: np.ndarray, lam: float, most_rho: float, most_c: float) -> Targets:
    """V-trace (Espeholt et al., 2018). `ratio` is the learner's chance of each action over the player's."""
    rho = ratio.clip(max=most_rho)
    correction = rho * steps.td_error
    backward_sums(correction, lam * ratio.clip(max=most_c) * steps.discount * steps.goes_on)
    next_correction = np.roll(correction, -1, axis=0) * steps.goes_on
    return Targets(rho * (steps.td_error + steps.discount * next_correction), steps.value + correction)
