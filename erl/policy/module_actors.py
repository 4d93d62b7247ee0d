"""Let anyone's PyTorch module act in a collector: rows become raw observations, and its actions become rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from erl.collect.acting import Team
from erl.envs.arrays import HOST, Array, Arrays
from erl.envs.codec.actions import Discrete
from erl.envs.codec.observations import Leaf
from erl.envs.codec.spaces import Path, leaves, path_name
from erl.envs.codec.team import Codec
from erl.envs.interface import Row, Tick
from erl.errors import ErlError
from erl.specs import EnvSpec

_FIX = "It should map a batch of the env's observations to a batch of its actions."


class ModuleActors:
    """The module gets batches of one: int64 for Discrete and MultiDiscrete, and otherwise floats like its weights."""

    def __init__(self, module: nn.Module, spec: EnvSpec, arrays: Arrays = HOST) -> None:
        self._arrays = arrays
        self._module, self._spec, self._codec = module, spec, Codec(spec)
        floats = (weight for weight in module.parameters() if weight.is_floating_point())
        self._like = next(floats, torch.zeros(0))

    def load(self, teams: Sequence[Team], most: int | None = None) -> None:
        """The module plays, whoever a job names."""

    def assign(self, team: Array) -> None:
        """Likewise."""

    def act(self, tick: Tick, noise: Array) -> Array:
        rows, actions = [HOST.get(part) for part in tick.row], np.zeros(noise.shape, np.float32)
        for slot in np.flatnonzero(HOST.get(tick.deciding) & np.isfinite(rows[0]).all(axis=1)):
            actions[slot] = self.action(Row(*(part[slot] for part in rows)))
        return self._arrays.put(actions, "float32")

    @torch.no_grad()
    def action(self, row: Row) -> np.ndarray:
        """[action], of the whole team."""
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
        return np.concatenate([self._action(agent, output, root) for agent, root in enumerate(roots)])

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
            if not isinstance(part, Discrete):
                row[part.columns] = part.encode(values)
                continue
            for value, start, branch in zip(values, part.start, part.branches, strict=True):
                options = range(start, start + branch.stop - branch.start)
                if value not in options:
                    raise ErlError(f"the module chose {value:g}, and the options are {start} to {options[-1]}. {_FIX}")
                row[branch.start + int(value) - start] = 1
        return row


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
