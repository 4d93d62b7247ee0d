"""Write api.md from the public names' signatures and docstrings."""

import inspect
from collections import defaultdict
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import erl

SECTIONS = {
    "Training": (erl, ["train", "Trainer", "load_run", "Run"]),
    "Policies": (erl, ["load_policy", "Policy", "evaluate"]),
    "Studies": (erl, ["ablate", "report", "Report"]),
    "Errors": (erl, ["ErlError", "EnvError"]),
    "Evolvers and operators": (erl.evolution, erl.evolution.__all__),
    "Checks for your own parts": (erl.testing, erl.testing.__all__),
    "Unity as a Gymnasium env": (erl.envs, erl.envs.__all__),
}
RETURNED = "Run", "Policy", "Report", "ErlError", "EnvError"
"""Classes that erl makes, and whose arguments are therefore not shown."""


def arguments(function: Any) -> str:
    """Without the types, which are longer than they are helpful."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([own.replace(annotation=own.empty) for own in parameters if own.name != "self"]))


def members(cls: type, shown: dict[Any, str]) -> str:
    """Its public fields, and its documented methods and properties. `shown` has the class that first showed each."""
    lines, repeated = [], defaultdict(list)
    if is_dataclass(cls):
        lines.append(f"Fields: {', '.join(f'`{own.name}`' for own in fields(cls) if not own.name.startswith('_'))}.")
    ours = [base for base in cls.__mro__ if base.__module__.startswith("erl.")]
    for name in dict.fromkeys(name for base in ours for name in vars(base) if not name.startswith("_")):
        member = getattr(cls, name)
        is_property = isinstance(member, property | cached_property)
        if not ((is_property or inspect.isroutine(member)) and member.__doc__):
            continue
        if shown.setdefault(member, cls.__name__) == cls.__name__:
            lines.append(f"`{name}{'' if is_property else arguments(member)}`: {' '.join(member.__doc__.split())}")
        else:
            repeated[shown[member]].append(f"`{name}`")
    lines += [f"As in [{other}](#{other.lower()}): {', '.join(names)}." for other, names in repeated.items()]
    return "\n" * bool(lines) + "".join(f"- {line}\n" for line in lines)


def page() -> str:
    text, shown = "# API reference\n", {}
    for title, (module, names) in SECTIONS.items():
        text += f"\n## {title}\n"
        for name in names:
            thing = getattr(module, name)
            call = "" if name in RETURNED else f"```py\n{module.__name__}.{name}{arguments(thing)}\n```\n\n"
            text += f"\n### {name}\n\n{call}{inspect.getdoc(thing)}\n"
            text += members(thing, shown) if inspect.isclass(thing) else ""
    return text


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
