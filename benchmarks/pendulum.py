"""Steps a second on Pendulum-v1, on one core: our SAC beside RLtools's, with the same widths, batch and update ratios.

`python benchmarks/pendulum.py PYTHON`, where that Python has `rltools[mkl]` and Gymnasium, and a C++ compiler. RLtools
can't share a process with PyTorch. Both step Gymnasium's env, and keep their own critics: its are plain and scalar.
"""

import subprocess
import sys

import harness
from runs import steps_per_second

STEPS = 10_000
LIKE_THEIRS = {"critics": 2, "updates_per_step": 0.5}
PEER = f"""
import time, gymnasium, rltools
def make():
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)
state = rltools.SAC(
    make, enable_evaluation=False, STEP_LIMIT={2 * STEPS}, ACTOR_HIDDEN_DIM=128, CRITIC_HIDDEN_DIM=128,
    ACTOR_BATCH_SIZE=128, CRITIC_BATCH_SIZE=128, SHARED_BATCH=False,
    CRITIC_TRAINING_INTERVAL=2, CRITIC_TARGET_UPDATE_INTERVAL=2, ACTOR_TRAINING_INTERVAL=4,
).State(0)
for steps in 1000, {STEPS}:
    start = time.perf_counter()
    for _ in range(steps):
        state.step()
print(steps / (time.perf_counter() - start))
"""


def peer() -> float:
    return float(subprocess.check_output([sys.argv[1], "-c", PEER], text=True).split()[-1])


if __name__ == "__main__":
    harness.pin(1)
    rates = harness.race(
        {"erl": lambda: steps_per_second("Pendulum-v1", STEPS, config="sac", learner=LIKE_THEIRS), "rltools": peer},
        3,
        False,
    )
    harness.record("pendulum", {"steps_per_second": rates, "ratio": rates["erl"] / rates["rltools"]})
