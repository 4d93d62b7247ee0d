# Soft actor-critic with categorical, batch-normalised critics: the learner alone. See docs/algorithms.md.
actor: {hidden: [128, 128], activation: relu, layer_norm: true, output_scale: 0.1}
learner: {method: sac}
rollout: {scales: running}
evolution: {pop_size: 0}
