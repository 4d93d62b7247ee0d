# PPO for a GPU simulator of about 4,096 slots, with the sizes that legged robots are trained with (Rudin et al., 2022).
# A batch is 24 steps of each slot, in four minibatches. For other numbers of slots, scale both sizes.
extends: ppo
actor: {hidden: [256, 128, 64], activation: elu}
learner:
  batch_steps: 98_304
  batch_size: 24_576
  epochs: 5
  lr: {start: 1.0e-3, end: 1.0e-4, steps: 100_000_000}
  entropy_bonus: 0.005
  gradient_clip: 1
  value_hidden: [256, 128, 64]
exploration: {warmup_steps: 98_304}
replay: {capacity: 400_000}
test: {every: 10_000_000}
steps: 100_000_000
