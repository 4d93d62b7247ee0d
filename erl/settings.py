"""What every section of the config is built from."""

import math
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_serializer,
    model_validator,
)

from erl.errors import ErlError
from erl.plugins import reference_to
from erl.system.plain import kwargs_to_plain

_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def parse_number(value: Any) -> Any:
    """Read `1e6`, `1_000_000` and `1M` as numbers. Anything else is left for the field to judge."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str) or not (match := re.fullmatch(r"\s*([-+\d._e]+)\s*([kmb]?)\s*", value.lower())):
        return value
    try:
        number = Decimal(match[1])
    except InvalidOperation:
        return value
    if abs(number.adjusted()) > 30:
        return float(number)
    number *= _SUFFIXES[match[2]]
    return int(number) if number == number.to_integral_value() else float(number)


def _function(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and value):
        return value
    raise ValueError("should be a name or file.py:function")


def _widths(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, int) else value


_number = BeforeValidator(parse_number)
Count = Annotated[int, Field(ge=0, lt=2**63), _number]
Positive = Annotated[int, Field(ge=1, lt=2**63), _number]
Real = Annotated[float, Field(allow_inf_nan=False), _number]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False), _number]
Fraction = Annotated[float, Field(ge=0, le=1), _number]
Widths = Annotated[tuple[Positive, ...], BeforeValidator(_widths), Field(max_length=32)]
Function = Annotated[
    str | Callable[..., Any], PlainValidator(_function), PlainSerializer(reference_to, when_used="json")
]
FreeForm = Annotated[dict[str, Any], PlainSerializer(kwargs_to_plain, when_used="json")]
"""Keyword arguments for the user's own code, which keep their types when they are stored."""
Duration = Annotated[float, Field(ge=-math.inf), _number]
"""Any number but NaN: infinity is never, and a time that has passed is at once."""


def checked(value: Any, kind: Any, name: str) -> Any:
    """An argument as a value of the type `kind`, or an error that names it."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as failure:
        raise ErlError(f"{name} is {value!r:.60}. It {requirement(failure.errors()[0])}.") from None


def requirement(error: Any) -> str:
    """One of pydantic's errors as words that start with "should"."""
    if error["type"] == "greater_than_equal" and error["ctx"]["ge"] == -math.inf:
        return "should be a number"
    return re.sub(r"^(Value error, |\w+ (?=should))|, unable to.*|, got a.*", "", error["msg"])


def check_callback(callback: Any) -> None:
    if callback is not None and not callable(callback):
        raise ErlError(f"callback is {callback!r:.60}. It should be a function of one argument.")


class Settings(BaseModel):
    """A section of the config: immutable, and strict about its keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Ramp(Settings):
    """A value that moves in a line from `start` to `end` over `steps` steps. A plain number is a constant."""

    start: Size
    end: Size
    steps: Positive = 1
    after: Count = 0
    """For how many steps it stays at `start` first."""

    @model_validator(mode="before")
    @classmethod
    def _from_constant(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Ramp) else {"start": value, "end": value}

    @model_serializer
    def _to_plain(self) -> Any:
        if self.start == self.end:
            return self.start
        line = {"start": self.start, "end": self.end, "steps": self.steps}
        return line | {"after": self.after} if self.after else line

    @classmethod
    def constant(cls, value: float) -> "Ramp":
        return cls(start=value, end=value)

    def at(self, steps: int) -> float:
        progress = min(1.0, max(0, steps - self.after) / self.steps)
        return self.start + (self.end - self.start) * progress


class SignedRamp(Ramp):
    """A ramp that may go below zero."""

    start: Real
    end: Real
