"""A checkpoint's state."""

from typing import Any

from erl.migrations.checkpoint_2 import to_format_2
from erl.migrations.checkpoint_3 import Convert, to_format_3

FORMAT = 3


def migrated(saved: dict[str, Any], config: dict[str, Any], convert: Convert) -> dict[str, Any]:
    """The state in a checkpoint's file. `config` is the run's, in today's format."""
    state = saved["state"]
    if saved["format"] < 2:
        state = state | {"loop": to_format_2(state["loop"])}
    if saved["format"] < 3:
        next_id = max((end for _, end in saved["segments"]), default=0)
        state = state | {"loop": to_format_3(state["loop"], config, convert, next_id), "witness": None}
    return dict(state)
