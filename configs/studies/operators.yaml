# python -m erl ablate operators --out runs/operators; python results/operators.py runs/operators
envs: [erl/Regimes-v0]
arms:
  blind: {evolution: {inject_period: 0, mutations: [{name: action, size: 0.1}]}}
  guided: {evolution: {inject_period: 0, mutations: [{name: critic_guided, size: 0.1}]}}
  injected: {evolution: {mutations: [{name: action, size: 0.1}]}}
num_seeds: 8
steps: 20k
set:
  evolution: {step_share: 0.8, island: false}
  exploration.warmup_steps: 1000
  learner.updates_per_step: 0.1
  test.every: 5k
