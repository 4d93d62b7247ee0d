"""A study: a grid of envs, arms and seeds, and the runs that it stands for."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError

from erl.config import yaml_text
from erl.config.changes import flatten
from erl.config.layers import FLAGS, PRESETS, Layers, find_file
from erl.config.paths import beside
from erl.config.schema import Config
from erl.errors import ErlError, did_you_mean
from erl.settings import Count, Positive, Real, Settings, requirement
from erl.system.paths import PathLike
from erl.system.plain import from_plain, untyped

_MOST_RUNS, _TEST_POINTS = 10_000, 10
_LONGEST_SLUG = 40  # two of them and a checkpoint's name leave some room in Windows' 260 characters


def _listed(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        given = given.tolist()
    return list(given) if isinstance(given, list | tuple | range) else [given]


def _numbers(given: Any) -> Any:
    return given.split(",") if isinstance(given, str) else _listed(given)


Many = Annotated[list[Any], BeforeValidator(_listed)]
Counts = Annotated[list[Count], BeforeValidator(_numbers)]
Overrides = dict[str, Any]


class Study(Settings):
    """Every combination of `configs`, `arms`, `pop_sizes` and `vary` is an arm, run in each env with each seed."""

    format: Positive = Field(default=1, le=1)
    envs: Many = Field(default_factory=list)
    configs: Many = Field(default_factory=lambda: ["default"])
    arms: dict[str, Overrides | None] = Field(default_factory=dict)
    pop_sizes: Counts = Field(default_factory=list)
    vary: dict[str, Many] = Field(default_factory=dict)
    seeds: Counts = Field(default_factory=list)
    num_seeds: Positive = Field(default=5, le=_MOST_RUNS)
    steps: Positive | None = None
    set: Overrides = Field(default_factory=dict)
    per_env: dict[str, Overrides] = Field(default_factory=dict)
    scale: dict[str, Annotated[Real, Field(gt=0)]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """One run of a study."""

    folder: Path
    """Within the study's."""
    env: str
    factors: dict[str, Any]
    """What makes its arm."""
    config: Config
    layers: Layers = field(compare=False, repr=False)
    """What its config was built from, but for its seed."""


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, list | dict) and not value)


def load_study(source: PathLike | None, given: Mapping[str, Any]) -> tuple[Study, Path]:
    """A study file, by path or by its name in configs/studies, under `given`. Also the folder of its paths."""
    values: dict[str, Any] = {}
    lines: dict[Any, int] = {}
    folder = Path()
    if source is not None:
        shipped = {file.stem: file for file in sorted(PRESETS.glob("studies/*.yaml"))}
        path = find_file(source, folder, shipped, "the study")
        values, lines = yaml_text.read(path)
        folder = path.parent
    values = {key: value for key, value in values.items() if value is not None}
    given = {key: value for key, value in given.items() if not _is_blank(value)}
    if "num_seeds" in given and "seeds" in given:
        raise ErlError("--seeds names the seeds and --num-seeds counts them from 0. Give one of them.")
    if "num_seeds" in given:
        values.pop("seeds", None)
    merged = {
        key: values[key] | dict(given[key])
        for key in ("set", "vary")
        if isinstance(values.get(key), dict) and isinstance(given.get(key), Mapping)
    }
    try:
        return Study(**{str(key): value for key, value in (values | given | merged).items()}), folder
    except ValidationError as failure:
        error = failure.errors()[0]
        key = str(error["loc"][0])
        where = f"--{key.replace('_', '-')}" if key in given else f"{source}, line {lines.get((key,))}"
        if error["type"] == "extra_forbidden":
            hint = did_you_mean(key, Study.model_fields) or " A run's own settings go under `set`."
            raise ErlError(f"{key} is not part of a study ({where}).{hint}") from None
        raise ErlError(f"{key} holds {error['input']!r:.60} ({where}). It {requirement(error)}.") from None


def slug(text: str, marked: bool = False) -> str:
    """A short folder name on any system. It ends in a hash of the text if it is `marked`, or differs from the text."""
    plain = re.sub(r"[^\w=,.-]+", "_", text, flags=re.ASCII).strip(".")
    if plain == text and len(text) <= _LONGEST_SLUG and not marked:
        return text
    return f"{plain[7 - _LONGEST_SLUG :]}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def env_label(name: str) -> str:
    """Without the folders of a file."""
    return re.sub(r"^(unity:)?.*[/\\]", r"\1", name) if ".py:" in name or name.startswith("unity:") else name


