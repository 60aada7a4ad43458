"""The nested parts of a Config."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from streamdata.errors import suggest
from streamdata.stages.arguments import (
    AnyCase,
    Count,
    Degrees,
    Effects,
    Positive,
    Scales,
    Share,
    Span,
)


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, populate_by_name=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key).lower(), known)}")
        return given


class Targets(Section):
    """Bins of past and future activity, in seconds; or a function of the whole track."""

    source: str = Field(alias="from")
    history: tuple[Positive, ...] = (0.8, 0.6, 0.4, 0.2)
    future: tuple[Positive, ...] = (0.2, 0.4)
    function: Callable[..., Any] | None = None


class Augment(Section):
    """One field's augmentation. Its kind decides which of the keys apply."""

    audio_mix_prob: Share = 0.5
    audio_snr_db: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] = (-5.0, 5.0)
    substitute_audio_prob: Share = 0.0
    silences: tuple[str, ...] = ("labels",)
    effects: Effects = ("none", "mirror", "crop", "rotate")
    crop_scale: Scales = (0.7, 1.0)
    rotate_degrees: Degrees = 15.0


PICTURE_KEYS = frozenset({"effects", "crop_scale", "rotate_degrees"})


class Split(Section):
    """One side of a split that keeps each group whole."""

    side: Annotated[Literal["train", "val"], AnyCase]
    fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    by: str = "group"
    seed: int = 0


class Lists(Section):
    """How a Ragged field is laid out: each frame's own list, or all that ends with that frame."""

    width: Count | None = None
    trailing: bool = False

    @pydantic.model_validator(mode="after")
    def _trailing_has_width(self) -> "Lists":
        if self.trailing and self.width is None:
            raise ValueError("trailing needs a width")
        return self


class Spread(Section):
    """Frames spread over each chunk: `count` of them, or as many as `fps` gives."""

    count: Count | None = None
    fps: Positive | None = None
    least: Count = 1
    most: Count | None = None
    multiple: Count = 1
    place: Annotated[Literal["ends", "middle", "random"], AnyCase] = "ends"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _a_number_is_the_count(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"count": given}

    @pydantic.model_validator(mode="after")
    def _can_be_counted(self) -> "Spread":
        if (self.count is None) == (self.fps is None):
            raise ValueError("give either count or fps")
        if self.count and (self.least, self.most, self.multiple) != (1, None, 1):
            raise ValueError("least, most and multiple go with fps, not with count. Remove them")
        if self.most and self.most < self.least + -self.least % self.multiple:
            raise ValueError(
                f"no multiple of {self.multiple} lies from least {self.least} to most {self.most}"
            )
        return self


class RateLimit(Section):
    """A step for each sample: the least that gets down to `max_fps`, or the greatest that keeps
    `min_fps`."""

    max_fps: Positive | None = None
    min_fps: Positive | None = None

    @pydantic.model_validator(mode="after")
    def _has_one_limit(self) -> "RateLimit":
        if (self.max_fps is None) == (self.min_fps is None):
            raise ValueError("give either max_fps or min_fps")
        return self


class Speed(Section):
    """How fast samples are played: at one of `factors` in each epoch, or at `each` of them."""

    factors: Annotated[tuple[Annotated[float, Field(ge=0.1, le=10)], ...], Field(min_length=1)]
    each: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _numbers_are_the_factors(cls, given: Any) -> Any:
        if isinstance(given, dict | cls):
            return given
        return {"factors": [given] if isinstance(given, int | float) else given}

    @pydantic.model_validator(mode="after")
    def _differ(self) -> "Speed":
        if len(set(self.factors)) < len(self.factors):
            raise ValueError("a factor stands twice. Keep one")
        return self


class Concatenate(Section):
    """Rows of at most the length `to`, which join several samples with a `gap` between them."""

    to: Span
    gap: Span = 0

    @pydantic.model_validator(mode="before")
    @classmethod
    def _a_length_is_to(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"to": given}

    @pydantic.model_validator(mode="after")
    def _has_room(self) -> "Concatenate":
        if not self.to:
            raise ValueError("to must be positive")
        return self


class Positions(Section):
    """Single frames as items: all where the field `keep` is positive, and a share of the rest."""

    keep: str
    count: str  # the index column that says how many frames are kept
    rest: Share = 0.0
