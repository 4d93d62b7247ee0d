# IMPALA: V-trace on the episodes of players that lag (Espeholt et al., 2018). See docs/learners.md.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false}
learner: {method: impala}
exploration: {warmup_steps: 1000}
replay: {capacity: 50_000}  # it learns only from the latest steps
evolution: {pop_size: 0, replay_episodes: all}
