"""Operators by name or from a user's file: how each is called, and which one a child gets."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Generator, Tensor

from erl.errors import ErlError, did_you_mean
from erl.evolution.crossover import distillation_crossover, neuron_crossover
from erl.evolution.evolver import Context, Member
from erl.evolution.guided import action_mutation, critic_guided_mutation, proximal_mutation
from erl.evolution.mutation import gaussian_mutation, linear_mutation, ssne_mutation
from erl.nets.architecture import Architecture, repeated
from erl.nets.own_parts import declared_type
from erl.plugins import IN_MEMORY, load_function
from erl.settings import Count, Fraction, Positive, Size, checked

OperatorSpec = str | Callable[..., Any] | Mapping[str, Any]
Kind = Literal["mutation", "crossover"]

BUILT_IN: dict[Kind, dict[str, Callable[..., Tensor]]] = {
    "mutation": {
        "ssne": ssne_mutation,
        "gaussian": gaussian_mutation,
        "linear": linear_mutation,
        "proximal": proximal_mutation,
        "action": action_mutation,
        "critic_guided": critic_guided_mutation,
    },
    "crossover": {"neuron": neuron_crossover, "distillation": distillation_crossover},
}
_RANGES: dict[str, Any] = {
    **dict.fromkeys(("sigma", "size", "strength", "lr", "least", "most"), Size),
    **dict.fromkeys(("fraction", "bias_rate"), Fraction),
    **dict.fromkeys(("candidates", "batch_size"), Positive),
    "epochs": Count,
}
"""Of the built-in operators' options."""
_SUPPLIED = ("arch", "states", "critic", "rng")
_CHUNK = 32  # children per call, which bounds memory in a large population

_GAIN_MEMORY = 0.9


def built_in_name(given: Any, kind: Kind) -> str | None:
    """None for a function, or a reference to one."""
    if not isinstance(given, str) or ":" in given or given.startswith(IN_MEMORY):
        return None
    known = BUILT_IN[kind]
    if given not in known:
        choices = f"Choose from {', '.join(known)}, or give file.py:function."
        raise ErlError(f"{given or 'an entry without a name'} is not a {kind}.{did_you_mean(given, known)} {choices}")
    return given


