"""A checkpoint's state. Format 1 keeps it by side, and format 2 by source. Each later step has a file of its own."""

import math
from typing import Any

import numpy as np

from erl.migrations.checkpoint_3 import Convert, to_format_3
from erl.migrations.checkpoint_4 import to_format_4

FORMAT = 4

State = dict[str, Any]


def migrated(saved: dict[str, Any], config: dict[str, Any], convert: Convert, time_limit: int | None) -> dict[str, Any]:
    """The state in a checkpoint's file. `config` is the run's, in today's format, and `time_limit` its env's."""
    state = saved["state"]
    if saved["format"] < 2:
        state = state | {"loop": to_format_2(state["loop"])}
    if saved["format"] < 3:
        next_id = max((end for _, end in saved["segments"]), default=0)
        state = state | {"loop": to_format_3(state["loop"], config, convert, next_id), "witness": None}
    if saved["format"] < 4:
        state = to_format_4(state, config, time_limit)
    return dict(state)


def to_format_2(old: State) -> State:
    _give_players_scales(old)
    sides = [old[f"side {index}"] for index in range(len(old["jobs"][0][0]))]
    statistics, schedule = old["statistics"], old["schedule"]
    new = {
        "replay": old["replay"],
        "health": old["health"],
        "normaliser": old["normaliser"],
        "steps": old["spent"],
        "scales": statistics | {"warming_up": not old["warm"]},
        "jobs": {"count": schedule["seeds"]},
        "schedule": {"credit": schedule["credit"], "lengths": schedule["lengths"], "spent": {}},
        "allocator": {},
        "warm-up": {"active": not old["warm"], "stored_any": old["warm"]},
        "explore": {"place": None, "is_planned": False},
        "confirmation": {},
    }
    if "learner" in old:
        new["learning"] = _learning(old["learner"])
    champions = [side["champion"]["contenders"][0]["player"] for side in sides]
    for index, side in enumerate(sides):
        new[f"trial {index}"] = side["champion"] | {"refuted": {}}
        new[f"checkup {index}"] = {"due": {}}
        for name, population in side["populations"].items():
            new[f"{name} {index}"] = _population(population, index, side["bred_at"], champions)
    return new


def _give_players_scales(old: State) -> None:
    """Format 1 has one set of scales for all players, and the mean of a contender's claims."""
    for players, *_ in old["jobs"]:
        for player in filter(None, players):
            player.append(old["normaliser"])
    for index in range(len(old["jobs"][0][0])):
        for contender in filter(None, old[f"side {index}"]["champion"]["contenders"]):
            contender["player"].append(old["normaliser"])
            claim = contender.pop("claim")
            contender["claims"] = [] if math.isnan(claim) else [claim]


def _learning(learner: State) -> State:
    return {
        "learner": learner,
        "updates": learner["updates"],
        "restarts": learner["restarts"],
        "figures": [["critic_loss", learner["loss"]]],
        "recent": [],
        "tried": [],
        "idle_steps": 0.0,
        "draws": 0,
    }


def _population(old: State, side: int, bred_at: int, champions: list[Any]) -> State:
    genome, encoder, normaliser = champions[side]
    host = [genome, old["encoder"] if len(old["genomes"]) else encoder, normaliser]
    return {
        "evolver": old["evolver"],
        "genomes": old["genomes"].reshape(-1, len(genome)),
        "coupling": {"host": host, "bred_at": bred_at, "bred_in": None},
        "lineage": {"records": [[number, _ranges(ids), ancestry] for number, ids, ancestry in old["records"]]},
        "behaviors": old["novelty"] and {"mix": old["novelty"], "probes": old["probes"], "sizes": []},
    }


def _ranges(pairs: list[list[int]]) -> np.ndarray:
    return np.array(pairs, np.int64).reshape(-1, 2)
