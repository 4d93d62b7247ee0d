"""One rule for what an encoder may cost: if an update costs 4 times as much, a step costs twice as much.

It counts multiplications, so it is the same on every machine.
"""

import math

from erl.learners.config import BatchedConfig, LearnerConfig
from erl.nets.blueprint import Blueprint

_BATCH_STEP = 32
"""Rows that the kernels take at once."""
_FEWEST_SEQUENCES = 4
_DISPATCH_WORK = 50_000_000
"""What PyTorch spends on an update beside its arithmetic, in the multiplications of a forward pass."""


def affordable_batch(config: LearnerConfig, blueprint: Blueprint) -> int | None:
    """A memory's is not made smaller, since its steps come in few sequences."""
    if not isinstance(config, BatchedConfig):
        return None
    usual = _with_usual_batch(config, blueprint)
    if usual.sequence_steps(blueprint) > 1:
        return usual.batch_size
    dispatch = _dispatch_work(config, blueprint)
    others = usual.batch_size * usual.row_work(blueprint) + dispatch
    size = usual.batch_size * math.sqrt(others / (usual.update_work(blueprint) + dispatch))
    return max(1, round(size / _BATCH_STEP)) * _BATCH_STEP


def affordable_updates(config: LearnerConfig, blueprint: Blueprint) -> float:
    """Over the usual `updates_per_step`. They make up for the batch's rounding, but not for a smaller one."""
    if not (isinstance(config, BatchedConfig) and blueprint.has_encoder):
        return 1.0
    usual, dispatch = _with_usual_batch(config, blueprint), _dispatch_work(config, blueprint)
    plain = usual.batch_size * usual.row_work(blueprint)
    allowed = math.sqrt(plain * (usual.update_work(blueprint) + dispatch))
    size = max(config.batch_size, affordable_batch(config, blueprint) or 0)
    spent = config.model_copy(update={"batch_size": size}).update_work(blueprint) + dispatch
    return float(f"{allowed / spent:.2g}")


def _with_usual_batch(config: BatchedConfig, blueprint: Blueprint) -> BatchedConfig:
    size = type(config).model_fields["batch_size"].default
    if blueprint.config.memory:
        size = max(size, _FEWEST_SEQUENCES * min(config.trained_steps, blueprint.config.sequence_length))
    return config.model_copy(update={"batch_size": size})


def _dispatch_work(config: LearnerConfig, blueprint: Blueprint) -> int:
    return _DISPATCH_WORK if blueprint.has_encoder and config.beyond_numba(blueprint) else 0
