"""The settings of self-play and of a curriculum."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from erl.plugins import reference_to
from erl.settings import Count, Fraction, FreeForm, Positive, Real, Settings


class SelfPlayConfig(Settings):
    pool: Positive = Field(default=20, le=1000)
    """How many past champions are kept as opponents."""
    latest: Fraction = 0.5
    """The part of the learner's games that it plays against itself. In the rest it meets the pool or random play."""
    share: bool = True
    """Sides with the same spaces share one policy."""


class Lesson(Settings):
    set: FreeForm
    until_return: Real | None = None
    until_steps: Count | None = None


def _ending_in_turn(lessons: tuple[Lesson, ...]) -> tuple[Lesson, ...]:
    for number, lesson in enumerate(lessons):
        has_end = lesson.until_return is not None or lesson.until_steps is not None
        if has_end == (number == len(lessons) - 1):
            raise ValueError("should give until_return or until_steps to every lesson but the last, which has neither")
    return lessons


def _opponents(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return {str(side): os.fspath(own) if isinstance(own, os.PathLike) else own for side, own in given.items()}


def _named(opponents: dict[str, Any]) -> dict[str, str]:
    return {side: reference_to(own) for side, own in opponents.items()}


Lessons = Annotated[tuple[Lesson, ...], AfterValidator(_ending_in_turn), Field(max_length=1000)]
Opponents = Annotated[dict[str, Any], BeforeValidator(_opponents), PlainSerializer(_named, when_used="json")]
