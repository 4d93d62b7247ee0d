"""A run's config as it goes: the settings that the run chooses for itself, and those that its user changes."""

import copy
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from erl.config.changes import in_effect, with_change
from erl.config.schema import Change, Config
from erl.envs.values import are_equal
from erl.learners.experience import Experience
from erl.learners.learner import BURST
from erl.learners.methods import build_learner, built_in_name
from erl.nets.team import TeamNetwork
from erl.runs.files.folder import Folder
from erl.settings import Ramp
from erl.training.loop import Loop

log = logging.getLogger(__name__)
TIMED_ROUND_STEPS = 1000
"""At few updates for each step, a shorter round would spend much of its time on being planned and stored."""
CHOSEN_WHEN_TIMED = ("rollout.overlap", "evolution.least_share", "evolution.turn_steps")
"""What a run that is limited by time chooses beside `learner.updates_per_step`, where the user hasn't."""
_FEWEST_UPDATES, _MOST_UPDATES = 0.1, 4.0
"""As multiples of the usual `learner.updates_per_step`."""
_TIMED_SECONDS = 0.2


class Pace:
    """A run that is limited by time alone keeps the simulator and the learner busy, by what each is seen to cost."""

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
            key: value for key, value in zip(CHOSEN_WHEN_TIMED, values, strict=True) if key in config.inherited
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
        updates, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < _TIMED_SECONDS:
            learner.update(experience, count)
            updates += count
        replay.load_state_dict(priorities)
        return elapsed / updates


class Choices:
    """It keeps the loop and config.yaml in agreement."""

    def __init__(self, given: Config, loop: Loop, folder: Folder, pace: Pace) -> None:
        self._given, self._loop, self._folder, self._pace = given, loop, folder, pace
        self._stored = self.current = given.for_env(loop.network.spec)
        """With the changes that are due."""
        self._changes_made, self._changed_until = 0, -1
        loop.on_warmed_up = self._settle_by_warm_up
        if not loop.exploration.is_warming_up:
            self._settle(self._stored)
        self.write()
        self.make_due_changes()

    @property
    def stored(self) -> Config:
        """What repeats the run. That of a run limited by time has the steps that it has reached."""
        config = self._stored
        return config.with_values({"steps": max(1, self._loop.steps)}) if config.is_timed else config

    def write(self) -> None:
        self._folder.write_config(self.stored)

    def change(self, settings: Mapping[str, Any]) -> None:
        self._stored = with_change(self._stored, self._loop.steps, settings)
        self.write()
        self.make_due_changes()

    def change_env(self, values: dict[str, Any]) -> None:
        """The loop takes it as its next round begins. Values that the env has already begin no lesson."""
        waiting = (own.set_env for own in self._stored.changes if own.steps == self._loop.steps)
        now = self._loop.env_values | {name: value for own in waiting for name, value in own.items()}
        if not are_equal(now, now | values):
            change = Change(steps=self._loop.steps, set_env=copy.deepcopy(values))
            self._stored = self._stored.with_values({"changes": (*self._stored.changes, change)})
            self.write()

    def make_due_changes(self) -> None:
        steps = self._loop.steps
        due = sum(change.steps <= steps for change in self._stored.changes)
        if due != self._changes_made:
            self._changes_made, self._changed_until = due, steps
            self._put_in_effect()

    def _settle_by_warm_up(self) -> None:
        config = self._stored
        if config.is_timed:
            if "updates_per_step" in config.learner.on_auto():
                config = config.with_choices(updates_per_step=self._pace.updates_per_step(self._loop))
            config = self._pace.with_spare_workers(config, self._loop)
        self._settle(config)
        self.write()

    def _settle(self, config: Config) -> None:
        """Give each `auto` its value. A warm-up that the budget has cut short settles nothing for a longer run."""
        loop = self._loop
        if loop.steps < config.steps:
            self._stored = config.for_task(loop.network.spec, loop.slots, loop.lengths)
            self._put_in_effect()
            _say_choices(self._given, self._stored)

    def _put_in_effect(self) -> None:
        self.current = in_effect(self._stored, self._changed_until)
        self._loop.reconfigure(self.current)


def _say_choices(given: Config, chosen: Config) -> None:
    was_open = given.with_method(chosen.learner.method).learner.on_auto()
    names = [*(["method"] if given.learner.method == "auto" else []), *was_open]
    if names and chosen.learner.enabled:
        log.info("On auto: %s.", ", ".join(f"learner.{name} {_words(getattr(chosen.learner, name))}" for name in names))


def _words(value: Any) -> str:
    if isinstance(value, Ramp):
        return f"reaches {value.end:g} at step {value.after + value.steps:,}"
    return f"is {value:.4g}" if isinstance(value, float) else f"is {list(value) if isinstance(value, tuple) else value}"
