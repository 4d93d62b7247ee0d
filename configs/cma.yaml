# CMA-ES on a linear actor, with no learner. See docs/evolution.md.
actor: {hidden: [], output_scale: 0}
learner: {enabled: false}
exploration: {warmup_steps: 2000}
replay: {capacity: 100_000, spread_late_rewards: false}  # nothing learns from it
rollout: {scales: warm-up}
evolution: {method: cma, pop_size: 10, options: {sigma: 0.5}}
