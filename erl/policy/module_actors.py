"""Let anyone's PyTorch module act in a runner: rows become raw observations, and its actions become rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl.collect.acting import Act, SlotActors, Team
from erl.envs.arrays import Array, Arrays
from erl.envs.codec.actions import Choices
from erl.envs.codec.observations import Leaf
from erl.envs.codec.spaces import Path, leaves, path_name
from erl.envs.codec.team import TeamCodec
from erl.envs.interface import Row, Tick
from erl.errors import ErlError
from erl.play import Player
from erl.specs import EnvSpec

_FIX = "It should map a batch of the env's observations to a batch of its actions."


class ModuleActors:
    """The module gets batches of one: int64 for Discrete and MultiDiscrete, and otherwise floats like its weights."""

    def __init__(self, module: nn.Module, spec: EnvSpec) -> None:
        self._module, self._spec, self._codec = module, spec, TeamCodec(spec)
        floats = (weight for weight in module.parameters() if weight.is_floating_point())
        self._like = next(floats, torch.zeros(0))

    def start(self, players: Sequence[Player | None]) -> Act:
        return self._act

    def in_slots(self, slots: int, arrays: Arrays) -> SlotActors:
        return _SlotBySlot(self._act, arrays)

    @torch.no_grad()
    def _act(self, step: int, row: Row, noise: np.ndarray, actions: np.ndarray) -> bool:
        if not np.isfinite(row.vector).all():
            return False
        spec = self._spec
        seen: Any = [self._observation(agent, row) for agent in range(len(spec.agents))]
        roots: list[Path] = [(i,) for i in range(len(seen))]
        if spec.packing == "dict":
            seen = {agent.name: own for agent, own in zip(spec.agents, seen, strict=True)}
            roots = [(name,) for name in seen]
        elif spec.packing == "single":
            seen, roots = seen[0], [()]
        try:
            output = self._module(seen)
        except ErlError:
            raise
        except Exception as error:
            shapes = [[1, *leaf.space["shape"]] for codec in self._codec.observations for leaf in codec.leaves]
            raise ErlError(
                f"the module failed on observations of shape {', '.join(map(str, shapes))} "
                f"({type(error).__name__}: {error}). {_FIX}"
            ) from error
        for agent, root in enumerate(roots):
            actions[step % len(actions), spec.action_columns[agent]] = self._action(agent, output, root)
        return True

    def _observation(self, agent: int, row: Row) -> Any:
        vector, pixels = row.vector[self._spec.vector_columns[agent]], row.pixels[self._spec.pixel_columns[agent]]
        return self._codec.observations[agent].decode(vector, pixels, self._tensor)

    def _tensor(self, leaf: Leaf, values: np.ndarray) -> Tensor:
        dtype = torch.int64 if leaf.one_hot else self._like.dtype
        return torch.tensor(values[None].copy(), dtype=dtype, device=self._like.device)

    def _action(self, agent: int, output: Any, root: Path) -> np.ndarray:
        """The agent's columns of an action row. Values beyond a Box's bounds are clipped."""
        codec = self._codec.actions[agent]
        row = np.zeros(codec.width, np.float32)
        for (path, _), part in zip(leaves(codec.space), codec.parts, strict=True):
            values = _read(output, (*root, *path), part.shape)
            if not isinstance(part, Choices):
                row[part.columns] = part.encode(values)
                continue
            for value, start, branch in zip(values, part.start, part.branches, strict=True):
                options = range(start, start + branch.stop - branch.start)
                if value not in options:
                    raise ErlError(f"the module chose {value:g}, and the options are {start} to {options[-1]}. {_FIX}")
                row[branch.start + int(value) - start] = 1
        return row


class _SlotBySlot:
    def __init__(self, act: Act, arrays: Arrays) -> None:
        self._act, self._arrays = act, arrays

    def load(self, teams: Sequence[Team]) -> None:
        pass

    def act(self, tick: Tick, team: Array, noise: Array) -> Array:
        rows, actions = [self._arrays.get(part) for part in tick.row], np.zeros(noise.shape, np.float32)
        for slot in np.flatnonzero(self._arrays.get(tick.deciding)):
            self._act(0, Row(*(part[slot] for part in rows)), actions, actions[slot : slot + 1])
        return self._arrays.put(actions, "float32")


def _read(output: Any, path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """One leaf of the module's output, flat."""
    name = path_name("the module's output", path)
    try:
        for key in path:
            output = output[key]
        values = torch.as_tensor(output).cpu().double().numpy()
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ErlError(f"{name} is not a tensor ({error!r}). {_FIX}") from None
    if values.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ErlError(f"{name} has shape {list(values.shape)}, and the env's actions have {[1, *shape]}. {_FIX}")
    if np.isnan(values).any():
        raise ErlError(f"{name} holds NaN. Check its weights.")
    return values.reshape(-1)
