# Double, dueling DQN with 3-step returns, for discrete actions. See docs/learners.md.
actor: {hidden: [64, 64], activation: relu, layer_norm: false, output_scale: 1}
learner: {method: dqn}
exploration: {warmup_steps: 1000}
evolution: {pop_size: 0}
