"""The state of a run's parts, as a checkpoint holds it: NumPy arrays and JSON values, in dicts and lists."""

from copy import copy
from typing import Any, ClassVar


class Stateful:
    """A part that names the attributes which make up its state. It extends the two methods for anything else."""

    saved: ClassVar[tuple[str, ...]] = ()
    """Each is plain data or another part, and is stored under its name without a leading underscore."""

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for name in self.saved:
            value = getattr(self, name)
            state[name.lstrip("_")] = value.state_dict() if hasattr(value, "state_dict") else copy(value)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            value, stored = getattr(self, name), state[name.lstrip("_")]
            if hasattr(value, "load_state_dict"):
                value.load_state_dict(stored)
            else:
                setattr(self, name, copy(stored))
