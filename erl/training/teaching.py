"""What a learner gains from actors that beat it in a duel, and what a member gains by a record."""

from erl.training.duel import Contender
from erl.training.learning import Learning
from erl.training.population import Population
from erl.training.source import Source


class Teaching:
    """One side's. A teacher is an actor that `is_better` than the learner's latest, by the margin of a record."""

    def __init__(self, population: Population, learning: Learning | None, exploration: Source) -> None:
        self._population, self._learning, self._exploration = population, learning, exploration

    def recover_from(self, teacher: Contender) -> None:
        """A learner that still improves may find something better by itself, so only one that has stalled imitates."""
        patience = self._population.config.evolution.patience
        stall = self._population.side.records.learner_stall(self._exploration.steps)
        if (learning := self._sole_learning()) and 0 < patience <= stall and not learning.takes_all_episodes:
            learning.imitate([teacher.player])

    def note_record(self, member: Contender) -> None:
        """A learner that others' episodes don't teach takes the member over."""
        self._population.side.records.note_population(member.mean, self._population.steps)
        if (learning := self._sole_learning()) and not learning.learner.learns_from_all:
            learning.start_from([member.player])

    def _sole_learning(self) -> Learning | None:
        """None in a game of several sides, where one side's actor is not all that the learner trains."""
        learning = self._learning
        return learning if learning is not None and len(learning.learner.blueprint.sides) == 1 else None
