"""Play a policy in an env."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

from erl.envs import control_suite
from erl.envs.source import EnvSource
from erl.episode import Episode, Job, Normaliser
from erl.errors import ErlError, did_you_mean
from erl.export.policy import Policy
from erl.nets.blueprint import Blueprint
from erl.rollout.config import RolloutConfig
from erl.rollout.runner import Batch, Runner, Setup
from erl.rollout.torch_acting import TorchActors
from erl.specs import EnvSpec


def check_fit(trained: EnvSpec, spec: EnvSpec, env: str) -> None:
    """Refuse an env whose agents see or do something else than a policy's did."""
    if trained.outline != spec.outline:
        raise ErlError(f"the policy ({trained.outline}) doesn't fit {env} ({spec.outline}). Use an env like its own.")


class Stage:
    """A policy in an open env."""

    def __init__(self, policy: Policy, runner: Runner) -> None:
        self.network, self.runner = policy._network, runner
        check_fit(self.network.spec, runner.env.spec, runner.setup.source.name)
        self.sides = self.network.blueprint.sides
        runner.blueprint = Blueprint(runner.env.spec, self.network.blueprint.config, self.sides)
        if runner.blueprint.beyond_kernels:
            runner.actors = TorchActors(self.network)  # which has the frozen weights of a user's module

    def play(self, seeds: Collection[int], random_sides: Collection[str] = ()) -> list[Episode]:
        players = tuple(None if name in random_sides else self.network.player(k) for k, name in enumerate(self.sides))
        normaliser = Normaliser(self.network.shift.numpy(), self.network.scale.numpy())
        return self.runner.play(Batch([Job(players, seed) for seed in seeds], normaliser))


@contextmanager
def staged(policy: Policy, env: Any, env_kwargs: dict[str, Any] | None, seed: int) -> Iterator[Stage]:
    facts = policy._env
    if env is None:
        env, env_kwargs = facts["name"], facts["kwargs"] | (env_kwargs or {})
        if (":" in env and not env.startswith(control_suite.PREFIX)) or env.startswith("<"):
            raise ErlError(
                f"the policy was trained in {env}, and no code that a policy file names is run. Name the env yourself."
            )
    source = EnvSource(env, env_kwargs or {}, facts["action_bounds"], action_repeat=facts.get("action_repeat", 1))
    setup = Setup(source, seed=seed, rollout=RolloutConfig(max_episode_steps=facts["max_episode_steps"]))
    with closing(Runner(setup)) as runner:
        yield Stage(policy, runner)


def evaluate(
    policy: Policy,
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    side: str | None = None,
    random_sides: Collection[str] = (),
) -> list[float]:
    """The returns of episodes with the seeds `seed`, `seed + 1`, ...

    `env` is anything that `train` takes; by default the Gymnasium env that the policy was trained in. A return is
    the summed reward of the agents of `side`, by default the first. `random_sides` play at random.
    """
    sides = policy._network.blueprint.sides
    for name in {side or next(iter(sides)), *random_sides} - sides.keys():
        raise ErlError(f"{name} is not a side.{did_you_mean(name, sides)} The sides are {', '.join(sides)}.")
    with staged(policy, env, env_kwargs, seed) as stage:
        played = stage.play(range(seed, seed + episodes), random_sides)
    return [episode.return_of(sides[side or next(iter(sides))]) for episode in played]
