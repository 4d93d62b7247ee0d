"""Bring an older checkpoint's state to today's format. Each function takes the loop's state one format further."""

import math
from collections.abc import Callable
from typing import Any

from erl.algorithm import ranges

State = dict[str, Any]


def migrated(state: State, stored_format: int) -> State:
    loop = state["loop"]
    for step in _STEPS[stored_format - 1 :]:
        loop = step(loop)
    return state | {"loop": loop}


def _to_format_2(old: State) -> State:
    """Format 1 keeps its state by side, and format 2 by source."""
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
        "requests": _requests(old, sides),
    }
    if "learner" in old:
        new["learning"] = _learning(old["learner"], sides[0])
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


def _requests(old: State, sides: list[State]) -> list[list[Any]]:
    requests = []
    for players, seed, noise, source, side, tag in old["jobs"]:
        if not old["warm"]:
            key, by_learner = "warm-up", False
        elif source == "explore":
            key, by_learner = source, "learner" in old
        else:
            challenger = sides[side]["champion"]["contenders"][1]
            key, by_learner = f"{source} {side}", tag == "challenger" and challenger["source"] == "learner"
        requests.append([key, {"players": players, "seed": seed, "noise": noise}, tag, by_learner])
    return requests


def _learning(learner: State, side: State) -> State:
    return {
        "learner": learner,
        "updates": learner["updates"],
        "restarts": learner["restarts"],
        "figures": [["critic_loss", learner["loss"]]],
        "memory": ranges.of(side["learner_memory"]),
        "recent": [],
        "tried": [],
        "idle_steps": 0.0,
        "draws": 0,
    }


def _population(old: State, side: int, bred_at: int, champions: list[Any]) -> State:
    genome, encoder, normaliser = champions[side]
    host = [genome, old["encoder"] if len(old["genomes"]) else encoder, normaliser]
    generation = {
        "players": [*champions[:side], host, *champions[side + 1 :]],
        "episodes": old["episodes"],
        "planned": old["issued"],
        "returns": old["returns"],
        "behaviors": old["behaviors"],
    }
    return {
        "evolver": old["evolver"],
        "genomes": old["genomes"].reshape(-1, len(genome)),
        "generation": generation if old["episodes"] else None,
        "nominee": None,
        "coupling": {"host": host, "bred_at": bred_at, "bred_in": None},
        "lineage": {"records": [[number, ranges.of(ids), ancestry] for number, ids, ancestry in old["records"]]},
        "behaviors": old["novelty"] and {"mix": old["novelty"], "probes": old["probes"], "sizes": []},
    }


_STEPS: list[Callable[[State], State]] = [_to_format_2]
FORMAT = len(_STEPS) + 1
