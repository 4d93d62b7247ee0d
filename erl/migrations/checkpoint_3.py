"""From format 2, with its allocator, checkups, trials and second population, to one population and one evaluation.

The learner, the replay memory, the champion and the members are kept. Jobs that were planned are planned anew, and a
generation that was half played starts again.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]
Convert = Callable[[np.ndarray, int, Any, Any], np.ndarray]
"""A side's genomes [P, D], from one pair of a shift and a scale to another."""
_MAGNITUDES = 65


def to_format_3(old: State, config: State, convert: Convert, next_id: int) -> State:
    """`next_id` follows the last of the replay's rows."""
    steps = dict(old["steps"])
    steps["trial"] = steps.get("trial", 0) + steps.pop("checkup", 0)
    sides = sum(key.startswith("trial ") for key in old)
    length = round(max(old["schedule"]["lengths"].values(), default=0))
    new = {
        "replay": _replay(old["replay"], next_id),
        "hindsight": {"goal_ends_episode": None, "goal_reward": 0.0},
        "health": old["health"],
        "normaliser": old["normaliser"],
        "steps": steps,
        "scales": _scales(old, config) | {"reward_centre": 0.0},
        "lengths": {"seen": [0, math.inf, 0]},
        "schedule": {"requests": [], "players": [], "longest_episode": length},
        "league": {"rating": 0.0, "next_at": 0, "pool": []},
        "curriculum": {"order": []},
        "explore": _exploration(old, steps, sides),
    }
    if "learning" in old:
        new["learning"] = _learning(old["learning"], config, sum(steps.values()))
    population_steps = (steps.get("population", 0) + steps.get("island", 0)) // sides
    for side in range(sides):
        new[f"evaluation {side}"] = _evaluation(old[f"trial {side}"], config, new, population_steps, length)
        if f"population {side}" in old:
            new[f"population {side}"] = _population(old, side, sides, config, convert) | {"steps": population_steps}
    return new


def _replay(old: State, next_id: int) -> State:
    """Priorities lay in the order of the ring, and now lie in the order of the ids."""
    new = old | {"late_rewards": {"terminations": []}, "pinned": [0, 0]}
    if len(old.get("priorities", ())):
        new["priorities"] = np.roll(old["priorities"], -next_id)
    return new


def _scales(old: State, config: State) -> State:
    """A run that began from trained weights kept their scales. Those of the warm-up were statistics of their own."""
    scales = old["scales"]
    is_fixed = config["init_from"] is not None or not config["rollout"]["normalise_observations"]
    if "features" in scales:
        return scales | {"fixed": [old["normaliser"] if is_fixed else None, None, False]}
    count, squares = scales["rewards"]
    has_begun = any(scales["counts"])
    features = [
        {
            "first": np.zeros((0, width)),
            "centre": np.zeros(width),
            "zeros": np.zeros(width),
            "magnitudes": _no_magnitudes(width),
        }
        for width in (moments.shape[1] for moments in scales["moments"])
    ]
    reward_scale = math.sqrt(count / squares) if squares else None
    fixed = [old["normaliser"] if is_fixed or has_begun else None, reward_scale, has_begun]
    return {"features": features, "rewards": _no_magnitudes(1), "fixed": fixed}


def _no_magnitudes(width: int) -> State:
    values = {"count": 0.0, "total": 0.0, "squares": 0.0, "low": math.inf, "high": -math.inf}
    return {name: np.full((width, _MAGNITUDES), value) for name, value in values.items()}


def _exploration(old: State, steps: State, sides: int) -> State:
    lengths = old["schedule"]["lengths"]
    return {
        "steps": steps.get("warm-up", 0) + steps.get("explore", 0),
        "is_warming_up": old["warm-up"]["active"],
        "place": old["explore"]["place"],
        "seeds": old["jobs"]["count"],
        "length": lengths.get("explore", lengths.get("any", 0.0)),
        "recent": old["learning"]["recent"] if "learning" in old and sides == 1 else [],
        "rewards_are_flat": old["explore"].get("is_flat", False),
        "is_paid_early": False,
        "random_return": None,
    }


def _learning(old: State, config: State, steps: int) -> State:
    """Its schedules followed all of the run's steps, and go on from there."""
    learner = {"exploded": False, "fresh": np.zeros(0, np.int64), "teacher": []} | old["learner"]
    ratio = config["learner"]["updates_per_step"]
    if "returns" in learner:
        learner["returns"] = learner["returns"] | {"centre": 0.0}
    if "played_chances" in learner:
        learner["behavior_log_probs"] = learner.pop("played_chances")
    return {
        "learner": learner,
        "steps": steps,
        "updates": old["updates"],
        "earned_updates": old["updates"] or steps * (0.5 if ratio == "auto" else ratio),
        "restarts": old["restarts"],
        "metrics": [[name, value] for name, value in old["figures"] if name != "policy_loss"],
        "draws": old["draws"],
    }