class Operator:
    """From a name, a function, or a mapping with either under `name` and the function's options beside it.

    The option `num_states` is ours: how many states the function is given.
    """

    def __init__(self, spec: OperatorSpec, kind: Kind) -> None:
        self.options: dict[str, Any] = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
        given, known = self.options.pop("name", ""), BUILT_IN[kind]
        if name := built_in_name(given, kind):
            self.function = known[name]
        else:
            self.function = load_function(given)
            plain = getattr(getattr(self.function, "func", self.function), "__name__", type(self.function).__name__)
            name = next((key for key, function in known.items() if function is self.function), plain)
        num_states = self.options.pop("num_states", 8000 if self.function is distillation_crossover else 256)
        self.num_states: int = checked(num_states, Positive, f"the option num_states of the {kind} {name}")
        self.label = name + "".join(f" {key}={value}" for key, value in self.options.items())

        signature = inspect.signature(self.function)
        self._wants = [key for key in _SUPPLIED if key in signature.parameters]
        if "rng" not in self._wants and any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
            self._wants.append("rng")
        self._arity = 1 if kind == "mutation" else 2
        following = list(signature.parameters.values())[self._arity :][:1]
        self._arch_by_position = any(  # the argument after the genomes is the architecture, under any name
            p.name not in _SUPPLIED and p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in following
        )
        try:
            signature.bind(
                *[None] * (self._arity + self._arch_by_position), **dict.fromkeys(self._wants), **self.options
            )
        except TypeError as error:
            shape = "parents" if kind == "mutation" else "mothers, fathers"
            raise ErlError(
                f"the {kind} {name} can't be called: {error}. It takes ({', '.join(signature.parameters)}); "
                f"erl supplies {shape}, and any of {', '.join(_SUPPLIED)}."
            ) from None
        ranges = _RANGES if self.function in known.values() else {}
        for key, value in self.options.items():
            wanted = ranges.get(key) or declared_type(signature.parameters.get(key), value)
            if wanted is not None and not hasattr(value, "shape"):  # a tensor may give each weight its own
                self.options[key] = checked(value, wanted, f"the option {key} of the {kind} {name}")

    def lacks(self, context: Context) -> str | None:
        """What the operator asks for that `context` doesn't have."""
        return next((key for key in ("states", "critic") if key in self._wants and getattr(context, key) is None), None)

    def __call__(
        self,
        genomes: Sequence[Tensor],
        parents: Sequence[Sequence[int]],
        arch: Architecture,
        context: Context,
        rng: Generator,
    ) -> Tensor:
        """genomes: the parents [n, D], or the mothers and the fathers; parents: each child's parents' ids."""
        children = []
        for start in range(0, len(parents), _CHUNK):
            chunk, ids = [part[start : start + _CHUNK].clone() for part in genomes], parents[start : start + _CHUNK]
            supplied: dict[str, Any] = {"arch": arch, "critic": context.critic, "rng": rng}
            if "states" in self._wants and (source := context.states) is not None:
                supplied["states"] = source(ids, self.num_states) if callable(source) else repeated(source, len(ids))
            named = {key: supplied[key] for key in self._wants}
            result = self.function(*chunk, *[arch] * self._arch_by_position, **named, **self.options)
            if not isinstance(result, Tensor) or result.shape != chunk[0].shape:
                got = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
                raise ErlError(
                    f"{self.label} returned {got}. It should return children like its parents, {list(chunk[0].shape)}."
                )
            children.append(result.detach().to(chunk[0]))
        born = torch.cat(children)
        return torch.where(born.isfinite().all(dim=1, keepdim=True), born, genomes[0])


class OperatorChoice:
    """Shares out the children by each operator's recent gains, for the part `adapt`. The rest is uniform."""

    def __init__(self, operators: Sequence[Operator], adapt: float) -> None:
        self.gains = {operator.label: 0.0 for operator in operators}
        self._adapt = adapt

    def credit(self, members: Sequence[Member], fitness: np.ndarray) -> None:
        """An operator's gain is how far its children beat their parents, over the generation's range."""
        halves = fitness[np.isfinite(fitness)] / 2  # halved, so that no difference overflows
        spread = float(np.ptp(halves)) if len(halves) else 0.0
        for member, value in zip(members, fitness.tolist(), strict=True):
            if math.isnan(member.to_beat):
                continue
            lead = value / 2 - member.to_beat / 2
            gain = (lead / spread if lead < spread else 1.0) if lead > 0 else 0.0
            for label in self.gains.keys() & member.operators:
                self.gains[label] = _GAIN_MEMORY * self.gains[label] + (1 - _GAIN_MEMORY) * gain

    def assign(
        self, operators: Sequence[Operator], rows: list[int], context: Context, rng: np.random.Generator
    ) -> list[tuple[Operator, list[int]]]:
        """Share the rows out among those of the operators that the context can serve."""
        if not rows or not operators:
            return []
        usable = [operator for operator in operators if not operator.lacks(context)]
        if not usable:
            need = operators[0].lacks(context)
            raise ErlError(
                f"{operators[0].label} needs {need}. Call ask(Context({need}=...)), or choose other operators."
            )
        gains = np.array([self.gains.get(operator.label, 0.0) for operator in usable]) + 1e-12
        probabilities = self._adapt * gains / gains.sum() + (1 - self._adapt) / len(usable)
        choices = rng.choice(len(usable), len(rows), p=probabilities)
        shares = [[row for row, choice in zip(rows, choices, strict=True) if choice == k] for k in range(len(usable))]
        return [(operator, own) for operator, own in zip(usable, shares, strict=True) if own]
