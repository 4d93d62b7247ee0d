"""Simulators that step many slots at once without being a Gymnasium `VectorEnv`: Isaac Lab's, ManiSkill's, Brax's."""

from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from erl.envs.layers import layers
from erl.envs.pool import is_pool
from erl.envs.single import reset_any


def as_vector_env(env: Any) -> Any:
    """Anything with `num_envs` and `single_action_space` is one. Any other env comes back as it is."""
    if isinstance(env, VectorEnv) or hasattr(env, "env_method") or is_pool(env):
        return env
    core = next((layer for layer in layers(env) if _is_batched(layer)), None)
    if core is None:
        return env
    if any(kind.__module__.startswith("mani_skill.") for kind in type(core).__mro__):
        from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

        return ManiSkillVectorEnv(env)  # without it, slots are never reset
    return Batched(env, core)


def takes_num_envs(spec: EnvSpec) -> bool:
    """Whether a registered env makes its own slots, as ManiSkill's do."""
    return getattr(getattr(spec.entry_point, "func", None), "__module__", "").startswith("mani_skill.")


def _is_batched(layer: Any) -> bool:
    return all(hasattr(layer, name) for name in ("num_envs", "single_action_space", "single_observation_space"))


class Batched(VectorEnv[Any, Any, Any]):
    """Unless it declares another mode, it resets a slot within the step that ends its episode."""

    def __init__(self, env: Any, core: Any) -> None:
        """`core` is the layer of `env` that describes the slots."""
        self.env, self.num_envs = env, core.num_envs
        self.single_observation_space = core.single_observation_space
        self.single_action_space = core.single_action_space
        self.observation_space, self.action_space = core.observation_space, core.action_space
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP} | dict(getattr(core, "metadata", {}))
        self.max_episode_steps = int(getattr(core, "max_episode_length", 0)) or None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, options=options) if options else reset_any(self.env, seed)

    def step(self, actions: Any) -> Any:
        """Brax's four values have one `done`, and say in `truncation` which of those were time limits."""
        if len(result := self.env.step(actions)) == 5:
            return result
        observations, rewards, done, info = result
        truncation = info.get("truncation", done * 0)
        return observations, rewards, (done != 0) & (truncation == 0), truncation != 0, info

    def close(self, **kwargs: Any) -> None:
        getattr(self.env, "close", lambda: None)()
