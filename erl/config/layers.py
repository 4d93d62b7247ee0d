"""Build a config from layers: the defaults, presets and files, then flags. Errors name where a value came from."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from erl.config import yaml_text
from erl.config.paths import WRITTEN_IN, Locate, beside, is_free_form, near_run, with_paths
from erl.config.refusals import dotted, explain, idle_settings
from erl.config.schema import Config
from erl.config.yaml_text import Key
from erl.errors import ErlError, did_you_mean
from erl.evolution.config import NoveltyConfig
from erl.learners.config import AUTOMATIC, LearnerConfig
from erl.learners.methods import built_in_name, methods_with, settings_of
from erl.migrations import configs
from erl.plugins import reference_to
from erl.policy.policy_file import read_actor
from erl.system.paths import user_path
from erl.system.plain import from_plain, is_deeper, is_tagged

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
FLAGS = {
    "pop_size": "evolution.pop_size",
    "per": "replay.prioritized",
    "her": "replay.hindsight",
    "novelty": "novelty.enabled",
}
ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config


class _NoSuchFile(ErlError):
    """So that the `extends` which named it can be pointed at."""


def presets() -> dict[str, Path]:
    files = (path for path in sorted(PRESETS.rglob("*.yaml")) if path.parent.name != "studies")
    return {path.relative_to(PRESETS).with_suffix("").as_posix(): path for path in files}


def find_file(name: Any, folder: Path, known: Mapping[str, Path], argument: str = "--config") -> Path:
    """A preset by name, or a file."""
    if isinstance(name, str) and name in known:
        return known[name]
    path = folder / user_path(name, argument)
    for candidate in path, Path(f"{path}.yaml"), path / "config.yaml":
        if os.path.isfile(candidate):
            return candidate
    neighbours = (file.name for file in path.parent.glob("*.*"))
    hint = did_you_mean(path.stem, known) or did_you_mean(path.name, neighbours)
    names = ", ".join(preset for preset in known if "/" not in preset)
    raise _NoSuchFile(f"{name} is neither a preset nor a file.{hint} The presets are {names}.")


def parse_assignment(text: str, flag: str = "--set") -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ErlError(f"{flag} {text} has no value. Write KEY=VALUE, as in {flag} learner.gamma=0.98")
    return key.strip(), yaml_text.parse(value, f"{flag} {text}")[0]


class Layers:
    def __init__(self) -> None:
        self.values: dict[str, Any] = Config().model_dump() | {"learner": {"options": {}}}  # the rest are its method's
        self.values["novelty"] = NoveltyConfig().model_dump()  # with `auto` still open
        self._origins: dict[Key, str] = {}
        self._unasked: set[Key] = set()
        """What was last set by a preset or a stored config. Those hold settings for parts that a run may not have."""
        self._optional: set[Key] = set()
        """What is left out where it can't apply, and not refused."""

    def add(self, source: ConfigSource, folder: Path | None = None, chain: tuple[Path, ...] = ()) -> None:
        """Add a preset, a file or a mapping, after what it `extends`. `chain` holds the files that led here."""
        folder = folder or Path()
        if isinstance(source, Config):
            source = _as_given(source)
        if isinstance(source, Mapping):
            values = {key: value for key, value in source.items() if key != WRITTEN_IN}
            values = self._in_todays_format(values, "the config", folder=None)
            self._extend(values.pop("extends", None), "the config", folder, chain)
            return self.update(values, "the config", locate=beside(folder), is_asked="format" not in values)
        path = find_file(source, folder, {name: file for name, file in presets().items() if file not in chain})
        if path.resolve() in chain or len(chain) > yaml_text.MOST_DEPTH:
            raise ErlError(f"{path} extends itself, through {chain[-1]}. Remove one `extends`.")
        values, lines = yaml_text.read(path)
        of_a_run = path.name == "config.yaml" and "format" in values
        values = self._in_todays_format(values, str(path), path.parent if of_a_run else None)
        where = f"{path}, line {lines.get(('extends',))}"
        self._extend(values.pop("extends", None), where, path.parent, (*chain, path.resolve()))
        written_in = values.pop(WRITTEN_IN, None)
        locate = near_run(path.parent, written_in and str(written_in)) if of_a_run else beside(path.parent)
        self.update(values, str(path), lines, locate, is_asked="format" not in values and PRESETS not in path.parents)

    def _in_todays_format(self, values: dict[str, Any], name: str, folder: Path | None) -> dict[str, Any]:
        """`folder` is that of the run whose config it is."""
        if not configs.is_older(values):
            return values
        defaults, values = configs.migrated(values, folder)
        self.update(defaults, f"the format of {name}", is_asked=False)
        self._optional |= {tuple(key.split(".")) for key in defaults}
        return values

    def inherit(self, stored: Config, *more: str) -> None:
        """For a run that is resumed: where no layer has set them, take what it chose or inherited, and `more`."""
        values = _as_given(stored)
        chosen = (f"learner.{key}" for key in ("method", *AUTOMATIC, *stored.learner.automatic))
        for name in "inherited", *stored.inherited, *chosen, *more:
            *sections, last = key = tuple(name.split("."))
            section = values.get(sections[0], {}) if sections else values
            if last in section and (not self.was_set(*key) or self._section(key[:-1]).get(last) == "auto"):
                self._section(key[:-1])[last] = section[last]
                self._optional.add(key)
                self._unasked.add(key)

    def allow_dropping(self) -> None:
        """What has been set so far serves several arms of a study, and need not apply to each."""
        self._optional |= self._origins.keys()

    def _extend(self, parent: Any, where: str, folder: Path, chain: tuple[Path, ...]) -> None:
        if parent is None:
            return
        user_path(str(parent), f"{where}: extends")
        try:
            self.add(str(parent), folder, chain)
        except _NoSuchFile as error:
            raise ErlError(f"{where}: {error}") from None

    def set(self, assignments: Mapping[str, Any] | Iterable[str]) -> None:
        """Add a mapping with dotted keys, or `KEY=VALUE` texts."""
        if isinstance(assignments, Mapping):
            return self.update(assignments, "set")
        several = isinstance(assignments, Iterable) and not isinstance(assignments, str)
        for text in assignments if several else [assignments]:
            if not isinstance(text, str):
                raise ErlError(f'set holds {text!r:.60}. It should be a dict, as in set={{"learner.gamma": 0.98}}')
            key, value = parse_assignment(text)
            self.update({key: value}, "--set")

    def was_set(self, *key: str) -> bool:
        return key in self._origins

    def update(
        self,
        values: Mapping[str, Any],
        name: str,
        lines: Mapping[Key, int] | None = None,
        locate: Locate | None = None,
        is_asked: bool = True,
    ) -> None:
        """Lay `values`, which came from `name`, over what there is. `locate` finds the files that they name."""
        seen: dict[Key, str] = {}

        def merge(given: Mapping[Any, Any], section: Key, written: Key) -> None:
            for part, value in given.items():
                key = (*section, part) if is_free_form(section) else (*section, *str(part).split("."))
                as_written = (*written, str(part))
                line = (lines or {}).get(as_written) or (lines or {}).get(key)
                origin = name if line is None else f"{name}, line {line}"
                if is_deeper(value, yaml_text.MOST_DEPTH - len(key)):
                    problem = f"it is nested over {yaml_text.MOST_DEPTH} deep, the limit"
                    raise ErlError(f"can't read {dotted(key):.60} ({origin:.200}): {problem}. Flatten it.")
                for length in range(len(section) + 1, len(key) + 1):
                    self._origins[key[:length]] = origin
                self._optional.discard(key)
                self._unasked.discard(key) if is_asked else self._unasked.add(key)
                into = self._section(key[:-1])
                if _is_section(key, value):
                    merge(value, key, as_written)
                elif key in seen:
                    raise ErlError(f"{dotted(key)} is repeated ({seen[key]} and {origin}). Keep one.")
                elif is_free_form(key[:-1]):
                    seen[key] = origin
                    into[key[-1]] = from_plain(value)
                elif not _is_blank_section(key, value, into):
                    seen[key] = origin
                    into[key[-1]] = with_paths(key, value, locate or Path.absolute)

        merge(values, (), ())

    def _section(self, key: Key) -> dict[Any, Any]:
        """The mapping at `key`, made if something else is there."""
        section = self.values
        for part in key:
            if not isinstance(section.get(part), dict):
                section[part] = {}
            section = section[part]
        return section

    def config(self) -> Config:
        values = self.values | {"learner": self._learner(), "actor": self._actor()}
        try:
            config = Config.model_validate(values)
        except ValidationError as failure:
            raise ErlError(explain(failure.errors(), self._origins, self._has_own_method)) from None
        for name, problem in idle_settings(config, self.was_asked):
            raise ErlError(f"{name} ({self._origins[tuple(name.split('.'))]}) would do nothing: {problem}.")
        return config

    def was_asked(self, name: str) -> bool:
        key = tuple(name.split("."))
        return key in self._origins and key not in self._unasked | self._optional

    def _learner(self) -> Any:
        """Its section, in which a setting of another method is refused."""
        section = self.values["learner"]
        if not isinstance(section, dict):
            return section
        method = section.get("method", LearnerConfig().method)
        foreign = [key for key in section if key not in settings_of(method) and methods_with(key)]
        is_known = method == "auto" or built_in_name(method) or self._has_own_method("learner")
        for key in foreign:
            if is_known and ("learner", key) not in self._optional:
                raise ErlError(self._of_another_method(key, method))
        return {key: value for key, value in section.items() if key not in foreign}

    def _of_another_method(self, key: str, method: Any) -> str:
        *others, last = owners = methods_with(key)
        fix = f"Drop it, or choose one of those, as with --config {'td3-ssne' if owners[0] == 'td3' else owners[0]}."
        if self._has_own_method("learner"):
            fix = f"For an argument of your own class, write learner.options.{key}."
        whose = f"{', '.join(others)} and {last}" if others else last
        origin = self._origins["learner", key]
        return f"learner.{key} ({origin}) is a setting of {whose}, and learner.method is {reference_to(method)}. {fix}"

    def _actor(self) -> Any:
        """A run that starts from a policy needs that policy's network, so that replaces a preset's."""
        section, start = self.values["actor"], self.values["init_from"]
        if isinstance(section, dict) and isinstance(start, str | Path):
            with suppress(ErlError):  # it is explained when the run starts; a resumed run has its own copy
                theirs = read_actor(Path(start))
                return section | {key: value for key, value in theirs.items() if self._is_presets("actor", key)}
        return section

    def _is_presets(self, *key: str) -> bool:
        """Whether nothing but the defaults and presets have set it."""
        return self._origins.get(key, str(PRESETS)).startswith(str(PRESETS))

    def _has_own_method(self, section: str) -> bool:
        method = self.values[section].get("method", "")
        return callable(method) or ":" in str(method)


