"""A checkpoint's state."""

from typing import Any

from erl.migrations.checkpoint_2 import to_format_2
from erl.migrations.checkpoint_3 import Convert, to_format_3

FORMAT = 3


def migrated(state: dict[str, Any], stored_format: int, config: dict[str, Any], convert: Convert) -> dict[str, Any]:
    """`config` is the run's, in today's format."""
    loop = state["loop"]
    if stored_format < 2:
        loop = to_format_2(loop)
    if stored_format < 3:
        loop = to_format_3(loop, config, convert)
    return state | {"loop": loop}
