# Evolution alone: SSNE with mutations sized by their change in actions, and no learner.
learner: {enabled: false}
exploration: {warmup_steps: 2000}
replay: {capacity: 100_000}  # only the operators read it
evolution:
  pop_size: 20
  mutations:
    - {name: action, size: 0.05}
    - {name: action, size: 0.1}
    - {name: action, size: 0.2}
    - {name: action, size: 0.4}
