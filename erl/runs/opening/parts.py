"""Open a run's envs, and build its parts."""

import functools
import logging
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from erl import seeds
from erl.collect.collector import Collector, EnvFacts, Setup
from erl.collect.rollouts import Rollouts
from erl.config.changes import flatten
from erl.config.schema import Config
from erl.envs.codec.offsets import may_need_offsets, with_offsets
from erl.envs.codec.privileged import as_recorded, hidden_keys
from erl.envs.goals import NO_HER, goal_columns
from erl.envs.layers import refusal_of_statistics
from erl.envs.source import EnvSource
from erl.envs.wrappers import configured as wrappers
from erl.errors import ErlError
from erl.nets.team import TeamNetwork
from erl.play import Batch, Job, Played, Result, Segment
from erl.plugins import gather_files
from erl.policy.opponents import as_opponents
from erl.replay import Replay
from erl.replay.demos import read_demos
from erl.replay.hindsight import Hindsight, Judge
from erl.runs import resources
from erl.runs.opening.games import Interests, with_sides
from erl.runs.start.imitation import cloned
from erl.runs.start.policy import Start
from erl.specs import EnvSpec
from erl.training.training import Training
from erl.workers import InlinePool, Pool, ProcessPool, wire
from erl.workers.pool import Factory

log = logging.getLogger(__name__)
_PROBE_STEPS, _PROBE_RESETS = 20, 3


def code_files(config: Config) -> dict[str, bytes]:
    """The user's Python files that the config names."""
    stored = config.stored()
    operators = stored["evolution"]["mutations"] + stored["evolution"]["crossovers"]
    names = [
        *flatten(stored | {"env_kwargs": {}}).values(),
        *(op["name"] if isinstance(op, dict) else op for op in operators),
        *wrappers.code_in(config.wrappers),
    ]
    return gather_files(name for name in names if isinstance(name, str))


def env_source(config: Config, log_folder: Path | None = None) -> EnvSource:
    return EnvSource(
        config.env,
        config.env_kwargs,
        config.action_bounds,
        log_folder,
        action_repeat=config.action_repeat,
        wrappers=config.wrappers,
        num_envs=config.num_envs,
        critic_only=config.critic_only,
    )


def open_rollouts(
    config: Config,
    workers: int | None,
    folder: Path | None,
    ray: str | None = None,
    start: Start | None = None,
    interests: Interests | None = None,
) -> Rollouts:
    """Without a `start`, which fixes how the env is read, a little play shows its sides and what needs centring.

    `interests` has what is known of the sides, and learns from that play.
    """
    source = env_source(config, None if ray else folder).resolved()
    setup = Setup(source, config.actor, config.sides, config.seed, config.exploration, config.rollout)
    setup = replace(setup, opponents=as_opponents(config.opponents))
    if start is not None:
        setup = replace(setup, source=source.like(start.network.spec), frozen=start.network.frozen())
    rollouts = _open_rollouts(config, setup, workers, ray)
    with ExitStack() as stack:
        stack.callback(rollouts.close)
        spec = rollouts.facts.spec
        if start is None:
            spec = with_sides(_centred(rollouts), config, rollouts, interests or Interests())
        if spec == rollouts.facts.spec:
            stack.pop_all()
            return rollouts
    return _open_rollouts(config, replace(setup, source=source.like(spec)), workers, ray)


def _centred(rollouts: Rollouts) -> EnvSpec:
    spec = rollouts.facts.spec
    vectors = may_need_offsets(spec) and rollouts.pool.submit("first_vectors", _PROBE_RESETS).result()
    return with_offsets(spec, vectors) if vectors else spec


def _open_rollouts(config: Config, setup: Setup, workers: int | None, ray: str | None) -> Rollouts:
    factory = functools.partial(Collector, replace(setup, may_use_gpu=not ray))
    if workers is None and not ray and torch.cuda.is_available():
        here = _open_rollouts(config, setup, 0, ray)  # a GPU's simulator may not open twice, or in a worker
        if here.facts.device != "cpu" or setup.source.is_instance or not resources.default_workers(config):
            return here
        here.close()
    if workers is None and not ray:
        with suppress(wire.Unsendable):
            default = 0 if setup.source.is_instance else resources.default_workers(config)
            rollouts = _open_rollouts(config, setup, default, ray)
            enough = resources.workers_for_slots(config, rollouts.facts.device)
            if not rollouts.facts.takes_turns or default <= enough:
                return rollouts
            rollouts.close()
            return _open_rollouts(config, setup, enough, ray)
        workers = 0
    if not 0 <= (workers or 0) <= 1024:
        raise ErlError(f"--workers is {workers}. It should be from 0, which stays in this process, to 1024.")
    if (workers or ray) and config.env == "unity:editor":
        raise ErlError(
            "there is only one Unity Editor, and it talks to the main process. Drop --workers, or use a built player."
        )
    rollout = config.rollout
    pool: Pool
    if ray:
        from erl.workers.ray_pool import RayPool

        pool = RayPool(factory, ray, workers, code_files(config), rollout.timeout, rollout.retries)
    else:
        pool = ProcessPool(factory, workers, rollout.timeout, rollout.retries) if workers else InlinePool(factory)

    def open_aside() -> Pool:
        own: Factory = functools.partial(Collector, setup)
        if config.num_envs > 1:
            few = replace(setup.source, num_envs=min(config.num_envs, max(2, config.test_episodes)))
            own = functools.partial(Collector, replace(setup, source=few, seed=seeds.derive(config.seed, "aside")))
        return ProcessPool(own, 1, rollout.timeout, rollout.retries) if workers else InlinePool(own)

    try:
        rollouts = Rollouts(pool, open_aside, is_multiplied=config.num_envs > 1)
        if (workers or ray) and rollouts.facts.device != "cpu":
            raise ErlError(f"the env is on {rollouts.facts.device}, and can't play elsewhere. Drop --workers or --ray.")
        if config.replay.hindsight:
            _check_goals(config, rollouts)
        return rollouts
    except BaseException:
        pool.close()
        raise


