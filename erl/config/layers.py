"""Build a config from layers: the defaults, presets and files, then flags. Errors name where a value came from."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from erl.config import yaml_text
from erl.config.schema import Config
from erl.config.yaml_text import Key
from erl.errors import ErlError, did_you_mean
from erl.learners.config import LearnerConfig
from erl.learners.methods import METHODS
from erl.plugins import IN_MEMORY, anchored

_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
FLAGS = {"pop_size": "evolution.pop_size", "per": "replay.prioritized", "novelty": "novelty.enabled"}
_FREE_FORM = ("env_kwargs", "sides")
_CODE = ("env", "factory", "encoder_factory", "critic_factory", "descriptor", "mutations", "crossovers")
ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config


def presets() -> dict[str, Path]:
    files = (path for path in sorted(PRESETS.rglob("*.yaml")) if path.parent.name != "studies")
    return {path.relative_to(PRESETS).with_suffix("").as_posix(): path for path in files}


def find_file(name: str | os.PathLike[str], folder: Path, known: Mapping[str, Path]) -> Path:
    """A preset by name, or a file."""
    if isinstance(name, str) and name in known:
        return known[name]
    path = folder / Path(name).expanduser()
    for candidate in path, path.with_name(path.name + ".yaml"), path / "config.yaml":
        if candidate.is_file():
            return candidate
    hint = did_you_mean(Path(name).stem, known) or did_you_mean(path.name, (p.name for p in path.parent.glob("*.*")))
    names = ", ".join(name for name in known if "/" not in name)
    raise ErlError(f"{name} is neither a preset nor a file.{hint} The presets are {names}.")


def setting_names(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from setting_names(field.annotation, f"{prefix}{name}.")
    if model is LearnerConfig:
        for method in METHODS.values():
            yield from setting_names(method.config_class, prefix)


def parse_assignment(text: str, flag: str = "--set") -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ErlError(f"{flag} {text} has no value. Write KEY=VALUE, as in {flag} learner.gamma=0.98")
    return key.strip(), yaml_text.parse(value, f"{flag} {text}")[0]


class Layers:
    def __init__(self) -> None:
        self.values: dict[str, Any] = Config().model_dump() | {"learner": {}}  # its defaults are its method's
        self._origins: dict[Key, str] = {}

    def add(self, source: ConfigSource, folder: Path | None = None, chain: tuple[Path, ...] = ()) -> None:
        """Add a preset, a file or a mapping, after what it `extends`."""
        folder = folder or Path()
        if isinstance(source, Config | Mapping):
            values = source.model_dump() if isinstance(source, Config) else dict(source)
            lines, name = dict[Key, int](), "the config"
        else:
            path = find_file(source, folder, {k: p for k, p in presets().items() if p not in chain})
            if path.resolve() in chain or len(chain) > yaml_text.MOST_DEPTH:
                raise ErlError(f"{path} extends itself, through {chain[-1]}. Remove one `extends`.")
            (values, lines), name, folder = yaml_text.read(path), str(path), path.parent
            chain += (path.resolve(),)
        if (parent := values.pop("extends", None)) is not None:
            try:
                self.add(str(parent), folder, chain)
            except ErlError as error:
                where = f"{name}, line {lines['extends',]}" if lines else name
                raise ErlError(f"{where}: {error}" if "neither" in str(error) else error) from None
        self.update(values, name, lines, folder)

    def set(self, assignments: Mapping[str, Any] | Iterable[str]) -> None:
        """Add a mapping with dotted keys, or `KEY=VALUE` texts."""
        if isinstance(assignments, Mapping):
            return self.update(assignments, "set")
        for text in [assignments] if isinstance(assignments, str) else assignments:
            self.update(dict([parse_assignment(text)]), "--set")

    def was_set(self, *key: str) -> bool:
        return key in self._origins

    def update(
        self, values: Mapping[str, Any], name: str, lines: Mapping[Key, int] | None = None, folder: Path | None = None
    ) -> None:
        seen: dict[Key, str] = {}

        def merge(given: Mapping[Any, Any], path: Key, written: Key) -> None:
            for key, value in given.items():
                here = (*path, *str(key).split(".")) if not path or path[0] not in _FREE_FORM else (*path, key)
                line = (lines or {}).get((*written, str(key)))
                origin, into = name if line is None else f"{name}, line {line}", self.values
                for depth, part in enumerate(here):
                    if depth:
                        if not isinstance(into.get(here[depth - 1]), dict):
                            into[here[depth - 1]] = {}
                        into = into[here[depth - 1]]
                    if depth >= len(path):
                        self._origins[(*here[:depth], part)] = origin
                if type(value) is dict and value and here != ("sides",):  # a space is a Mapping too, and stays whole
                    merge(value, here, (*written, str(key)))
                elif here in seen:
                    raise ErlError(f"{'.'.join(map(str, here))} is repeated ({seen[here]} and {origin}). Keep one.")
                elif not (
                    len(here) == 1
                    and isinstance(into.get(here[0]), dict)
                    and (value is None or (isinstance(value, Mapping) and not value))
                ):
                    seen[here], into[here[-1]] = origin, _anchor(here, value, folder)

        merge(values, (), ())

    def config(self) -> Config:
        try:
            return Config.model_validate(self.values)
        except ValidationError as failure:
            raise ErlError(self._explain(failure.errors())) from None

    def _explain(self, errors: list[Any]) -> str:
        error, known = min(errors, key=lambda e: e["type"] != "extra_forbidden"), list(setting_names())
        place = error["loc"]
        length = max(
            n
            for n in range(1, len(place) + 1)
            if n == 1 or place[:n] in self._origins or ".".join(map(str, place[:n])) in known
        )
        origin = next(
            (self._origins[place[:n]] for n in range(length, 0, -1) if place[:n] in self._origins), "the defaults"
        )
        key = ".".join(map(str, place[:length]))
        if error["type"] != "missing" and place[:length] not in self._origins and length > 2:  # a ramp's constant
            key = key.rpartition(".")[0]
        if error["type"] == "value_error" and isinstance(cause := error["ctx"]["error"], ErlError):
            return f"{key} ({origin}): {cause}"
        if error["type"] == "extra_forbidden":
            full = ".".join(
                map(str, max((p for p in self._origins if p[: len(place)] == place), key=len, default=place))
            )
            moved = [name for name in known if name.endswith("." + full.rpartition(".")[2])]
            hint = did_you_mean(full, moved) or (f" Did you mean {moved[0]}?" if moved else did_you_mean(full, known))
            return f"{key} is not a setting ({origin}).{hint or ' docs/settings.md lists them.'}"
        if error["type"] == "missing":
            return f"{key} is missing ({origin}). Give every part of it."
        alternatives = [e for e in errors if e["loc"][:length] == place[:length] and e["input"] is error["input"]]
        wanted = " or ".join(
            dict.fromkeys(
                re.sub(r"^(Value error, |\w+ (?=should))|, unable to.*|, got a.*", "", e["msg"]) for e in alternatives
            )
        )
        wanted = re.sub(
            r"a valid dictionary or instance of \w+",
            f"a section of settings, such as {next((n for n in known if n.startswith(key + '.')), key)}",
            wanted,
        )
        hint = did_you_mean(str(error["input"]), re.findall(r"'(\w+)'", wanted))
        return f"{key} is {error['input']!r:.60} ({origin}). It {wanted}.{hint}"


def _anchor(key: Key, value: Any, folder: Path | None) -> Any:
    """Make paths absolute, so that the stored config means the same anywhere. A file's own folder comes first."""
    if key[0] in _FREE_FORM:
        return value
    if isinstance(value, list | tuple) and key[-1] in (*_CODE, "demos"):
        return [_anchor(key, part, folder) for part in value]
    if isinstance(value, dict) and "name" in value:
        return value | {"name": _anchor(key, value["name"], folder)}
    if not isinstance(value, str | os.PathLike):
        return value
    if (text := os.fspath(value)).startswith(IN_MEMORY):
        return text

    def home(path: str) -> Path:
        return folder.absolute() if folder is not None and (folder / path).exists() else Path.cwd()

    if key[-1] in ("init_from", "demos"):
        return str((home(text) / Path(text).expanduser()).resolve())
    if key == ("env",) and text.startswith("unity:") and text != "unity:editor":
        return f"unity:{(home(text[6:]) / Path(text[6:]).expanduser()).absolute()}"
    return anchored(text, home(text.rpartition(":")[0])) if key[-1] in _CODE else value


def build_config(*sources: ConfigSource | None, set: Any = None, **keywords: Any) -> Config:
    """`keywords` are top-level settings or the flags' short names. None means not given."""
    layers = Layers()
    for source in sources:
        if source is not None:
            layers.add(source)
    layers.set(set or ())
    for name, value in keywords.items():
        if value is not None:
            key = name if isinstance(value, Mapping) else FLAGS.get(name, name)
            layers.update({key: value}, f"--{name.replace('_', '-')}")
    return layers.config()
