# python -m erl ablate repertoires --out runs/repertoires
envs: [Walker2d-v5]
configs: [map-elites]
arms:
  learner: {}
  no-learner: {learner.enabled: false}
seeds: [40, 41, 42]
steps: 200k
set:
  test.every: 0
  wrappers: [examples/foot_contact.py:FootContact]
  evolution.options: {bounds: [[0, 1], [0, 1]], floor: 0}
