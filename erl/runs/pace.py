"""A run that is limited by time alone keeps both the simulator and the learner busy, by what each is seen to cost."""

import logging
import math
import time
from typing import Any

from erl.algorithm.loop import Loop
from erl.config.schema import Config
from erl.learners.experience import Experience
from erl.learners.learner import BURST
from erl.learners.methods import build_learner, built_in_name
from erl.nets.team import TeamNetwork
from erl.system.machine import usable_cores

log = logging.getLogger(__name__)
ROUND_STEPS = 1000
"""At few updates for each step, a shorter round would spend much of its time on being planned and stored."""
CHOSEN = ("rollout.overlap", "evolution.least_share", "evolution.turn_steps")
"""What such a run chooses beside `learner.updates_per_step`, where the user hasn't."""
_FEWEST_UPDATES, _MOST_UPDATES = 0.1, 4.0
"""As multiples of the usual `learner.updates_per_step`."""
_TIMED_SECONDS = 0.2


class Pace:
    def __init__(self, workers: int) -> None:
        self._workers = max(1, workers)
        self._step_seconds = math.inf

    def note_play(self, seconds: float, steps: int, jobs: int) -> None:
        """Of a round of the warm-up. The quickest counts, since the first has to compile."""
        self._step_seconds = min(self._step_seconds, seconds * min(self._workers, max(1, jobs)) / max(1, steps))

    def updates_per_step(self, loop: Loop) -> float:
        """As many as take the time of a step. `loop` has just warmed up."""
        learner = loop.config.learner
        usual = learner.updates_per_step
        if not (learner.enabled and learner.is_off_policy and built_in_name(learner.method)):
            return usual
        update_seconds = self._update_seconds(loop)
        log.info("A step takes %.3g ms, and an update %.3g ms.", 1000 * self._step_seconds, 1000 * update_seconds)
        balanced = min(max(self._step_seconds / update_seconds, _FEWEST_UPDATES * usual), _MOST_UPDATES * usual)
        return float(f"{balanced:.2g}")

    def with_spare_workers(self, config: Config, loop: Loop) -> Config:
        """One worker plays the learner's episodes. All others play generations beside it."""
        spare = self._workers - 1
        if not spare or loop.slots > 1 or loop.learning is None or not loop.populations:
            return config
        round_steps = max(config.rollout.round_steps, loop.schedule.longest_episode)
        values = True, round(spare / self._workers, 2), spare * round_steps
        chosen: dict[str, Any] = {
            key: value for key, value in zip(CHOSEN, values, strict=True) if key in config.inherited
        }
        if chosen:
            words = ", ".join(f"{key} is {str(value).lower()}" for key, value in chosen.items())
            log.info("With %s workers, %s.", self._workers, words)
        return config.with_values(chosen)

    def _update_seconds(self, loop: Loop) -> float:
        """Those of a learner that is then thrown away, so that the run is the same as one that measured nothing."""
        config, replay = loop.config, loop.replay
        network = TeamNetwork(loop.blueprint, config.seed, replay.device)
        network.normalise_with(loop.network.normaliser)
        learner = build_learner(config.learner, network, config.seed)
        experience, priorities = Experience(replay, network, config.learner.gamma, config.seed), replay.state_dict()
        count = 2 if loop.blueprint.beyond_kernels else BURST
        learner.update(experience, count)  # which may compile
        updates, began, used = 0, time.perf_counter(), time.process_time()
        while (elapsed := time.perf_counter() - began) < _TIMED_SECONDS:
            learner.update(experience, count)
            updates += count
        replay.load_state_dict(priorities)
        cores_left = max(1, usable_cores() - self._workers)  # the workers are idle only now
        return max(elapsed, (time.process_time() - used) / cores_left) / updates
