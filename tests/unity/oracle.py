"""Drive a player with Unity's own `mlagents-envs`, and print what it saw. Run it in that package's venv."""

import json
import sys
import time

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment

path, exchanges, quiet = sys.argv[1], int(sys.argv[2]), "--time" in sys.argv
env, seen = UnityEnvironment(path, seed=3, no_graphics=True), []
env.reset()
start, agent_steps = time.process_time(), 0
wall = time.perf_counter()
for _ in range(exchanges):
    records = []
    for name, spec in env.behavior_specs.items():
        deciding, finished = env.get_steps(name)
        agent_steps += len(deciding)
        for steps in () if quiet else (deciding, finished):
            for k, agent in enumerate(steps.agent_id):
                done = steps is finished
                masks = None if done or not steps.action_mask else [not x for m in steps.action_mask for x in m[k]]
                reward = float(steps.reward[k]) + float(steps.group_reward[k])
                facts = [name, int(agent), done, done and bool(steps.interrupted[k]), int(steps.group_id[k]), masks]
                records.append([facts, [reward, *np.concatenate([obs[k].ravel() for obs in steps.obs]).tolist()]])
        goals = next(obs for obs in deciding.obs if obs.shape[1:] == (6,))[:, :2]
        picks = (goals > 0) + np.array([1, 0])
        env.set_actions(
            name,
            ActionTuple(0.5 * goals[:, : spec.action_spec.continuous_size], picks[:, : spec.action_spec.discrete_size]),
        )
    seen.append(sorted(records))
    env.step()
timing = {"agent_steps": agent_steps, "seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - start}
env.close()
print(json.dumps(timing if quiet else seen))
