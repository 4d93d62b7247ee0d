# Soft actor-critic with categorical, batch-normalised critics: the default's learner alone. See docs/algorithms.md.
learner: {method: sac}
evolution: {pop_size: 0}