def check_keys_are_seen(config: Config, rollouts: Rollouts) -> None:
    """Refuse a wrapper that would show the actor what only critics should see, or that would hide its mask."""
    for key, wrapper in rollouts.facts.merged_keys.items():
        mixes = f"the wrapper {wrapper} mixes the key {key} in with the rest of the observation"
        fix = "Remove it: erl takes a Dict as it is."
        if key != "action_mask" and config.critic_only == "auto":
            raise ErlError(f"{mixes}, so the actor would see it. {fix} If the actor may see it, set critic_only: [].")
        if key == "action_mask" and rollouts.facts.spec.mask and not _gives_a_mask(config, rollouts):
            raise ErlError(f"{mixes}, so forbidden actions would be played. {fix}")


def _gives_a_mask(config: Config, rollouts: Rollouts) -> bool:
    seats = len(config.blueprint(rollouts.facts.spec).seats)
    probe = Batch([Job((None,) * seats, config.seed)], limit=_PROBE_STEPS * rollouts.facts.slots)
    return not all(played.segment.mask.all() for played in rollouts.play(probe))


def _check_goals(config: Config, rollouts: Rollouts) -> None:
    """Play a few random steps, which are neither counted nor stored, to see that they could be relabelled."""
    spec = rollouts.facts.spec
    goal_columns(spec)
    if config.action_repeat > 1:
        raise ErlError(f"--her can't recompute a sum of several steps' rewards. {NO_HER}, or action_repeat.")
    blueprint = config.blueprint(spec)
    probe = Batch([Job((None,), config.seed)], limit=_PROBE_STEPS * rollouts.facts.slots)
    Hindsight(blueprint, rollouts.judge, 1, config.seed, Replay(spec, config.replay)).inspect(rollouts.play(probe))


def build_training(
    config: Config, facts: EnvFacts, device: str, fresh: bool, start: Start | None = None, judge: Judge | None = None
) -> Training:
    """`fresh` says that no checkpoint will be loaded into it. Without a `judge` of goals, nothing is relabelled."""
    config = config.for_env(facts.spec)
    if fresh and facts.running_statistics:
        raise ErlError(refusal_of_statistics(facts.running_statistics))
    if start is not None and not fresh:
        start.check_same_env(facts.spec)
    blueprint = start.fitted(config.blueprint(facts.spec)) if start else config.blueprint(facts.spec)
    if start is not None and fresh:
        start.check_fit(blueprint)
        if config.critic_only != "auto" and set(config.critic_only) != set(hidden_keys(facts.spec)):
            raise ErlError(f"the policy in {start.path} sees other keys than critic_only leaves. Drop that setting.")
    device = facts.device if device == "auto" and facts.device != "cpu" else device
    chosen = resources.choose_device(device, config, blueprint)
    resources.check_memory(config, blueprint, chosen)
    demos = (
        [e for name in config.demos for e in read_demos(name, as_recorded(facts.spec), config.env_kwargs)]
        if fresh
        else []
    )
    if keys := hidden_keys(facts.spec):
        log.info("Only the critics see %s (critic_only). The policy doesn't need that.", " and ".join(keys))
    imitates = config.demos and config.imitate_demos and config.init_from is None
    with resources.threads(1):
        network = TeamNetwork(blueprint, config.seed, chosen)
        if start is not None and fresh:
            start.load_into(network)
        if imitates and demos:
            network.load_state_dict(cloned(blueprint, demos, config.seed).state_dict())
        training = Training(config, network, facts, judge)
    _say_caveats(training)
    if demos:
        _store_demos(demos, training)
    return training


def check_env_values(values: dict[str, Any], training: Training, rollouts: Rollouts) -> None:
    """Refuse a lesson that can't be played."""
    if not values:
        return
    if any(population.evolver.archive is not None for population in training.populations):
        raise ErlError("a lesson would make the returns in an archive false. Train a run for each lesson.")
    rollouts.check_values(values)


def _store_demos(demos: list[Segment], training: Training) -> None:
    """No env played them, so they are not counted as steps. They stay for the whole run."""
    rows = sum(len(episode) + 1 for episode in demos)
    if rows > training.config.replay.capacity / 2:
        raise ErlError(
            f"the demonstrations take {rows:,} rows, over half of the replay memory. "
            f"Set replay.capacity to {2 * rows:,} or more, or give fewer."
        )
    played = [Played(None, len(demo), demo, (Result.of(demo),)) for demo in demos]
    training.store.inspect(played)
    training.store.add(played)
    training.replay.pin()


def _say_caveats(training: Training) -> None:
    """Those of a user's own parts: each once, however many populations there are."""
    parts: list[object] = [population.evolver for population in training.populations]
    parts.append(training.learning and training.learning.learner)
    for caveat in dict.fromkeys(caveat for part in parts for caveat in getattr(part, "caveats", ())):
        log.warning("%s", caveat)
