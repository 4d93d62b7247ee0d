# python -m erl ablate erl-paper --out runs/erl-paper
envs: [Swimmer-v5]
configs: [erl]
seeds: [85]
steps: 1180k  # the paper's million, which leaves out the 15% that evaluation takes here
set: {test.every: 100k}
