"""Choose a device and workers, and refuse a run that can't fit before anything is allocated."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg.cython_blas  # noqa: F401  (the kernels' BLAS must be loaded before its threads can be set)
import threadpoolctl
import torch

from erl.config.schema import Config
from erl.errors import ErlError
from erl.nets.blueprint import Blueprint
from erl.replay.memory import Replay, row_bytes
from erl.system.machine import readable_size, usable_cores, usable_memory

_CPU = torch.device("cpu")


def check_device(name: str) -> None:
    if name == "mps":
        raise ErlError("--device mps can't be used: Apple's GPU has no float64, which erl needs. Use --device cpu.")
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name)):
        raise ErlError(f"--device {name} is not known. Choose auto, cpu, cuda or cuda:N.")
    if name.startswith("cuda") and int(match[1] or 0) >= torch.cuda.device_count():
        why = f"{torch.cuda.device_count()} CUDA GPUs" if torch.version.cuda else "no GPU, being a build without CUDA"
        raise ErlError(f"--device {name} can't be used: PyTorch sees {why}. Use --device cpu.")


def choose_device(name: str, config: Config, blueprint: Blueprint) -> torch.device:
    """`auto` is a GPU only for large updates, or a camera that has no kernel. Else the Numba engine is faster."""
    if name != "auto":
        return torch.device(name)
    wanted = config.learner.enabled and config.learner.suits_gpu(blueprint)
    return torch.device("cuda" if wanted and torch.cuda.is_available() else "cpu")


def default_workers(config: Config) -> int:
    """The learner keeps one core. Its rounds hold few episodes, so more than four workers would idle."""
    cores = usable_cores()
    if cores == 1 or str(config.env).startswith("unity:"):
        return 0
    if config.num_envs > 1:
        return workers_for_slots(config, "cpu")
    if not config.learner.enabled:
        return min(cores, config.evolution.pop_size, 16)
    if config.is_timed:  # the learner gets a second core, and all the rest play
        return max(1, min(cores - 2, 1 + config.evolution.pop_size))
    return min(cores - 1, 4)


def workers_for_slots(config: Config, device: str) -> int:
    """Each worker would open all the slots again. One plays while a learner trains, if they are on the host."""
    return int(config.learner.enabled and device == "cpu")


def replay_rows(config: Config, device: torch.device) -> int:
    """How many rows to count on. A GPU's are allocated at once, so there it is the most that a run can store."""
    replay = config.replay
    rows = config.steps * replay.rows_per_step
    if device.type != "cpu":
        rows = replay.rows if config.demos else rows + config.steps  # each episode has a row more than steps
    return min(replay.rows, rows)


def reserve_replay(replay: Replay, config: Config) -> None:
    """A replay that grows holds its old block beside the new one. That matters on a GPU, and for pixels."""
    if replay.device.type == "cpu":
        replay.reserve_column("pixels", replay_rows(config, replay.device) * 11 // 10)  # each episode has a last row
        return
    try:
        replay.reserve(replay_rows(config, replay.device))
    except torch.cuda.OutOfMemoryError:
        raise ErlError(
            "the GPU has too little free memory for the replay. Stop other work on it, or lower replay.capacity."
        ) from None


def memory_needs(config: Config, blueprint: Blueprint, device: torch.device = _CPU) -> dict[str, int]:
    """In bytes, by the setting that decides each part."""
    actor, learner, spec = config.actor, config.learner, blueprint.spec
    genome = sum(map(blueprint.parameters, blueprint.actors)) * actor.sub_policies
    core = bool(actor.memory) * 4 * actor.memory_size**2
    return {
        "replay.capacity": replay_rows(config, device) * row_bytes(spec, config.replay),
        "evolution.pop_size": config.evolution.pop_size * (genome * 4 * 8 + 4000),
        "actor.hidden": (genome + core) * 4 * 16,
        **(learner.memory_needs(blueprint) if learner.enabled else {}),
    }


def check_memory(config: Config, blueprint: Blueprint, device: torch.device) -> None:
    needs, spec = memory_needs(config, blueprint, device), blueprint.spec
    on_gpu = device.type == "cuda"
    available = torch.cuda.get_device_properties(device).total_memory if on_gpu else usable_memory()
    if sum(needs.values()) > 0.9 * available:
        setting, share = _culprit(config, blueprint, device)
        fix = "Lower it."
        if setting == "replay.capacity":
            room = int(0.5 * available / row_bytes(spec, config.replay) / config.replay.rows_per_step)
            fix = f"Lower it, for example with --set {setting}={float(f'{room:.1g}'):.0f}."
        raise ErlError(
            f"this run would need about {readable_size(sum(needs.values()))} of memory, {readable_size(share)} of "
            f"it for {setting}, and the {'GPU' if on_gpu else 'machine'} has {readable_size(available)}. {fix}"
        )


def _culprit(config: Config, blueprint: Blueprint, device: torch.device) -> tuple[str, int]:
    """The setting to lower, and the bytes that it costs.

    A part is a product of settings, so this is the one whose default would shrink the largest part most.
    """
    needs = memory_needs(config, blueprint, device)
    part = max(needs, key=needs.__getitem__)
    savings = {}
    for name in "actor", "learner", "evolution":
        section = getattr(config, name)
        for key, default in type(section)():
            plainer = config.model_copy(update={name: section.model_copy(update={key: default})})
            smaller = memory_needs(plainer, dataclasses.replace(blueprint, config=plainer.actor), device)
            savings[f"{name}.{key}"] = needs[part] - smaller[part]
    setting = max(savings, key=savings.__getitem__)
    return (setting, savings[setting]) if savings[setting] > needs[part] / 2 else (part, needs[part])


_blas = functools.cache(lambda: threadpoolctl.ThreadpoolController().select(user_api="blas"))


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Results can depend on the number of threads, so a run sets it, and puts it back for its caller."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _blas().limit(limits=count):
            yield
    finally:
        torch.set_num_threads(before)