def _evaluation(old: State, config: State, new: State, population_steps: int, length: int) -> State:
    """The champion keeps its title until the learner has been evaluated, which is soon."""
    steps = sum(new["steps"].values())

    def contender(fields: State, returns: list[float]) -> State:
        evidence = [[-1 - len(contenders) * 1000 - k, value, max(1, length), steps] for k, value in enumerate(returns)]
        return {name: fields[name] for name in ("player", "source", "ancestry")} | {"evidence": evidence}

    holder, *nominees = old["contenders"]
    contenders: list[State] = []
    contenders.append(contender(holder, [value for value in holder["returns"] if not math.isnan(value)]))
    champion: State = {"learner": None, "challenger": None, "finalists": [], "others": [], "seeds_matter": True}
    if contenders[0]["evidence"]:
        champion["finalists"] = [0]
        if "learning" in new:
            champion["learner"] = len(contenders)
            contenders.append(contender(holder, []))
    elif config["init_from"] is not None:
        champion["challenger"] = 0
    for nominee in [own for own in nominees if own and own["source"] != "learner"][:1]:
        champion["challenger"] = len(contenders)
        contenders.append(contender(nominee, []))

    no_records = [[-math.inf, own] for own in (new["explore"]["steps"], new["explore"]["steps"], population_steps)]
    return {
        "champion": champion | {"contenders": contenders},
        "records": {"lowest": math.inf, "records": no_records},
        "steps": new["steps"]["trial"],
        "count": 0,
        "regular_steps": max(0, int(config["evolution"]["trial_share"] * steps) - 2 * length),
        "learner_claim": -math.inf,
        "tournament": None,
        "reason": "",
        "confirmed": [],
    }


def _population(old: State, side: int, sides: int, config: State, convert: Convert) -> State:
    main = old[f"population {side}"]
    coupling = main["coupling"]
    players = [old[f"trial {k}"]["contenders"][0]["player"] for k in range(sides)]
    scales = coupling.get("bred_in") or old["normaliser"]
    if "learning" not in old:
        players[side] = coupling["host"]
        scales = coupling["host"][2] if len(main["genomes"]) else scales
    evolver = {"seeds_matter": False, "paused": None, "origin": main["evolver"].get("mean")} | main["evolver"]
    records = [[*record, "learning" not in old] for record in main["lineage"]["records"]]
    if "pool_ids" in evolver:
        evolver["pool"] = _pool(evolver)
        if config["evolution"]["island"] and config["evolution"]["method"] == "ssne":
            island = old[f"island {side}"]
            _join_island(
                evolver, records, island, lambda own: convert(own, side, island["coupling"]["host"][2], scales)
            )
    return {
        "genomes": main["genomes"],
        "generation": None,
        "generation_steps": 0,
        "turn_ends_at": 0,
        "behaviors": main["behaviors"],
        "coupling": {
            "evolver": evolver,
            "lineage": {"records": records},
            "players": [[genome, encoder, scales] for genome, encoder, _ in players],
            "bred_at": coupling.get("bred_at", 0),
        },
    }


def _pool(evolver: State) -> State:
    names = {
        "genomes": "pool",
        "ids": "pool_ids",
        "fitness": "pool_fitness",
        "winners": "winners",
        "leaders": "leaders",
    }
    return {new: evolver[old] for new, old in names.items()}


def _join_island(
    evolver: State, records: list[Any], island: State, convert: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Its latest generation becomes the parents of SSNE's own island."""
    pool, genomes = evolver["pool"], island["genomes"]
    pool["genomes"] = pool["genomes"][: len(pool["ids"])]
    ids = list(range(evolver["ids"] + 1, evolver["ids"] + 1 + len(genomes)))
    places = list(range(len(genomes)))
    evolver["ids"] += len(genomes)
    evolver["island_rows"] = 0
    evolver["island"] = {
        "genomes": convert(genomes) if len(genomes) else pool["genomes"][:0],
        "ids": ids,
        "fitness": [math.nan] * len(genomes),
        "winners": places,
        "leaders": places,
    }
    known = {number: fields for number, *fields in island["lineage"]["records"]}
    records += [[new, *known[old["id"]], True] for new, old in zip(ids, island["evolver"]["members"], strict=False)]
