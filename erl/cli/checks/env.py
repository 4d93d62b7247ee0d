"""Play an env at random for a moment, and report what training would meet in it."""

import logging
import platform
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version

import numpy as np
import torch

from erl.collect.collector import Collector, Setup
from erl.collect.config import EPISODE_CAP
from erl.config.schema import Config
from erl.envs.codec.spaces import rebuild
from erl.envs.layers import refusal_of_statistics
from erl.envs.unity.arenas import Arenas
from erl.envs.unity.slots import UnitySlots
from erl.errors import ErlError
from erl.play import Batch, Job, Played, Segment, results_of
from erl.policy.opponents import as_opponents
from erl.replay.memory import row_bytes
from erl.runs.opening.parts import env_source
from erl.runs.opening.request import check_runnable
from erl.runs.resources import check_memory, choose_device, replay_rows
from erl.specs import EnvSpec
from erl.system import notices
from erl.system.machine import readable_size, usable_cores, usable_memory
from erl.version import VERSION

_SECONDS, _STEPS, _FIRST_STEPS = 3.0, 5000, 100
_LONGEST_PLAY = 15.0  # seconds, in a slow env with long episodes
_LIBRARIES = "torch", "numba", "numpy", "gymnasium"


@dataclass
class Checkup:
    facts: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def check_system() -> Checkup:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    machine = f"{platform.platform()}, {usable_cores()} cores, {readable_size(usable_memory())}"
    facts = [("erl", f"{VERSION} on Python {platform.python_version()}, with {libraries}"), ("system", machine)]
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        software = f"capability {gpu.major}.{gpu.minor}, CUDA {torch.version.cuda}"
        facts.append((f"cuda:{index}", f"{gpu.name}, {readable_size(gpu.total_memory)}, {software}"))
    return Checkup(facts)


def check_env(config: Config, device: str = "cpu") -> Checkup:
    check_runnable(config)
    source, report = env_source(config), Checkup()
    setup = Setup(source, config.actor, config.sides, config.seed, rollout=config.rollout)
    setup = replace(setup, opponents=as_opponents(config.opponents))
    with collecting(notices.log, report.warnings), closing(Collector(setup)) as collector:
        spec, blueprint, normalisers = collector.env.spec, collector.blueprint, collector.facts().running_statistics

        def play(seed: int, steps: int) -> list[Played]:
            job = Job((None,) * len(blueprint.sides), seed)
            return collector.play(Batch([job], job, steps))

        first = play(config.seed, _FIRST_STEPS * collector.env.slots)[0]
        start = time.perf_counter()
        again, *others = play(config.seed, _FIRST_STEPS * collector.env.slots)
        pace = sum(max(1, e.steps) for e in (again, *others)) / (time.perf_counter() - start)
        most_steps = min(_STEPS, int(pace * _LONGEST_PLAY) + 1)
        episodes, start = list[Played](), time.perf_counter()
        while (steps := sum(max(1, e.steps) for e in episodes)) < _STEPS and time.perf_counter() - start < _SECONDS:
            episodes += play(config.seed + 1 + len(episodes), most_steps)
        speed = steps / (time.perf_counter() - start)
        scene_facts = _unity_facts(collector.env.arenas, episodes) if isinstance(collector.env, UnitySlots) else []

    report.facts.append(("env", f"{source.name}, with {collector.env.slots} slot{'s' * (collector.env.slots > 1)}"))
    report.facts += scene_facts
    if config.action_repeat > 1:
        report.facts.append(("action repeat", f"{config.action_repeat}; each step below is one decision"))
    for agent in spec.agents:
        whose = f"{agent.name}: " * (len(spec.agents) > 1)
        images = f", images {', '.join('x'.join(map(str, shape)) for shape in agent.images)}" * bool(agent.images)
        report.facts.append(
            ("observation", f"{whose}{_short(rebuild(agent.observation_space))} -> {agent.vector} numbers{images}")
        )
        report.facts.append(("action", f"{whose}{_short(rebuild(agent.action_space))}"))
    returns = [episode.segment.reward.sum() for episode in episodes]
    repeats = all(
        np.array_equal(getattr(first.segment, name), getattr(again.segment, name))
        for name in ("vector", "pixels", "reward")
    )
    config = config.for_env(spec)
    chosen = choose_device(device, config, blueprint)
    replay = replay_rows(config, chosen) * row_bytes(spec, config.replay)
    obstacle = config.learner.beyond_numba(blueprint) or (chosen.type != "cpu" and f"--device {chosen}")
    limit = collector.cap.limit
    report.facts += [
        (
            "random play",
            f"return {np.mean(returns):.4g} in {steps / len(episodes):.0f} steps, over {len(episodes)} episodes",
        ),
        ("time limit", f"{limit:,} steps" if limit else _undeclared_limit(episodes)),
        ("speed", f"{speed:,.0f} steps/s"),
        ("memory", f"{readable_size(replay)} for a full replay, of the machine's {readable_size(usable_memory())}"),
        ("engine", f"PyTorch, because of {obstacle}" if obstacle else "Numba"),
        ("seed repeats", "yes" if repeats else "no: Unity takes a seed only as it starts" if spec.unity else "no"),
    ]
    if not repeats and not spec.unity:
        report.warnings.append(
            "One seed gave two different episodes, so runs won't repeat. Seed all randomness in reset."
        )
    if normalisers:
        report.problems.append(refusal_of_statistics(normalisers))
    report.warnings += _oddities(spec, [episode.segment for episode in episodes])
    for fault in [episode.fault for episode in results_of([first, *episodes]) if episode.fault][:1]:
        report.problems.append(f"in the env, {fault}. Training would drop such steps; fix the env.")
    try:
        check_memory(config, blueprint, chosen)
    except ErlError as error:
        report.problems.append(str(error))
    return report


