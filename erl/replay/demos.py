"""The setting `demos`: recorded episodes from an `.npz` file, a Minari dataset or Unity's recordings."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from erl.envs.codec.spaces import Description, assemble, leaves
from erl.envs.codec.team import Codec
from erl.errors import ErlError, require
from erl.play import Segment
from erl.specs import EnvSpec
from erl.system.machine import readable_size, usable_memory

MINARI = "minari:"
_ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")


class Recording(NamedTuple):
    """One episode of T steps in the env's own units, with an array for each leaf of a space."""

    observations: list[np.ndarray]  # [T + 1, *shape]
    actions: list[np.ndarray]  # [T, *shape]
    rewards: np.ndarray  # [T]
    terminated: bool


class _Misfit(Exception):
    """What is wrong with some data. Whoever catches it knows where they came from."""


def read_demos(name: str, spec: EnvSpec, env_kwargs: Mapping[str, Any] | None = None) -> list[Segment]:
    """The episodes of one entry of the setting. They must fit `spec`. Unity's are read as `env_kwargs` say."""
    path = Path(name)
    is_minari = name.startswith(MINARI) or (path / "data/metadata.json").is_file()
    if not is_minari and not path.exists():
        raise ErlError(f"demos names {path}, which is not there. Check the path, or write minari:ID for a dataset.")
    if path.is_dir() and not is_minari:
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in (".npz", ".demo"))
        if not files:
            raise ErlError(f"there is no .npz or .demo file in {path}. Check the setting demos.")
        return [episode for file in files for episode in read_demos(str(file), spec, env_kwargs)]
    if not is_minari and path.suffix.lower() == ".demo":
        from erl.envs.unity.config import UnityConfig
        from erl.envs.unity.demos import demo_episodes  # here: it needs the `unity` extra

        reading = {key: value for key, value in (env_kwargs or {}).items() if key in ("image_order", "sensors")}
        return demo_episodes(path, spec, UnityConfig.from_kwargs(reading))
    if not is_minari and path.suffix.lower() != ".npz":
        raise ErlError(
            f"demos names {path}, and takes only .npz files, Unity's .demo files and Minari datasets. "
            f"Save the arrays {', '.join(_ARRAYS)} together with numpy.savez."
        )
    if len(spec.agents) > 1:
        raise ErlError(f"{name} can hold the steps of one agent, and this env has a team. Remove the setting demos.")
    codec = Codec(spec)
    recordings = _from_minari(name, spec) if is_minari else _from_npz(path, spec)
    try:
        episodes = [_episode(recording, codec) for recording in recordings if len(recording.rewards)]
        if not episodes:
            raise _Misfit("they have no steps")
    except _Misfit as problem:
        raise ErlError(
            f"the demonstrations in {name} can't be used: {problem}. "
            "Record them in this env, with its wrappers and in its own units."
        ) from None
    return episodes


