# python -m erl ablate fetch-push --out runs/fetch-push
envs: ["gymnasium_robotics:FetchPush-v4"]
configs: [sac]
num_seeds: 1
steps: 200k
set: {replay.hindsight: true, replay.capacity: 2M, learner.gamma: 0.95, test.every: 25k, test.episodes: 50}
