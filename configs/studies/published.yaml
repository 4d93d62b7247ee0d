# python -m erl ablate published --out runs/published
envs: [Swimmer-v5]
configs: [erl, pderl]
seeds: [40]
steps: 200k
set: {test.every: 100k}
