# python -m erl ablate free-population --out runs/free-population
# Mutants of the learner's last layer, chosen by its critic, do nearly all of its exploring.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: [5, 6, 7]
steps: 100k
set:
  evolution:
    step_share: 0.85
    island: false
    pop_size: 5
    mutations: [{name: critic_guided, size: 0.1, last_layer: true}, {name: critic_guided, size: 0.3, last_layer: true}]
  replay.own_fraction: 0
  test.every: 50k
