# python -m erl ablate population-size --out runs/population-size
envs: [Swimmer-v5, Hopper-v5]
pop_sizes: [0, 2, 5, 10, 20]
num_seeds: 3
steps: 200k
set: {test.every: 50k}
per_env:
  Swimmer-v5: {steps: 300k}  # its episodes always last 1,000 steps, so a generation costs more
