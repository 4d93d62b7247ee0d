"""A config file that names an older format. It gets, spelled out, all that its format left unsaid."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from erl.storage import DamagedFile, load_tree

FORMAT = 4
Values = dict[str, Any]

_TD3_ONLY = (
    *("critic_activation", "critic_layer_norm", "critic_factory", "gradient_clip", "huber", "target_period"),
    *("target_noise", "target_noise_clip", "penalty", "normalise_gradient", "normalise_rewards"),
)
_FORMAT_1_DEFAULTS: Values = {
    "actor.hidden": [64, 64],
    "actor.activation": "tanh",
    "actor.layer_norm": False,
    "actor.output_scale": 1,
    "learner.method": "td3",
    "evolution.island_search": "same",
    "exploration.sigma": [0.1, 0.4],
    "exploration.dimensions": 3,
    "exploration.wander": 0,
    "replay.spread_late_rewards": False,
    "rollout.scales": "warm-up",
    "rollout.round_steps": 1000,
    "rollout.update_slots": 0,
}
"""Format 2 also took these for TD3, and for a run with no learner."""
_FORMAT_2_DEFAULTS: Values = {
    "actor.linear_path": False,
    "learner.method": "sac",
    "learner.gamma": 0.99,
    "learner.critics": 2,
    "learner.centre_rewards": False,
    "novelty.enabled": False,
    "evolution.evolve_encoder": False,
    "test.episodes": 10,
    "critic_only": [],
    "self_play.share": False,
    "self_play.pool": 1,
    "self_play.latest": 1,
    "evolution.island_search": "linear",
    "rollout.update_slots": 64,
    "evolution.mutations": [
        *({"name": "critic_guided", "size": size} for size in (0.03, 0.1)),
        *({"name": "action", "size": size} for size in (0.1, 0.2, 0.4, 0.8)),
    ],
}
_FORMAT_3_SAC: Values = {
    "learner.explore": "noise",
    "learner.shard_size": 0,
    "learner.recent_steps": 0,
    "learner.soap_inputs": 0,
    "learner.long_gamma": 0,
    "learner.horizon_steps": 0,
    "learner.rate_gain": 0,
    "learner.pessimism": 1,
    "learner.actor_pessimism": 0,
    "learner.entropy": {"start": -0.5, "end": -1.2, "steps": 200_000, "after": 300_000},
}
_FORMAT_3_GAMES: Values = {"self_play.share": True, "self_play.latest": 0.5, "rollout.normalise_observations": True}
_FORMAT_3_ENCODER: Values = {
    "actor.camera": "deep",
    "actor.sequence_length": 16,
    "actor.sees_action": False,
}
_LARGE_IMAGE = 10_000
_AUTO_WAS_DEFAULT = ("evolution.trial_share", "learner.precision")
_DQN_AUTO_WAS_DEFAULT = ("learner.n_step", "learner.epsilon")
_SECTIONS = (
    "actor",
    "learner",
    "exploration",
    "images",
    "replay",
    "evolution",
    "novelty",
    "rollout",
    "test",
    "evaluation",
)
_USUAL_BATCH_SIZES = {"sac": 128, "td3": 128, "dqn": 64}


def is_older(values: Values) -> bool:
    return str(values.get("format")) in ("1", "2", "3")


def migrated(values: Values, folder: Path | None) -> tuple[Values, Values]:
    """The defaults that go beneath whatever the file extends, and the file's own values, with dotted keys.

    `folder` is that of the run that the file belongs to, if any.
    """
    own = {key: value for key, value in _dotted(values).items() if key not in _AUTO_WAS_DEFAULT or value != "auto"}
    defaults = {} if str(own["format"]) == "3" else _to_format_3(own, folder)
    if (defaults | own).get("learner.method") == "sac" and own.get("learner.enabled", True):
        defaults |= _FORMAT_3_SAC
    if own.get("learner.method") == "dqn":
        own = {key: value for key, value in own.items() if key not in _DQN_AUTO_WAS_DEFAULT or value != "auto"}
    if (defaults | own).get("learner.method") in ("sac", "td3", "dqn", "ppo") and own.get("actor.memory"):
        defaults["learner.trained_steps"] = 1
    defaults = _FORMAT_3_GAMES | _FORMAT_3_ENCODER | {"evolution.patience": 0} | defaults
    own = {key: value for key, value in own.items() if not key.startswith("images.")}
    was_chosen = _DQN_AUTO_WAS_DEFAULT if own.get("learner.method") == "dqn" else ()
    own.pop("evaluation.finalists", None)
    if isinstance(ratio := own.get("evolution.stall_ratio"), int | float):
        own["evolution.stall_ratio"] = 2 * ratio  # the same, for a learner that has stalled for half of its steps
    inherited = own.get("inherited", [])
    inherited = (
        sorted({*map(str, inherited), *defaults, *was_chosen, *["steps"] * _was_timed(folder)})
        if isinstance(inherited, list)
        else inherited
    )
    return defaults, own | {"format": FORMAT, "inherited": inherited}


def _to_format_3(own: Values, folder: Path | None) -> Values:
    """Changes the file's `own` values in place, and returns the defaults."""
    defaults = dict(_FORMAT_2_DEFAULTS)
    is_format_1 = str(own["format"]) == "1"
    method = own.get("learner.method", "td3" if is_format_1 or _has_td3_settings(own) else "sac")
    has_learner = own.get("learner.enabled", True)
    if is_format_1 or method == "td3" or not has_learner:
        defaults |= _FORMAT_1_DEFAULTS
    _drop_what_did_nothing(own, method, has_learner)
    if is_format_1:
        defaults["imitate_demos"] = False
    if method == "impala":
        defaults |= {"learner.standardise": True, "learner.entropy_bonus": 0}
    if method == "sac" and has_learner:
        defaults["learner.n_step"] = [1, 3]
    if method == "dqn":
        defaults["learner.value_hidden"] = [64]
    if method == "td3":
        defaults |= _settle_td3(own, folder)
    _migrate_evolution(own, defaults, method, has_learner)
    _settle_adapted_settings(own, method, _pixels(folder))
    if str(own.get("env")).startswith("unity:") and isinstance(own.get("env_kwargs"), dict):
        own["env_kwargs"] = unity_arguments(own["env_kwargs"])
    return defaults


