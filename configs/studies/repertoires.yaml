# python -m erl ablate repertoires --out runs/repertoires
envs: [Walker2d-v5]
configs: [map-elites]
arms:
  learner: {}
  no-learner: {learner.enabled: false}
num_seeds: 3
steps: 500k
set:
  test.every: 100k
  wrappers: [examples/foot_contact.py:FootContact]
  evolution.options: {bounds: [[0, 1], [0, 1]], floor: 0}
