"""A run's config as it goes: the settings that the run chooses for itself, and those that its user changes."""

import copy
import logging
from collections.abc import Mapping
from typing import Any

from erl.algorithm.loop import Loop
from erl.config.changes import in_effect, with_change
from erl.config.schema import Change, Config
from erl.envs.values import are_equal
from erl.runs.folder import Folder
from erl.runs.pace import Pace
from erl.settings import Ramp

log = logging.getLogger(__name__)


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
        return f"ends at {value.end:g}"
    return f"is {value:.4g}" if isinstance(value, float) else f"is {list(value) if isinstance(value, tuple) else value}"
