"""The description in a policy file."""

from typing import Any

from erl.migrations.configs import unity_arguments

FORMAT = 4


def migrated(description: dict[str, Any]) -> dict[str, Any]:
    if description["format"] < 3:
        description = _to_format_3(description)
    if description["format"] < 4 and description["actor"]["memory"]:
        description["actor"]["sees_action"] = False
    if description["format"] < 4:
        description["actor"]["camera"] = "deep"
    added: dict[str, Any] = {"withheld": [], "critic_sensors": [{} for _ in description["agents"]]}
    return description | {"env": added | description["env"]}


def _to_format_3(description: dict[str, Any]) -> dict[str, Any]:
    env = {"action_repeat": 1, "wrappers": [], "wrappers_in_play": []} | description["env"]  # these came with format 2
    if description["unity"] and "kwargs" in env:
        env["kwargs"] = unity_arguments(env["kwargs"])
    return description | {
        "env": env | {"values": {}},
        "turn_based": False,
        "seats": description["sides"],
        "fixed": [],
        "actor": description["actor"] | {"linear_path": False},
        "distribution": {"scale": None, "is_default": False},
    }
