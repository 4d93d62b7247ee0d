# python -m erl ablate population-size --out runs/population-size
envs: [Swimmer-v5, Hopper-v5]
pop_sizes: [0, 2, 5, 10, 20]
seeds: [25, 26, 27]
steps: 100k
set: {test.every: 50k}
per_env:
  Swimmer-v5: {steps: 200k}  # its episodes always last 1,000 steps, so a generation costs more
