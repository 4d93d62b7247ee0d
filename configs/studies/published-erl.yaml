# python -m erl ablate published-erl --out runs/published-erl
envs: [HalfCheetah-v5]
configs: [erl]
num_seeds: 1  # a run takes most of an hour
steps: 1M
set: {test.every: 50k}
