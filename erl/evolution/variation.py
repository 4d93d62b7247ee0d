"""A set of operators, which share out the children by what each has gained lately."""

import math
from collections.abc import Sequence

import numpy as np

from erl.errors import ErlError
from erl.evolution.evolver import Context, Member
from erl.evolution.operators import Operator

_GAIN_MEMORY = 0.9


class OperatorChoice:
    """`adapt` is the part of the choice that follows the gains. The rest is uniform."""

    def __init__(self, operators: Sequence[Operator], adapt: float) -> None:
        self.gains = {operator.label: 0.0 for operator in operators}
        self._adapt = adapt

    def credit(self, members: Sequence[Member], fitness: np.ndarray) -> None:
        """An operator's gain is how far its children beat their parents, over the generation's range."""
        halves = fitness[np.isfinite(fitness)] / 2  # halved, so that no difference overflows
        spread = float(np.ptp(halves)) if len(halves) else 0.0
        for member, value in zip(members, fitness.tolist(), strict=True):
            if math.isnan(member.to_beat):
                continue
            lead = value / 2 - member.to_beat / 2
            gain = (lead / spread if lead < spread else 1.0) if lead > 0 else 0.0
            for label in self.gains.keys() & member.operators:
                self.gains[label] = _GAIN_MEMORY * self.gains[label] + (1 - _GAIN_MEMORY) * gain

    def assign(
        self, operators: Sequence[Operator], rows: list[int], context: Context, rng: np.random.Generator
    ) -> list[tuple[Operator, list[int]]]:
        """Share the rows out among those of the operators that the context can serve."""
        if not rows or not operators:
            return []
        usable = [operator for operator in operators if not operator.lacks(context)]
        if not usable:
            need = operators[0].lacks(context)
            raise ErlError(
                f"{operators[0].label} needs {need}. Call ask(Context({need}=...)), or choose other operators."
            )
        gains = np.array([self.gains.get(operator.label, 0.0) for operator in usable]) + 1e-12
        probabilities = self._adapt * gains / gains.sum() + (1 - self._adapt) / len(usable)
        choices = rng.choice(len(usable), len(rows), p=probabilities)
        shares = [[row for row, choice in zip(rows, choices, strict=True) if choice == k] for k in range(len(usable))]
        return [(operator, own) for operator, own in zip(usable, shares, strict=True) if own]