def _was_timed(folder: Path | None) -> bool:
    """Only the summary said that a run was limited by time."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return folder is not None and json.loads((folder / "summary.json").read_bytes())["limited_by"] == "minutes"
    return False


def _learner_state(folder: Path | None) -> Values:
    """From the newest checkpoint that can be read."""
    for path in sorted(folder.glob("checkpoint/state-*.safetensors") if folder else (), reverse=True):
        with suppress(DamagedFile):
            loop = load_tree(path)["state"]["loop"]
            return dict(loop.get("learning", loop).get("learner", {}))
    return {}


def unity_arguments(kwargs: Values) -> Values:
    return {"behavior" if key in ("behaviour", "behavior_name") else key: value for key, value in kwargs.items()}


def _dotted(values: Values) -> Values:
    """One level down, where the sections are."""
    flat: Values = {}
    for key, value in values.items():
        is_section = key in _SECTIONS and isinstance(value, dict)
        flat |= {f"{key}.{name}": part for name, part in value.items()} if is_section else {key: value}
    return flat


def _has_td3_settings(own: Values) -> bool:
    own_values = own.get("learner.n_step") == "auto" or own.get("learner.critic_hidden") == []
    return own_values or any(f"learner.{name}" in own for name in _TD3_ONLY)


def _settle_td3(own: Values, folder: Path | None) -> Values:
    """Two settings could be `auto`, which the warm-up settled. Only the checkpoint says how."""
    keys = [key for key in ("learner.n_step", "learner.critic_activation") if own.get(key, "auto") == "auto"]
    is_prompt = bool(keys) and not _learner_state(folder).get("outcomes_come_late", True)
    settled = {"learner.n_step": 1 if is_prompt else 3, "learner.critic_activation": "relu" if is_prompt else "elu"}
    for key in keys:
        own.pop(key, None)
    return {key: settled[key] for key in keys}


def _migrate_evolution(own: Values, defaults: Values, method: str, has_learner: bool) -> None:
    """At a fixed share the learner goes on training on all episodes. Without a learner there was no island."""
    if isinstance(share := own.get("evolution.trial_share"), int | float):
        own["evolution.trial_share"] = min(share, 0.5)
    if own.get("evolution.step_share", "auto") != "auto" or method == "impala":
        defaults["evolution.replay_episodes"] = "all"
    if not has_learner:
        for key in "evolution.island", "evolution.breed_champion":
            own.pop(key, None)
            defaults[key] = False
    for key in "evolution.mutations", "evolution.crossovers":
        if key in own:
            own[key] = _operators(own[key])


def _operators(given: Any) -> Any:
    """A built-in name could have hyphens, and end in its kind."""
    if isinstance(given, list):
        return [_operators(entry) for entry in given]
    if isinstance(given, dict) and "name" in given:
        return given | {"name": _operators(given["name"])}
    if isinstance(given, str) and re.fullmatch(r"[\w, -]*", given):
        return re.sub(r"_(mutation|crossover)\b", "", given).replace("-", "_")
    return given


def _drop_what_did_nothing(own: Values, method: str, has_learner: bool) -> None:
    """SAC had no use for `gradient_clip`."""
    if method == "sac":
        own.pop("learner.gradient_clip", None)


def upgrade_step(key: str, value: Any) -> str:
    """A sentence, with a leading space, for a value that an earlier release took; or nothing."""
    if key in ("learner.n_step", "learner.critic_activation") and value == "auto":
        return " Only SAC has `auto` here. Drop it for the usual 3 and elu, or write 1 and relu for plain TD3."
    if key.startswith("images"):
        return " Set learner.batch_size and learner.updates_per_step, or leave them to follow what an update costs."
    if key == "evaluation.finalists":
        return " Drop it: a run now keeps one best actor."
    if key in (*_AUTO_WAS_DEFAULT, "learner.epsilon") and value == "auto":
        return " Drop it: `auto` only ever meant the default."
    return ""


def _settle_adapted_settings(own: Values, method: str, pixels: int) -> None:
    """Many slots and large images adapted two settings even where they had a value. Now only `auto` adapts."""
    is_large = pixels >= _LARGE_IMAGE
    if is_large and own.get("images.batch_size") and own.get("learner.batch_size") == _USUAL_BATCH_SIZES.get(method):
        own["learner.batch_size"] = own["images.batch_size"]
    ratio, slots = own.get("learner.updates_per_step"), own.get("rollout.update_slots")
    if ratio == 0.5 and is_large and own.get("images.updates_per_step"):
        own["learner.updates_per_step"] = own["images.updates_per_step"]
    if ratio == 0.5 and slots and not (pixels or own.get("actor.memory")):
        del own["learner.updates_per_step"]
    elif slots and all(isinstance(value, int | float) for value in (ratio, slots, own.get("num_envs"))):
        own["learner.updates_per_step"] *= min(1, slots / own["num_envs"])


def _pixels(folder: Path | None) -> int:
    """In a row of the run's replay memory."""
    for path in sorted(folder.glob("checkpoint/replay-*.safetensors") if folder else ()):
        with suppress(DamagedFile):
            return int(load_tree(path)["pixels"].shape[1])
    return 0
