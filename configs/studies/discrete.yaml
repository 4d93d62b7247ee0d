# python -m erl ablate discrete --out runs/discrete
envs: [Acrobot-v1, LunarLander-v3]
vary: {learner.method: [sac, dqn]}
num_seeds: 3
steps: 30k
set: {test.every: 10k}
per_env:
  LunarLander-v3: {steps: 60k}