def _from_npz(path: Path, spec: EnvSpec) -> Iterator[Recording]:
    arrays, agent = _load_npz(path), spec.agents[0]
    rewards, terminations, truncations = (_column(arrays, key) for key in ("rewards", "terminations", "truncations"))
    steps = len(rewards)
    if len(terminations) != steps or len(truncations) != steps:
        raise _Misfit("rewards, terminations and truncations differ in length")
    before = _leaf_arrays(arrays, "observations", agent.observation_space, steps)
    after = _leaf_arrays(arrays, "next_observations", agent.observation_space, steps)
    actions = _leaf_arrays(arrays, "actions", agent.action_space, steps)

    ends = np.logical_or(terminations, truncations)
    for first, second in zip(before, after, strict=True):  # so that single steps in any order are episodes too
        ends[:-1] |= ~_alike(second[:-1], first[1:]).all(axis=tuple(range(1, first.ndim)))
    ends[-1:] = True
    for start, stop in pairwise([0, *np.flatnonzero(ends) + 1]):
        seen = [np.concatenate([a[start:stop], b[stop - 1 : stop]]) for a, b in zip(before, after, strict=True)]
        yield Recording(seen, [own[start:stop] for own in actions], rewards[start:stop], bool(terminations[stop - 1]))


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[steps, ...]: equal but for rounding, as to float32 or to a few decimals."""
    if not len(first) or "f" not in (first.dtype.kind, second.dtype.kind):
        return np.asarray(first == second)
    return np.isclose(first, second, rtol=2e-7, atol=1e-3 * first.std(axis=0))


def _load_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > usable_memory() / 4:
            raise _Misfit(f"they unpack to {readable_size(size)}, over a quarter of this machine's memory")
        with np.load(path, allow_pickle=False) as file:
            return {key: file[key] if key.partition("/")[0] in _ARRAYS else np.zeros(0) for key in file}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ErlError(
            f"can't read {path}: {str(error).rstrip('.')}. Write it with numpy.savez, from arrays of numbers. "
            "A Dict's parts are arrays named like observations/KEY."
        ) from None


def _from_minari(name: str, spec: EnvSpec) -> Iterator[Recording]:
    minari, agent = require("minari", "minari"), spec.agents[0]
    folder = Path(name)
    if name.startswith(MINARI):
        folder = minari.storage.get_dataset_path(name.removeprefix(MINARI))
    if not (folder / "data").is_dir():
        raise ErlError(f"there is no Minari dataset in {folder}. Check its id, and fetch it with `minari download`.")
    try:
        described = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder / "data")
        if not {"observation_space", "action_space"} <= described.keys():  # Minari would run the code that it names
            raise _Misfit("the dataset doesn't store its spaces")
        episodes = list(minari.MinariDataset(folder / "data").iterate_episodes())
    except ImportError as error:
        package = "pyarrow" if "arrow" in str(error).lower() else error.name or "the package that it names"
        raise ErlError(f"Minari needs {package} to read {folder} ({error}). Install that with pip.") from None
    except (OSError, ValueError, LookupError, AssertionError) as error:
        raise ErlError(f"Minari can't read {folder} ({error!r}). Fetch or record the dataset again.") from None
    for episode in episodes:
        arrays = dict([*_named("observations", episode.observations), *_named("actions", episode.actions)])
        steps = len(episode.rewards)
        seen = _leaf_arrays(arrays, "observations", agent.observation_space, steps + 1)
        actions = _leaf_arrays(arrays, "actions", agent.action_space, steps)
        yield Recording(seen, actions, episode.rewards, bool(episode.terminations[-1:].any()))


def _named(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Nested arrays under the names that they would have in an `.npz`."""
    if not isinstance(value, Mapping | tuple):
        yield name, np.asarray(value)
        return
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _named(f"{name}/{key}", part)


def _numbers(arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    if name not in arrays:
        raise _Misfit(f"they have no array {name}, only {', '.join(arrays) or 'nothing':.200}")
    array = np.asarray(arrays[name])
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise _Misfit(f"{name} holds something else than finite numbers")
    return array


def _column(arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    array = _numbers(arrays, name)
    if not array.ndim or array.size != len(array):
        raise _Misfit(f"{name} has shape {list(array.shape)}, and should have one number for each step")
    return array.reshape(-1)


def _leaf_arrays(arrays: Mapping[str, np.ndarray], root: str, space: Description, rows: int) -> list[np.ndarray]:
    """[rows, *shape] for each leaf of the space. Axes of length 1 don't count."""
    found = []
    for path, leaf in leaves(space):
        name, shape = "/".join(map(str, (root, *path))), [rows, *leaf["shape"]]
        array = _numbers(arrays, name)
        if list(array.squeeze().shape) != [n for n in shape if n != 1]:
            raise _Misfit(f"{name} has shape {list(array.shape)}, and this env's would have {shape}")
        found.append(array.reshape(shape))
    return found


def _episode(recording: Recording, codec: Codec) -> Segment:
    space, steps = codec.spec.agents[0].observation_space, len(recording.rewards)
    observations = (assemble(space, iter(parts).__next__) for parts in zip(*recording.observations, strict=True))
    try:
        rows = [codec.encode([observation], [{}])[0] for observation in observations]
    except ErlError as error:
        raise _Misfit(str(error).rpartition(". ")[0]) from None
    vector, pixels, mask = map(np.array, zip(*rows, strict=True))
    reward = np.asarray(recording.rewards, np.float64).reshape(steps, 1)
    if not np.isfinite(vector).all() or not np.abs(reward).max() < np.finfo(np.float32).max:
        raise _Misfit("an observation or a reward is not finite as a float32")
    terminated = np.zeros((steps, 1), bool)
    terminated[-1] = recording.terminated
    try:
        action = codec.actions[0].rows(recording.actions)
    except ValueError as error:
        raise _Misfit(str(error)) from None
    return Segment(vector, pixels, mask, action, reward, np.ones((steps, 1), bool), terminated)
