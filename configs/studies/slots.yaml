# python -m erl ablate slots --out runs/slots
envs: [Pendulum-v1, Acrobot-v1]
configs: [default, ppo]
vary: {num_envs: [1, 64]}
num_seeds: 3
steps: 100k
set: {learner.updates_per_step: 0.1, test: {every: 25k, episodes: 30}}
per_env:
  Pendulum-v1: {learner.gamma: 0.95}
