"""`partners`: other samples that come beside each chunk."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self, TypeVar

import pydantic

from streamdata.config.sections import Section
from streamdata.stages.arguments import Count, Span

T = TypeVar("T")
_Names = Annotated[
    tuple[str, ...], pydantic.BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)
]


class Partner(Section):
    """Which samples may be a chunk's partner, and what is served of them."""

    same: _Names = ()
    other: str | None = None
    align: str | None = None
    min_overlap: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.0
    count: Annotated[Count, pydantic.Field(le=1024)] | None = None
    fields: Annotated[_Names, pydantic.Field(min_length=1)] | None = None
    window: Span | None = None

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.other in self.same:
            raise ValueError(f"same and other both name {self.other!r}. Keep one")
        if self.window == 0:
            raise ValueError("window must be positive")
        if self.align and self.window is not None:
            raise ValueError("under align, a partner is as long as the chunk. Remove window")
        if self.min_overlap and not self.align:
            raise ValueError("min_overlap goes with align. Name the column of start times there")
        return self


def for_partners_too(fields: Mapping[str, Sequence[str]], said: Mapping[str, T]) -> dict[str, T]:
    """What is `said` of a field also holds for each partner that has it among its `fields`."""
    inherited = {
        f"{name}_{key}": said[key] for name in fields for key in fields[name] if key in said
    }
    return inherited | dict(said)


def check_partners(config: Any) -> None:
    """Raises a `ValueError` for the keys that partners can't go with."""
    for name, partner in config.partners.items():
        for longer in (one for one in config.partners if one.startswith(f"{name}_")):
            raise ValueError(f"the keys of the partners {name!r} and {longer!r} clash. Rename one")
        if config.positions:
            raise ValueError(
                "partners are planned ahead, but under positions only the data says where a chunk "
                "lies. Set one of them to None"
            )
        if partner.count and config.concatenate:
            raise ValueError(
                f"concatenate joins one partner for each sample. Remove partners.{name}.count, and "
                "give further ones a name each"
            )
        if partner.align and config.frames:
            raise ValueError(
                f"partners.{name}.align needs evenly spaced frames. Use fps or frame_step in place "
                "of frames"
            )
