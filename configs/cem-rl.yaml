# CEM-RL (Pourchot and Sigaud, 2019): half of each generation takes gradient steps on a shared TD3 critic.
extends: td3
actor: {activation: tanh}
learner: {batch_size: 100, actor_lr: 1e-3, critic_lr: 1e-3}
rollout: {round_steps: 1000}
evolution:
  method: cem
  pop_size: 10
  elite_fraction: 0.5
  episodes: 1
  step_share: 1  # all that evaluation leaves
  trial_share: 0.15
  replay_episodes: all
  inject_period: 0
  island: false
