"""What a source can be expected to gain from its next steps, judging by its checkups."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean


def lead(returns: Sequence[float], others: Sequence[float]) -> float:
    """The mean difference on the seeds that both have played."""
    return fmean(own - other for own, other in zip(returns, others, strict=False))


@dataclass
class Gains:
    record: list[float] = field(default_factory=list)
    """The returns of its best checkup, seed by seed."""
    weighted: float = 0.0
    """The sum of its gains, each times the square of the source's age in steps when it was made."""
    reached: float | None = None
    """The highest mean return of its checkups after the first, which shows only where it began."""
    age: int = 0
    """The source's steps at its latest checkup. A borrower's include its lender's, which its players began with."""

    def add(self, returns: list[float], age: int, borrowed: Sequence[Sequence[float]] = ()) -> None:
        """A checkup. Only what passes the source's record, and those that it `borrowed`, is a gain.

        The first sets the record and gains nothing, so a high level that doesn't rise earns no steps.
        A borrower's losses count too: beside a rising record, its luck would pass for a gain at every other checkup.
        """
        leads = [lead(returns, record) for record in (self.record, *borrowed) if record]
        gain = min(leads, default=0.0)
        if not borrowed:
            gain = max(0.0, gain)
        self.weighted = max(0.0, self.weighted + gain * age**2)
        self.age = age
        if self.record and (self.reached is None or fmean(returns) > self.reached):
            self.reached = fmean(returns)
        if not self.record or leads[0] > 0:
            self.record = returns

    @property
    def rate(self) -> float:
        """Return for each step, as of its latest checkup. For a steady climb that is its slope.

        Old gains fade with the cube of the source's age.
        """
        return 3 * self.weighted / max(self.age, 1) ** 3
