"""Unity's `.demo` recordings, as episodes."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from erl.envs.codec.team import Codec
from erl.envs.unity import messages
from erl.envs.unity.behavior import Action, Behavior, Record, channels_last
from erl.envs.unity.config import UnityConfig
from erl.envs.unity.decoding import float_order, read_behavior, read_record
from erl.errors import ErlError
from erl.play import Segment
from erl.specs import EnvSpec

log = logging.getLogger(__name__)
_BRAIN_OFFSET = 33
_DEFAULTS = UnityConfig()


@dataclass(frozen=True)
class Demo:
    behavior: Behavior
    records: list[Record]
    actions: list[Action]
    """The k-th leads from record k to record k + 1."""
    restarts_first: bool
    """A `done` record already shows the next episode's start."""


def _delimited(data: bytes, at: int) -> tuple[bytes, int]:
    """The message behind a varint length, and where it ends."""
    size = shift = 0
    while shift < 35:
        size, shift, at = size | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            break
    if at + size > len(data):
        raise IndexError
    return data[at : at + size], at + size


def _order_is_unknown(agent: Any) -> bool:
    """Whether it has an uncompressed image of several channels, from package 3.0 or later."""
    floats = (seen for seen in agent.observations if not seen.compression)
    return any(channels_last(seen.shape, seen.axes) is False and seen.shape[0] > 1 for seen in floats)


def read_demo(path: Path, config: UnityConfig = _DEFAULTS) -> Demo:
    try:
        data = path.read_bytes()
        header = messages.new("DemoHeader", _delimited(data, 0)[0])
        brain, at = _delimited(data, _BRAIN_OFFSET)
        pairs = []
        if header.version not in (0, 1):
            raise ErlError(f"{path} is a recording of version {header.version}, and erl reads 0 and 1.")
        for _ in range(header.steps):  # a copy of the header may follow them
            message, at = _delimited(data, at)
            pairs.append(messages.new("DemoRecord", message))
        behavior, actions = read_behavior(messages.new("Brain", brain), pairs[0].agent, "", config.sensors), []
    except OSError as error:
        raise ErlError(f"can't read {path}: {error.strerror}. Check the setting demos.") from None
    except (IndexError, messages.DecodeError):
        raise ErlError(f"{path} is empty, cut short, or not a Unity recording. Record it again.") from None
    for action in (pair.action for pair in pairs):
        values = np.frombuffer(action.continuous, "<f4"), list(action.discrete)
        if not (action.continuous or action.discrete):
            legacy = np.frombuffer(action.legacy, "<f4")
            values = legacy[: behavior.continuous], legacy[behavior.continuous :].astype(int).tolist()
        actions.append(Action(*values))
    # Early packages stored the action that answered each observation, so their last record has none. Later ones
    # store the action that preceded it.
    early = not len(actions[-1].continuous) and not actions[-1].discrete
    if config.image_order == "auto" and _order_is_unknown(pairs[0].agent):
        log.warning(
            "%s doesn't say which package recorded its images. After 4.0.0, set env_kwargs.image_order=chw.", path
        )
    order = float_order("", config.image_order)
    records = [read_record(behavior, pair.agent, order) for pair in pairs]
    return Demo(behavior, records, actions[:-1] if early else actions[1:], restarts_first=early)


def demo_episodes(path: Path, spec: EnvSpec, config: UnityConfig = _DEFAULTS) -> list[Segment]:
    """They must fit `spec`, an env of one agent."""
    demo = read_demo(path, config)
    behavior, own = demo.behavior, EnvSpec((demo.behavior.agent(path.name),))
    if own.outline != spec.outline:
        raise ErlError(
            f"the agent in {path} ({own.outline}) is not the env's ({spec.outline}). Record it in the same scene."
        )
    codec, episodes = Codec(own), []
    ends = [k + 1 for k, record in enumerate(demo.records) if record.done]
    for start, stop in zip([0, *ends], [*ends, len(demo.records)], strict=True):
        if demo.restarts_first:  # so there is no last observation to bootstrap from
            start, stop = max(0, start - 1), stop - demo.records[stop - 1].interrupted
        if (steps := stop - start - 1) < 1:
            continue
        records, action = demo.records[start:stop], np.zeros((steps, own.action), np.float32)
        for row, (continuous, discrete) in zip(action, demo.actions[start : stop - 1], strict=True):
            fits = len(discrete) == len(behavior.branches) and all(
                0 <= k < n for k, n in zip(discrete, behavior.branches, strict=True)
            )
            if len(continuous) != behavior.continuous or not fits:
                raise ErlError(f"{path} holds an action that doesn't fit its behaviour. Record it again.")
            row[: behavior.continuous] = continuous.clip(-1, 1)
            row[[span.start + pick for span, pick in zip(own.branch_columns, discrete, strict=True)]] = 1
        rows = [codec.encode([behavior.observation(each)], [{"action_mask": each.allowed}])[0] for each in records]
        vector, pixels, mask = map(np.array, zip(*rows, strict=True))
        reward, terminated = np.array([[record.reward] for record in records[1:]]), np.zeros((steps, 1), bool)
        terminated[-1] = records[-1].done and not records[-1].interrupted
        if not all(np.isfinite(array).all() for array in (vector, action, reward)):
            raise ErlError(f"{path} holds a value that is NaN or infinite. Record it again.")
        episodes.append(Segment(vector, pixels, mask, action, reward, np.ones((steps, 1), bool), terminated))
    return episodes
