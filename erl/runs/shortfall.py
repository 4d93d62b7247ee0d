"""What a budget was too small for."""

import math

from erl.algorithm.loop import Loop
from erl.algorithm.shares import guaranteed_share


def shortfall(loop: Loop) -> str | None:
    """A sentence, if the run has used up its steps and its learner or its population never got to work."""
    config, learning = loop.config, loop.learning
    if loop.steps < config.steps:
        return None
    episode = loop.schedule.longest_episode or loop.steps  # at least, if none has ended
    warm_up = loop.steps_by_source["warm-up"]
    if loop.exploration.is_warming_up:
        warm_up = max(warm_up, config.exploration.warmup_steps)
    needs: dict[str, float] = {}
    if learning is not None and learning.can_improve and not learning.updates:
        needs["the learner made no update"] = warm_up + 2 * max(episode, learning.learner.stretch)
    if loop.populations and not loop.populations[0].evolver.generation:
        needs["no generation finished"] = warm_up + _steps_for_a_generation(loop, episode)
    if not needs:
        return None
    enough = max(*needs.values(), 1.2 * loop.steps)
    return f"In {loop.steps:,} steps, {' and '.join(needs)}. That would take about {_rounded_up(enough):,} steps."


def _steps_for_a_generation(loop: Loop, episode: int) -> float:
    """Its first turn comes at once, and the rest at the population's share."""
    settings = loop.config.evolution
    each = max(episode, loop.config.evaluation.brief_steps)
    if settings.episodes != "auto":
        each = episode * settings.episodes
    steps = each * max(settings.pop_size, loop.slots) * len(loop.sides)
    if loop.learning is None or steps <= settings.turn_steps * loop.slots:
        return steps
    return steps / max(guaranteed_share(settings), 0.01)


def _rounded_up(steps: float) -> int:
    """To two digits."""
    unit = 10 ** max(0, len(str(int(steps))) - 2)
    return int(math.ceil(steps / unit) * unit)
