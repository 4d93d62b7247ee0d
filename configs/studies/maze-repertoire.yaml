# python -m erl ablate maze-repertoire --out runs/maze-repertoire
envs: [erl/Maze-v0]
configs: [map-elites]
num_seeds: 3
steps: 800k
set:
  test.every: 20k
  target_return: 10  # the goal
  evolution.options: {bounds: [[-1, 1], [-1, 1]], floor: -2}
