"""From format 3, with its finalists and its one loop, to duels and a warm-up of its own.

The learner, the replay memory, the members and the best finalist are kept. Jobs that were planned are planned anew,
and a generation that was half played starts again.
"""

import math
from statistics import fmean
from typing import Any

import numpy as np

State = dict[str, Any]
_FIXED_SIDES: State = {
    "is_open": False,
    "groups": [],
    "first": None,
    "lesson": 0,
    "returns_vary": False,
    "sum_varies": [False, False],
}


def to_format_4(state: State, config: State, time_limit: int | None) -> State:
    old, witness = state["loop"], state["witness"] or {"digests": {}, "time_limit": time_limit}
    sides = [old[key] for key in sorted((key for key in old if key.startswith("evaluation ")), key=_number)]
    populations = [old[key] for key in sorted((key for key in old if key.startswith("population ")), key=_number)]
    explorer = old["explore"] | {"has_had_a_round": True, "place": (old["explore"]["place"] or [])[:2] or None}
    explorer["records"] = [_records(side["records"]) for side in sides]  # which only the warm-up reads
    schedule = {"longest_episode": old["schedule"]["longest_episode"], "open": [], "exploring": [], "tickets": 0}
    loop: State = {"explorer": explorer, "schedule": schedule, "evaluations": [], "populations": [], "learning": None}
    if not explorer["is_warming_up"]:
        loop |= {"evaluations": list(map(_evaluation, sides)), "populations": list(map(_population, populations))}
        loop["learning"] = old.get("learning")
        if "learning" in old and config["learner"]["method"] == "sac":
            _extend_sac(old["learning"])
    league = old["league"]
    training = {
        **{name: old[name] for name in ("health", "curriculum", "steps", "normaliser")},
        "store": _store(old, config),
        "league": league | {"pool": [[number, veteran] for number, *veteran in league["pool"]]},
        "is_warming_up": explorer["is_warming_up"],
        "starts": [_contender(side["champion"]["contenders"][0]) for side in sides],
        "loop": loop,
    }
    fingerprint = {"digests": witness["digests"], "time_limit": witness["time_limit"], "recordings": {}}
    kept = {name: state[name] for name in ("records", "seconds", "tested")}
    return kept | {"training": training, "fingerprint": fingerprint, "owes_callback": False, "interests": _FIXED_SIDES}


def _number(key: str) -> int:
    return int(key.rpartition(" ")[2])


def _store(old: State, config: State) -> State:
    """Rewards that were spread can't be put back, so a run that may have spread any goes on doing so."""
    normaliser, reward_scale, is_frozen = old["scales"]["fixed"]
    fixed = {"fixed_normaliser": normaliser, "fixed_reward_scale": reward_scale, "is_frozen": is_frozen}
    is_spreading = bool(config["replay"]["spread_late_rewards"]) and not old["explore"]["is_paid_early"]
    lengths, sizes = np.reshape(old["replay"]["late_rewards"]["terminations"], (-1, 2)).T
    are_sums = bool(len(set(sizes)) >= 5 and np.ptp(lengths) and np.corrcoef(lengths, sizes)[0, 1] > 0.5)
    lengths_seen = dict(zip(("longest", "first_termination", "last_truncation"), old["lengths"]["seen"], strict=True))
    return {
        "replay": old["replay"],
        "late_rewards": {"is_spreading": is_spreading, "are_sums": are_sums, "length": 0, "has_spread": False},
        "hindsight": old.get("hindsight") if config["replay"]["hindsight"] else None,
        "lengths": lengths_seen | {"some_fall_first": False},
        "scales": old["scales"] | fixed | {"cameras": []},
    }


def _contender(old: State) -> State:
    returns = [episode_return for _, episode_return, *_ in old["evidence"]]
    measured = {"mean": fmean(returns) if returns else math.nan, "episodes": len(returns)}
    return {name: old[name] for name in ("player", "source", "ancestry")} | measured


def _evaluation(old: State) -> State:
    """The finalist with the highest mean is the incumbent, and any member among the others is its challenger."""
    champion = old["champion"]
    everyone = list(map(_contender, champion["contenders"]))
    learner, challenger = (
        None if champion[role] is None else everyone[champion[role]] for role in ("learner", "challenger")
    )
    incumbent, *others = [everyone[place] for place in champion["finalists"]] or [None]
    if challenger is not None and challenger["source"] == "start":
        incumbent, challenger = incumbent or challenger, None
    challenger = challenger or next((own for own in others if own and own["source"] in ("population", "island")), None)
    is_better = incumbent is not None and not (learner and learner["mean"] >= incumbent["mean"])
    return {
        "steps": old["steps"],
        "champion": {
            "start": everyone[0],
            "incumbent": incumbent,
            "incumbent_is_better": is_better,
            "learner": learner,
            "challenger": challenger,
            "luck": {"variance": 0.0, "seeds_matter": champion["seeds_matter"] or None},
        },
        "records": _records(old["records"]),
        "reached": None,
        "duel": None,
        "is_for_target": False,
        "duels": old["count"],
        "learner_claim": old["learner_claim"],
    }


def _records(old: State) -> State:
    records = [{"best": best, "set_at": set_at} for best, set_at in old["records"]]
    named = dict(zip(("exploring", "noiseless", "population"), records, strict=True))
    return named | {"lowest": old["lowest"], "best_episode": records[0]["best"]}


def _population(old: State) -> State:
    lineage, behaviors, generation = old["coupling"]["lineage"], old["behaviors"], old["generation"]
    names = "memory", "ancestry", "is_island"
    lineage["records"] = [[number, dict(zip(names, fields, strict=True))] for number, *fields in lineage["records"]]
    if behaviors and behaviors["mix"]:
        behaviors["mix"] |= dict(zip(("reward_weight", "record", "stalled"), behaviors["mix"]["mix"], strict=True))
    if generation:
        episodes, steps, most = generation["tournament"]["enough"]
        nothing: list[Any] = [[] for _ in old["genomes"]]
        trials = {
            "seed": generation["tournament"]["seed"],
            "enough": [episodes, steps, min(most, 100_000)],
            "scores": nothing,
        }
        learner = generation["learner"] and _contender(generation["learner"])
        generation = {"trials": trials, "host": generation["host"], "learner": learner, "behaviors": nothing}
    old["coupling"]["evolver"]["step"] = None  # which only an island reads
    return old | {"generation": generation, "learner_steps": 0}


def _extend_sac(learning: State) -> None:
    """It had no SOAP, no reward rate and no growing horizon."""
    learner = learning["learner"]
    agents = len(learner["weights"]["batch_norm"]["running"])
    learner["weights"]["soap"] = {"squares": np.zeros((3, 0), np.float32)}
    learner["weights"]["rewards"] = {"rate": np.zeros(agents, np.float32)}
    learner["steps"] = learning["steps"]
    learner["horizon"] = {
        "read_until": 0,
        "rewards": np.zeros(0),
        "record": -math.inf,
        "record_at": 0,
        "stalled_at": math.inf,
    }
