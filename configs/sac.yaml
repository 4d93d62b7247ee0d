# Soft actor-critic with categorical, batch-normalised critics: the default's learner alone. See docs/learners.md.
learner: {method: sac}
evolution: {pop_size: 0}
