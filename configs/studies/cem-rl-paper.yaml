# python -m erl ablate cem-rl-paper --out runs/cem-rl-paper
envs: [HalfCheetah-v5, Walker2d-v5]
configs: [cem-rl]
seeds: [85]
steps: 1180k  # the paper's million, which leaves out the 15% that evaluation takes here
set: {test.every: 100k}
