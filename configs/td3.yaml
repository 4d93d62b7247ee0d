# TD3 (Fujimoto et al., 2018): the learner alone, with two layers of 256. See docs/algorithms.md.
extends: ddpg
actor: {hidden: [256, 256], output_scale: 1}
learner:
  critics: 2
  critic_hidden: [256, 256]
  batch_size: 256
  actor_lr: 3e-4
  critic_lr: 3e-4
  actor_period: 2
  target_period: 2
  tau: 0.005
  target_noise: 0.2
exploration: {warmup_steps: 5000, process: gaussian, sigma: 0.1, correlation: 0, dimensions: 0}