def _arms(study: Study) -> Iterator[tuple[Any, Overrides, dict[str, Any]]]:
    """Each arm's config, its overrides, and its factors."""
    sweeps = {FLAGS.get(key, key): values for key, values in study.vary.items()}
    if study.pop_sizes and FLAGS["pop_size"] in sweeps:
        raise ErlError("--pop-sizes and --vary both set the population's size. Give one of them.")
    sweeps = {FLAGS["pop_size"]: study.pop_sizes} | sweeps if study.pop_sizes else sweeps
    for key in (key for key, values in sweeps.items() if not values):
        raise ErlError(f"{key}, under vary, has no values. Give some, or remove it.")
    for key in sweeps.keys() & {"seed", "steps", "env"}:
        raise ErlError(
            f"{key} can't be varied: every arm gets the same. Use --{key.removesuffix('s')}{'s' * (key != 'env')}."
        )
    for config, name, *values in itertools.product(study.configs, study.arms or [None], *sweeps.values()):
        swept = dict(zip(sweeps, values, strict=True))
        label = (
            Path(str(config)).name.removesuffix(".yaml")
            if isinstance(config, Path) or "." in str(config)
            else str(config)
        )
        yield (
            config,
            (study.arms.get(name or "") or {}) | swept,
            {"config": label} | ({"arm": name} if name else {}) | swept,
        )


def factors_in(config: Config, factors: Mapping[str, Any]) -> dict[str, Any]:
    """With their values as `config` has them, so that 1e-3 and 0.001 are one arm."""
    stored = config.stored() | flatten(config.stored())
    return {key: untyped(from_plain(stored.get(key, value))) for key, value in factors.items()}


def plan_runs(study: Study, folder: Path, test_every: dict[str, int]) -> list[Plan]:
    """Seed by seed, so that a study cut short is still balanced. `test_every`, by env, is filled in where missing."""
    seeds, arms = (
        list(dict.fromkeys(study.seeds or range(study.num_seeds))),
        list(itertools.islice(_arms(study), _MOST_RUNS + 1)),
    )
    if len(seeds) * len(arms) * max(1, len(study.envs)) > _MOST_RUNS:
        raise ErlError(f"the study has over {_MOST_RUNS:,} runs, the limit. Split it.")
    plans: dict[Path, Plan] = {}
    budgets: dict[str, tuple[int, int, int]] = {}
    for env, (source, overrides, factors) in itertools.product(study.envs or [None], arms):
        layers = Layers()
        layers.add(source, folder)
        layers.update({} if env is None else {"env": env}, "--env", locate=beside(folder))
        if layers.values["env"] is None:
            raise ErlError("no env is named. Give one, for example: --env Hopper-v5")
        layers.allow_dropping()
        label = env_label(layers.config().stored()["env"])
        own = next((changes for name, changes in study.per_env.items() if env_label(name) == label), {})
        for changes, origin in (
            (study.set, "--set"),
            ({"steps": study.steps} if study.steps else {}, "--steps"),
            (own, "per_env"),
        ):
            layers.update(changes, origin, locate=beside(folder))
        layers.allow_dropping()
        layers.update(overrides, "--vary", locate=beside(folder))
        if len(study.configs) > 1 or {"learner.method", "evolution.method"} & study.vary.keys():
            layers.allow_dropping()
        if not layers.was_set("test", "every"):
            layers.update(
                {"test.every": test_every.setdefault(label, max(1, layers.config().steps // _TEST_POINTS))}, ""
            )
        config = layers.config()
        budget = config.steps, config.test.every, config.test_episodes
        if budgets.setdefault(label, budget) != budget or not config.test.episodes:
            raise ErlError(
                f"the arms in {label} must share steps, test.every and at least one test episode, and have "
                f"{budgets[label]} and {budget}. Set them for all, with --steps or --set."
            )
        factors = factors_in(config, factors)
        name = ",".join(
            str(v) if k in ("config", "arm") else f"{k.removeprefix('evolution.')}={json.dumps(v)}"
            for k, v in factors.items()
        )
        # On macOS and Windows, names that differ only in case are one folder.
        namesake = next(other for other in budgets if other.lower() == label.lower())
        arm = Path("runs", slug(label, namesake != label), slug(name.replace('"', ""), name != name.lower()))
        for seed in seeds:
            path = arm / f"seed{seed}"
            plan = Plan(path, label, factors, config.model_copy(update={"seed": seed}), layers)
            if plans.setdefault(path, plan).config.stored() != plan.config.stored():
                raise ErlError(
                    f"two different envs or configs are both called {label}, {name}. Rename one of their files."
                )
    for name in {*map(env_label, [*study.per_env, *study.scale])} - budgets.keys():
        if hint := did_you_mean(name, budgets):
            raise ErlError(f"{name}, under per_env or scale, is not one of the study's envs.{hint}")
    return sorted(plans.values(), key=lambda plan: seeds.index(plan.config.seed))
