"""DQN, PPO, A2C and IMPALA beside Stable-Baselines3: `python results/classic.py LIBRARY LEARNER [SEED...]`.

Both take the settings of erl's preset, and run on one core. Rows are added to classic.csv. A return is the mean of 20
fresh episodes without noise. `learner_return` is the learner's last weights', and `champion_return` what erl saves.
Stable-Baselines3 gets `VecNormalize`, since erl scales observations and rewards. Its DQN is neither double nor dueling.
"""

import csv
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import torch

import erl
from erl.config.layers import build_config
from erl.policy.policy import Policy

STEPS = {
    "dqn": {"CartPole-v1": 30_000, "Acrobot-v1": 30_000, "LunarLander-v3": 80_000},
    "ppo": {"CartPole-v1": 30_000, "LunarLander-v3": 150_000, "Hopper-v5": 500_000},
    "a2c": {"CartPole-v1": 50_000, "Acrobot-v1": 100_000, "LunarLander-v3": 150_000},
    "impala": {"CartPole-v1": 50_000, "LunarLander-v3": 150_000},
}
EPISODES, TEST_SEED, LAG = 20, 10**6, 3


def ours(learner: str, env: str, steps: int, seed: int) -> dict[str, Any]:
    settings = {"test.episodes": 0} | ({"learner.lag": LAG} if learner == "impala" else {})
    with tempfile.TemporaryDirectory() as out:
        erl.train(env, config=learner, steps=6000, out=f"{out}/compile", workers=0, set=settings)
        with erl.Trainer(env, config=learner, steps=steps, seed=seed, out=f"{out}/run", workers=0, set=settings) as run:
            start = time.process_time()
            while not run.done:
                run.round()
            seconds = time.process_time() - start
            saved = run.finish().policy
            policies = {"learner_return": Policy(run.learner.network, saved._env), "champion_return": saved}
            returns = {name: fmean(erl.evaluate(own, env, EPISODES, TEST_SEED)) for name, own in policies.items()}
    return {"seconds": seconds, **returns}


def theirs(learner: str, env: str, steps: int, seed: int) -> dict[str, Any]:
    import stable_baselines3 as sb3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    preset = build_config(learner)
    own: Any = preset.learner
    envs = VecNormalize(DummyVecEnv([lambda: gymnasium.make(env)]))
    common = {"policy": "MlpPolicy", "env": envs, "seed": seed, "device": "cpu", "learning_rate": own.lr.start}
    if learner == "dqn":
        model = sb3.DQN(
            **common,
            learning_starts=preset.exploration.warmup_steps,
            batch_size=own.batch_size,
            n_steps=own.n_step,
            train_freq=round(1 / own.updates_per_step),
            tau=own.tau,
            target_update_interval=round(1 / own.updates_per_step),
            exploration_fraction=own.epsilon.steps / steps,
            exploration_final_eps=own.epsilon.end,
        )
    else:
        common |= {"n_steps": own.batch_steps, "gae_lambda": own.trace_decay, "normalize_advantage": True}
        common["policy_kwargs"] = {"log_std_init": float(torch.tensor(own.deviation).log())}
        model = sb3.PPO(**common) if learner == "ppo" else sb3.A2C(**common, use_rms_prop=False)
    start = time.process_time()
    model.learn(steps)
    seconds = time.process_time() - start

    returns, test = [], gymnasium.make(env)
    for k in range(EPISODES):
        observation, total, is_over = test.reset(seed=TEST_SEED + k)[0], 0.0, False
        while not is_over:
            action = model.predict(envs.normalize_obs(observation), deterministic=True)[0]
            observation, reward, terminated, truncated, _ = test.step(action)
            total, is_over = total + float(reward), terminated or truncated
        returns.append(total)
    return {"seconds": seconds, "learner_return": fmean(returns)}


if __name__ == "__main__":
    library, learner, *seeds = sys.argv[1:]
    torch.set_num_threads(1)
    path = Path(__file__).with_suffix(".csv")
    columns = "library", "learner", "env", "steps", "seed", "seconds", "learner_return", "champion_return"
    for seed in map(int, seeds or "012"):
        for env, steps in STEPS[learner].items():
            figures = {"erl": ours, "sb3": theirs}[library](learner, env, steps, seed)
            row = dict(zip(columns, [library, learner, env, steps, seed], strict=False))
            with path.open("a", newline="") as file:
                table = csv.DictWriter(file, columns)
                if not file.tell():
                    table.writeheader()
                table.writerow(row | {name: round(value, 1) for name, value in figures.items()})
