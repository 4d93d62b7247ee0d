"""A study's `study.json`."""

from typing import Any

FORMAT = 2


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """In format 1, a study that named no seeds had three."""
    return manifest | {"format": FORMAT, "num_seeds": 3} if manifest["format"] == 1 else manifest
