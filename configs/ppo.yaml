# PPO (Schulman et al., 2017). See docs/learners.md.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false}
learner: {method: ppo}
exploration: {warmup_steps: 1000}
replay: {capacity: 50_000}  # it learns only from the latest steps
evolution: {pop_size: 0}
