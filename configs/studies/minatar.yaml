# pip install minatar; python -m erl ablate minatar --out runs/minatar
envs: ["minatar.gym:BaseEnv"]
configs: [dqn]
num_seeds: 3
steps: 80k
set:
  env_kwargs: {game: breakout, use_minimal_action_set: true}
  wrappers: [{name: DtypeObservation, dtype: float32}]  # as floats from 0 to 1, its planes are an image
  learner.updates_per_step: 0.25
  test: {every: 20k, episodes: 30}
