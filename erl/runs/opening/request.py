"""Work out what a call to `train` asks for: which config, in which folder, and whether anything is left to do."""

import logging
from collections.abc import Iterator, Mapping, Set
from typing import Any

from erl.config.changes import can_change, differences, flatten, in_effect, plain_change
from erl.config.layers import ConfigSource, Layers, build_config, build_layers
from erl.config.schema import Change, Config
from erl.errors import ErlError
from erl.plugins import reference_to
from erl.runs.files.folder import SPENT, Folder, default_folder, read_summary
from erl.runs.opening.trust import check_trusted, code_of_run
from erl.runs.pace import CHOSEN_WHEN_TIMED, TIMED_ROUND_STEPS
from erl.system.paths import PathLike, shell_words, user_path

log = logging.getLogger(__name__)
TO_RESTART = "start again with --overwrite in place of --resume"


def check_runnable(config: Config) -> None:
    if config.env is None:
        raise ErlError("no env is named. Give one, for example: --env Hopper-v5")
    if not config.learner.enabled and not config.evolution.pop_size:
        raise ErlError("evolution.pop_size is 0 and learner.enabled is false, so nothing would learn. Change one.")


def read_request(
    source: ConfigSource | None,
    settings: dict[str, Any],
    out: PathLike | None,
    resume: bool | PathLike,
    overwrite: bool,
    has_deadline: bool = False,
    trust: bool = False,
) -> tuple[Config, Folder, bool]:
    """The config, the folder, and whether it holds a run to continue. Nothing is written."""
    path = None if out is None else user_path(out, "--out")
    if resume not in (True, False):
        resumed = user_path(resume, "--resume")
        if path is not None and path.resolve() != resumed.resolve():
            raise ErlError(
                f"--resume {resume} and --out {out} name two folders. A run resumes where it is: drop --out."
            )
        path = resumed
    if resume and overwrite:
        raise ErlError("--resume continues a run and --overwrite replaces it. Give one of them.")
    if path is None:
        config = build_config(source, **settings)
        check_runnable(config)
        path = default_folder(reference_to(config.env), config.seed, reuse=bool(resume) or overwrite)
    folder = Folder(path)

    if resume and folder.holds_run:
        config = _resumed_config(folder, source, settings, has_deadline)
        if not (trust or folder.is_ours):
            named = list(_texts(build_layers(source, **settings).values))
            check_trusted([name for name in code_of_run(config) if name not in named], folder.path)
        return config, folder, True
    layers = build_layers(source, **settings)
    config = _timed(layers) if has_deadline and not layers.was_set("steps") else _untimed(layers.config())
    if resume and config.env is None:
        raise ErlError(f"there is no run to resume in {folder.path}: it has no config.yaml. Check the path.")
    check_runnable(config)
    if folder.holds_run and not overwrite:
        folder.lock_if_used()  # a run that is going on gets the more exact message
        folder.unlock()
        raise ErlError(
            f"{folder.path} already holds a run. Continue it with --resume, replace it with --overwrite, or "
            "choose another --out."
        )
    return config, folder, False


def _timed(layers: Layers) -> Config:
    """The config of a new run that is limited by time alone. `inherited` lists what it may choose."""
    config = layers.config()
    chosen = [key for key in (*CHOSEN_WHEN_TIMED, "rollout.round_steps") if not layers.was_set(*key.split("."))]
    rounds = {"rollout.round_steps": TIMED_ROUND_STEPS} if "rollout.round_steps" in chosen else {}
    return config.with_values({"inherited": (*config.inherited, "steps", *chosen), **rounds})


def _untimed(config: Config) -> Config:
    return config.with_values({"inherited": tuple(name for name in config.inherited if name != "steps")})


def _texts(given: Any) -> Iterator[str]:
    """All that the user's own settings hold. Code that they name is asked for."""
    if isinstance(given, str):
        yield given
    elif isinstance(given, Mapping | list | tuple):
        for part in given.values() if isinstance(given, Mapping) else given:
            yield from _texts(part)


def stored_config(folder: Folder, to_restart: str) -> Config:
    """The config of a run that is to be continued."""
    if not folder.has_config:
        raise folder.refusal("its config.yaml is missing or empty", to_restart)
    return build_config(folder.config_path)


def _resumed_config(
    folder: Folder, source: ConfigSource | None, settings: dict[str, Any], has_deadline: bool
) -> Config:
    stored = stored_config(folder, TO_RESTART)
    if source is None:
        layers = build_layers(stored, **settings)
    else:  # the preset or file stands for all but what only a flag gives
        layers = build_layers(source, **settings)
        layers.inherit(stored, "env", "steps", "seed")
    config = _untimed(layers.config()) if layers.was_asked("steps") else layers.config()
    if config.is_timed and not has_deadline:
        raise ErlError(f"the run in {folder.path} has no steps to reach. Resume it with --minutes or --steps.")
    if config.changes == stored.changes[: len(config.changes)]:  # the rest were made during the run
        config = config.model_copy(update={"changes": stored.changes})
    changed = differences(stored, config)
    if fixed := [words for key, words in changed.items() if not can_change(key)]:
        raise ErlError(
            f"the config of {folder.path} has changed: {'; '.join(fixed)}. Resume it as it was, with "
            f"--resume {shell_words(folder.path)} alone, or start a new run with another --out."
        )
    check_runnable(config)
    # A value that the run began with is a change too, unless this may be the very command that began it.
    is_new_command = source is None and settings.get("env") is None
    again = [key for key in flatten(config.stored()) if can_change(key) and layers.was_asked(key)]
    keys = changed.keys() | {key for key in again if is_new_command or key in stored.inherited}
    return _as_change(stored, config, keys, folder) if keys else config


def _as_change(stored: Config, given: Config, keys: Set[str], folder: Folder) -> Config:
    """The run's own config, in which the values `given` for those keys hold from where it stopped."""
    values, latest = given.stored(), in_effect(stored).stored()
    names = {(section, name) for section, name, *_ in (key.split(".") for key in keys)}
    config = given
    for section, name in names:
        config = config.with_values({f"{section}.{name}": getattr(getattr(stored, section), name)})
    new = {
        f"{part}.{name}": values[part][name] for part, name in sorted(names) if values[part][name] != latest[part][name]
    }
    summary = read_summary(folder.path)
    if not new:
        return config
    steps = summary.get("steps", 0)
    change = Change(steps=steps, set=plain_change(in_effect(config, steps), new))
    config = config.with_values({"changes": (*config.changes, change)})
    if not is_complete(config, summary):
        log.info("From step %s on, these change: %s.", f"{steps:,}", ", ".join(new))
    return config


def is_complete(config: Config, summary: dict[str, Any]) -> bool:
    if summary.get("status") == "target_reached" and config.target_return is not None:
        return bool(summary["champion_return"] >= config.target_return)
    return summary.get("status") in (*SPENT, "target_reached") and summary["steps"] >= config.budget
