# ERL (Khadka and Tumer, 2018), as set for HalfCheetah and Swimmer. configs/erl/ has the other tasks.
extends: ddpg
actor: {hidden: [128, 128], activation: tanh, layer_norm: true, output_scale: 0.1}
learner:
  critic_activation: elu
  critic_layer_norm: true
  batch_size: 128
  actor_lr: 5e-5
  critic_lr: 5e-4
  gradient_clip: 10
exploration: {warmup_steps: 640, scale: 0.3}
rollout: {round_steps: 1}  # one episode of the learner's after each generation
evolution:
  pop_size: 10
  episodes: 1
  elite_fraction: 0.1
  inject_period: 10
  step_share: alternate
  trial_share: 0.15
  replay_episodes: all
  mutations: [ssne]
  crossovers: [neuron]
  mutation_rate: 0.9
  adapt: 0
  island: false
  breed_champion: false
