"""The settings that a run chooses for itself."""

import logging

from erl.config.schema import Config

log = logging.getLogger(__name__)


def say_choices(given: Config, chosen: Config) -> None:
    was_open = given.with_method(chosen.learner.method).learner.on_auto()
    names = [*(["method"] if given.learner.method == "auto" else []), *was_open]
    if names and chosen.learner.enabled:
        values = (getattr(chosen.learner, name) for name in names)
        words = (f"{value:.4g}" if isinstance(value, float) else value for value in values)
        log.info(
            "On auto: %s.", ", ".join(f"learner.{name} is {word}" for name, word in zip(names, words, strict=True))
        )
