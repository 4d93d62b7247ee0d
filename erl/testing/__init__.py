"""Contract suites for an evolver or a learner of your own. The built-in ones pass them too."""

from erl.testing.evolvers import check_evolver
from erl.testing.learners import check_learner

__all__ = ["check_evolver", "check_learner"]
