# A2C: one step on each short batch (Mnih et al., 2016). See docs/learners.md.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false}
learner: {method: a2c}
exploration: {warmup_steps: 1000}
replay: {capacity: 50_000}  # it learns only from the latest steps
evolution: {pop_size: 0}
