"""A run's config as it goes: what was asked for, what the warm-up makes of that, and the changes from there on."""

import copy
import heapq
import logging
from collections.abc import Mapping
from typing import Any

from erl.config.changes import changed, in_effect, plain_change
from erl.config.schema import Change, Config, gamma_for
from erl.envs.values import are_equal, overlaid
from erl.runs.pace import Pace
from erl.settings import Ramp
from erl.training.training import Training

log = logging.getLogger(__name__)


class RunConfig:
    """The config in effect is `training.config`. This keeps the one that repeats the run."""

    def __init__(self, request: Config, training: Training, pace: Pace) -> None:
        self._request, self._training, self._pace = request, training, pace
        self._resolved = training.config
        """Without its changes."""
        self._changes = list(request.changes)
        self._waiting = sorted((change.steps, number) for number, change in enumerate(self._changes))
        """A heap of those that are not yet in effect."""
        self._made_until = -1
        training.resolve = self._resolve

    @property
    def in_effect(self) -> Config:
        return self._training.config.with_values({"changes": tuple(self._changes)})

    @property
    def stored(self) -> Config:
        """That of a run limited by time has the steps that it has reached."""
        reached = {"steps": max(1, self._training.steps)} if self._resolved.is_timed else {}
        return self._resolved.with_values({"changes": tuple(self._changes), **reached})

    def change(self, settings: Mapping[str, Any]) -> None:
        self._add(Change(steps=self._training.steps, set=plain_change(self._training.config, settings)))
        self.make_due_changes(of_env=False)

    def change_env(self, values: dict[str, Any]) -> None:
        """The env takes it as the next round begins. Values that it has already begin no lesson."""
        now = self._training.curriculum.values
        for steps, number in sorted(self._waiting):
            now = overlaid(now, dict(self._changes[number].set_env)) if steps <= self._training.steps else now
        if not are_equal(now, overlaid(now, values)):
            self._add(Change(steps=self._training.steps, set_env=copy.deepcopy(values)))

    def make_due_changes(self, of_env: bool = True) -> None:
        training, due = self._training, []
        while self._waiting and self._waiting[0][0] <= training.steps:
            due.append(heapq.heappop(self._waiting))
        if settings := [self._changes[number].set for _, number in due if self._changes[number].set]:
            training.reconfigure(changed(training.config, settings))
            self._made_until = training.steps
        for entry in due:
            change = self._changes[entry[1]]
            if of_env:
                training.change_env(entry[1], change)
            elif change.set_env:
                heapq.heappush(self._waiting, entry)

    def follow_episodes(self, gamma_before: float) -> None:
        """A discount that was chosen for short episodes grows with those of a later lesson."""
        config, gamma = self._training.config, gamma_for(self._training.store.lengths)
        is_chosen = "learner.gamma" in config.inherited and config.learner.gamma == gamma_before
        is_listed = any(steps <= self._training.steps for steps, _ in self._waiting)  # in a run that repeats another
        if is_chosen and gamma > gamma_before and not is_listed:
            log.info("Episodes have grown longer, so learner.gamma is now %s.", gamma)
            self.change({"learner.gamma": gamma})

    def _add(self, change: Change) -> None:
        heapq.heappush(self._waiting, (change.steps, len(self._changes)))
        self._changes.append(change)

    def _resolve(self, training: Training) -> Config:
        """Give each `auto` its value. A warm-up that the budget has cut short settles nothing for a longer run."""
        facts, lengths, asked = training.facts, training.store.lengths, self._resolved
        config = asked.for_task(facts.spec, facts.slots, lengths)
        on_auto = asked.learner.on_auto() if asked.learner.enabled else {}
        if asked.is_timed and "updates_per_step" in on_auto:
            paced = asked.with_values({"learner.updates_per_step": self._pace.updates_per_step(config, training)})
            config = paced.for_task(facts.spec, facts.slots, lengths)
        if on_auto:
            config = config.with_values({"inherited": (*config.inherited, *(f"learner.{name}" for name in on_auto))})
        if asked.is_timed and training.loop.schedule.longest_episode:
            config = self._pace.with_spare_workers(config, training)
        if training.steps < asked.budget:
            self._resolved = config
            _say_choices(self._request, config)
        return in_effect(config.with_values({"changes": tuple(self._changes)}), self._made_until)


def _say_choices(given: Config, chosen: Config) -> None:
    was_open = given.with_method(chosen.learner.method).learner.on_auto()
    names = [*(["method"] if given.learner.method == "auto" else []), *was_open]
    if names and chosen.learner.enabled:
        log.info("On auto: %s.", ", ".join(f"learner.{name} {_words(getattr(chosen.learner, name))}" for name in names))


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return f"is {str(value).lower()}"
    if isinstance(value, Ramp) and value.start == value.end:
        return f"is {value.end:g}"
    if isinstance(value, Ramp):
        return f"reaches {value.end:g} at step {value.after + value.steps:,}"
    return f"is {value:.4g}" if isinstance(value, float) else f"is {list(value) if isinstance(value, tuple) else value}"
