"""A run that is limited by time: its deadlines, and the settings that follow from what things cost."""

import logging
import math
import time
from typing import Any

from erl.config.schema import Config
from erl.learners.experience import Experience
from erl.learners.methods import build_learner, built_in_name
from erl.nets.team import TeamNetwork
from erl.training.learning import burst_size
from erl.training.training import Training

log = logging.getLogger(__name__)
TIMED_ROUND_STEPS = 1000
"""At few updates for each step, a shorter round would spend much of its time on being planned and stored."""
CHOSEN_WHEN_TIMED = ("rollout.overlap", "evolution.least_share", "evolution.turn_steps")
"""What a run that is limited by time chooses beside `learner.updates_per_step`, where the user hasn't."""
_FEWEST_UPDATES, _MOST_UPDATES = 0.1, 4.0
"""As multiples of the usual `learner.updates_per_step`."""
_TIMED_SECONDS = 0.2


class Deadlines:
    """Each is a `time.time()`, or infinite. They leave the last moments of the allowance for writing the files."""

    def __init__(self, minutes: float | None) -> None:
        now, seconds = time.time(), 60 * (math.inf if minutes is None else max(0.0, minutes))
        self.play = now + seconds - min(0.03 * seconds, 30)
        self.updates = self.play + 1
        """Those of the last round."""
        self.test = now + seconds + max(0.05 * seconds, 2.5)

    def duel(self) -> float:
        """The closing duel gets half of the time that is left."""
        return (time.time() + self.test) / 2


class Pace:
    """A run that is limited by time alone keeps the simulator and the learner busy, by what each is seen to cost."""

    def __init__(self, workers: int) -> None:
        self._workers = max(1, workers)
        self._step_seconds = math.inf

    def note_play(self, seconds: float, steps: int, jobs: int) -> None:
        """Of a round of the warm-up. The quickest counts, since the first has to compile."""
        self._step_seconds = min(self._step_seconds, seconds * min(self._workers, max(1, jobs)) / max(1, steps))

    def updates_per_step(self, config: Config, training: Training) -> float:
        """As many as take the time of a step. `config` has its usual values, and `training` has just warmed up."""
        learner, usual = config.learner, config.learner.updates_per_step
        if not (learner.enabled and learner.is_off_policy and built_in_name(learner.method)):
            return usual
        update_seconds = _update_seconds(config, training)
        log.info("A step takes %.3g ms, and an update %.3g ms.", 1000 * self._step_seconds, 1000 * update_seconds)
        balanced = min(max(self._step_seconds / update_seconds, _FEWEST_UPDATES * usual), _MOST_UPDATES * usual)
        return float(f"{balanced:.2g}")

    def with_spare_workers(self, config: Config, training: Training) -> Config:
        """One worker plays the learner's episodes. All others play generations beside it."""
        spare = self._workers - 1
        if not spare or training.facts.slots > 1 or training.learning is None or not training.populations:
            return config
        round_steps = max(config.rollout.round_steps, training.loop.schedule.longest_episode)
        values = True, round(spare / self._workers, 2), spare * round_steps
        chosen: dict[str, Any] = {
            key: value for key, value in zip(CHOSEN_WHEN_TIMED, values, strict=True) if key in config.inherited
        }
        if chosen:
            words = ", ".join(f"{key} is {str(value).lower()}" for key, value in chosen.items())
            log.info("With %s workers, %s.", self._workers, words)
        return config.with_values(chosen)


def _update_seconds(config: Config, training: Training) -> float:
    """Those of a learner that is then thrown away, so that the run is the same as one that measured nothing."""
    replay = training.replay
    network = TeamNetwork(training.blueprint, config.seed, replay.device)
    network.normalise_with(training.network.normaliser)
    learner = build_learner(config.learner, network, config.seed)
    experience, priorities = Experience(replay, network, config.learner.gamma, config.seed), replay.state_dict()
    count = (
        1 if learner.engine_name == "torch" else burst_size(config.learner, training.blueprint, training.replay.device)
    )
    learner.update(experience, count)  # which may compile
    updates, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < _TIMED_SECONDS:
        learner.update(experience, count)
        updates += count
    replay.load_state_dict(priorities)
    return elapsed / updates
