# DDPG (Lillicrap et al., 2016): the learner alone. See docs/algorithms.md.
extends: td3-ssne
actor: {hidden: [400, 300], activation: relu, zero_biases: false, output_scale: 0.05}
learner:
  critics: 1
  critic_hidden: [400, 300]
  critic_activation: relu
  n_step: 1
  batch_size: 64
  updates_per_step: 1
  actor_lr: 1e-4
  critic_lr: 1e-3
  weight_decay: 0
  actor_period: 1
  target_period: 1
  tau: 0.001
  target_noise: 0
  penalty: 0
  normalise_gradient: false
  normalise_rewards: false
exploration: {warmup_steps: 1000, process: ou, sigma: 0.2, theta: 0.15, dimensions: 0}
replay: {own_fraction: 0}
rollout: {round_steps: 200}
evolution: {pop_size: 0}
