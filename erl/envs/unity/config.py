"""Unity's settings, which are given as `env_kwargs`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from erl.envs.unity.behavior import Kind
from erl.errors import ErlError, did_you_mean
from erl.settings import Count, Positive, Real, Settings, Size, requirement

Parameters = dict[str, Real | tuple[Real, Real]]


def _words(given: Any) -> Any:
    if isinstance(given, str):
        return given.split()
    return [str(word) for word in given] if isinstance(given, list | tuple) else given


class UnityConfig(Settings):
    behavior: str | None = None
    no_graphics: bool | Literal["auto"] = "auto"
    time_scale: Real = Field(default=20.0, ge=1, le=10_000)
    width: Positive | None = Field(default=None, le=16_384)
    height: Positive | None = Field(default=None, le=16_384)
    sensors: dict[str, Kind] = Field(default_factory=dict)
    image_order: Literal["auto", "chw", "hwc"] = "auto"
    restarts: bool | Literal["auto"] = "auto"
    port: Positive | None = Field(default=None, le=65535)
    worker_id: Count | None = Field(default=None, le=60_000)
    parameters: Parameters = Field(default_factory=dict)
    args: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    areas: Positive = Field(default=1, lt=2**31)
    timeout: Size | None = None
    max_message_mb: Size = Field(default=256.0, gt=0, le=2000)

    @classmethod
    def from_kwargs(cls, kwargs: dict[str, Any]) -> "UnityConfig":
        try:
            return cls(**kwargs)
        except ValidationError as failure:
            error = failure.errors()[0]
            key, known = str(error["loc"][0]), ", ".join(cls.model_fields)
            if error["type"] == "extra_forbidden":
                raise ErlError(
                    f"env_kwargs.{key} is not a Unity setting.{did_you_mean(key, cls.model_fields)} They are {known}."
                ) from None
            raise ErlError(f"env_kwargs.{key} is {error['input']!r}. It {requirement(error)}.") from None
