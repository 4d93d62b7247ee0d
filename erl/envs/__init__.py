"""Environments of every kind behind the one interface in `interface.py`. Importing this registers the `erl/` tasks."""

import gymnasium

from erl.envs.unity.gym_envs import UnityEnv, UnityVectorEnv

__all__ = ["UnityEnv", "UnityVectorEnv"]

gymnasium.register("erl/Maze-v0", entry_point="erl.envs.tasks:Maze", max_episode_steps=50)
gymnasium.register("erl/DelayedHalfCheetah-v0", entry_point="erl.envs.tasks:half_cheetah", max_episode_steps=1000)
gymnasium.register("erl/DelayedHopper-v0", entry_point="erl.envs.tasks:hopper", max_episode_steps=1000)
for _name in "Masked", "Mixed", "Catch", "Cue", "Regimes", "Rare":
    gymnasium.register(f"erl/{_name}-v0", entry_point=f"erl.envs.tasks:{_name}", max_episode_steps=100)
for _name, _function, _steps in (
    ("SparseHalfCheetah", "sparse_half_cheetah", 1000),
    ("SparseSwimmer", "sparse_swimmer", 1000),
    ("LuredHalfCheetah", "lured_half_cheetah", 1000),
    ("LeapingHalfCheetah", "leaping_half_cheetah", 60),
):
    gymnasium.register(f"erl/{_name}-v0", entry_point=f"erl.envs.hard_tasks:{_function}", max_episode_steps=_steps)