def _undeclared_limit(episodes: list[Played]) -> str:
    lengths = [result.steps for result in results_of(episodes) if result.complete and not result.terminated_at]
    if lengths and max(lengths) < EPISODE_CAP:
        return f"the env ends its episodes by itself, after up to {max(lengths):,} steps"
    return f"none declared; episodes are capped at {EPISODE_CAP:,} steps"


def _unity_facts(env: Arenas, episodes: list[Played]) -> list[tuple[str, str]]:
    facts = [("Unity", env.scene.description)]
    for name, behavior in sorted(env.scene.behaviors.items()):
        facts.append(("behaviour", f"{name}, {env.roles.count(behavior)} trained in each arena"))
        for sensor in behavior.sensors:
            facts.append(("sensor", f"{sensor.name}: {'x'.join(map(str, sensor.shape))} {sensor.kind}"))
    facts.append(("rounds start", "with a reset" if env.restarts else "with a team's next game, and no reset"))
    return [*facts, ("episodes", f"{sum(result.complete for result in results_of(episodes))} ended")]


@contextmanager
def collecting(logger: logging.Logger, warnings: list[str]) -> Iterator[None]:
    """Put the warnings that training would log into the report instead."""

    def collect(record: logging.LogRecord) -> bool:
        warnings.append(record.getMessage())
        return False

    logger.addFilter(collect)
    try:
        yield
    finally:
        logger.removeFilter(collect)


def _short(space: object) -> str:
    text = " ".join(str(space).split())
    return text if len(text) <= 100 else f"{text[:70]} ... {text[-25:]}"


def _oddities(spec: EnvSpec, episodes: list[Segment]) -> list[str]:
    vectors, rewards = (np.concatenate([getattr(e, name) for e in episodes]) for name in ("vector", "reward"))
    found = []
    if not rewards.any():
        found.append("Random play met no reward at all. Learning may need demonstrations or a shaped reward.")
    if spec.vector and not spec.pixels and not np.ptp(vectors, axis=0).any():
        found.append("The observation never changed.")
    if spec.pixels and not any(np.ptp(episode.pixels) for episode in episodes):
        found.append("Every image was blank. A camera may need graphics or a display.")
    return found