def _is_section(key: Key, value: Any) -> bool:
    """Whether `value` is merged key by key. A space is a Mapping too, and stays whole."""
    if type(value) is not dict or not value or is_tagged(value) or key in (("sides",), ("wrappers",), ("init_from",)):
        return False
    return not is_free_form(key[:-1]) or all(type(part) in (str, int) for part in value)


def _is_blank_section(key: Key, value: Any, into: dict[Any, Any]) -> bool:
    """A heading with nothing under it changes nothing."""
    blank = value is None or (isinstance(value, Mapping) and not value)
    heading = len(key) == 1 or is_free_form(key)
    return blank and heading and isinstance(into.get(key[-1]), dict)


def _as_given(settings: BaseModel) -> dict[str, Any]:
    """Unlike `model_dump`, it leaves the user's own objects, such as dataclasses, as they are."""
    values = settings.model_dump()
    for name, value in settings:
        if isinstance(value, BaseModel) and isinstance(values[name], dict):
            values[name] = _as_given(value)
        elif name in ("env", "wrappers", "init_from") or isinstance(value, dict):
            values[name] = value
    return values | settings.on_auto() if isinstance(settings, LearnerConfig) else values


def build_config(*sources: ConfigSource | None, **settings: Any) -> Config:
    return build_layers(*sources, **settings).config()


def build_layers(*sources: ConfigSource | None, set: Any = None, **keywords: Any) -> Layers:
    """`keywords` are top-level settings or the flags' short names. None means not given."""
    layers = Layers()
    for source in sources:
        if source is not None:
            layers.add(source)
    layers.set(() if set is None else set)
    for name, value in keywords.items():
        if value is not None:
            key = name if isinstance(value, Mapping) else FLAGS.get(name, name)
            layers.update({key: value}, f"--{name.replace('_', '-')}")
    return layers
