# Evolution alone: SSNE with no learner.
learner: {enabled: false}
exploration: {warmup_steps: 2000}
replay: {capacity: 100_000}  # only the operators read it
evolution:
  pop_size: 50
  elite_fraction: 0.1
  episodes: 1
  mutations:  # with no gradient to grow the weights, some steps have to be large
    - {name: action, size: 0.1}
    - {name: action, size: 0.3}
    - {name: gaussian, sigma: 0.1}
    - {name: gaussian, sigma: 0.3}
