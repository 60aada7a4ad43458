"""Stages that only some chunks go through."""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from streamdata import rng
from streamdata.batch.arrays import beside, leading
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.rows import Rows, Target
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Count, Positive, Share, check_arguments
from streamdata.stages.base import ReadingStage, Stage, ToDevice, Trim


def _members(value: Any) -> tuple[Stage, ...]:
    if isinstance(value, list | tuple) and value and all(isinstance(one, Stage) for one in value):
        return tuple(value)
    raise ValueError("give a list of stages, such as [Gain('audio'), TimeMask('audio')]")


@dataclass(frozen=True)
class Group(Stage):
    """Never runs itself: its members take its place in the list, each behind a `Gate`."""

    stages: Annotated[Sequence[Any], PlainValidator(_members)]
    prob: Share = dataclasses.field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        check_arguments(self)
        for one in self.stages:
            adds_key = any(key != source for key, source in one.sources().items())
            if adds_key or isinstance(one, ReadingStage | ToDevice | Trim):
                raise ConfigError(
                    f"{type(self).__name__} can't hold this {type(one).__name__}, as every chunk "
                    "needs the same keys and shapes. Move it out, or remove its `into`."
                )

    @property
    def is_off(self) -> bool:
        return all(one.is_off for one in self.stages)

    @property
    def uses_whole_chunk(self) -> bool:
        return any(one.uses_whole_chunk for one in self.stages)

    def sources(self) -> Mapping[str, str]:
        return {key: key for one in self.stages for key in one.sources()}

    def apply(self, batch: Batch) -> None:
        """It only holds other stages."""

    def with_members(self, members: Sequence[Stage | None]) -> "Group | None":
        """With each member replaced, or removed by None. Nothing remains of an empty group."""
        kept = [at for at, one in enumerate(members) if one is not None]
        changes = self._for_members(kept)
        changes["stages"] = [members[at] for at in kept]
        return dataclasses.replace(self, **changes) if kept else None

    def _for_members(self, kept: list[int]) -> dict[str, Any]:
        return {}

    @abstractmethod
    def drawn(self) -> tuple[int, Sequence[float] | None]:
        """How many members a chunk gets, and their weights."""


@dataclass(frozen=True)
class OneOf(Group):
    """Each chunk goes through one of these stages, which must keep their fields' shapes.

    Args:
        stages: Those that are off are never drawn. A group may hold other groups.
        weights: How often each is drawn. By default they are alike.
        prob: The chance that a chunk goes through any.
    """

    weights: tuple[Positive, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is not None and len(self.weights) != len(self.stages):
            raise ConfigError(f"OneOf has {len(self.stages)} stages. Give as many weights.")

    def _for_members(self, kept: list[int]) -> dict[str, Any]:
        return {"weights": self.weights and [self.weights[at] for at in kept]}

    def drawn(self) -> tuple[int, Sequence[float] | None]:
        return 1, self.weights


@dataclass(frozen=True)
class SomeOf(Group):
    """Each chunk goes through `count` of these stages, in the order of the list.

    Args:
        stages: As in `OneOf`.
        count: How many different ones are drawn.
        prob: The chance that a chunk goes through any.
    """

    count: Count

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.count > len(self.stages):
            raise ConfigError(f"SomeOf has only {len(self.stages)} stages. Lower its count.")

    def _for_members(self, kept: list[int]) -> dict[str, Any]:
        return {"count": min(self.count, len(kept))}

    def drawn(self) -> tuple[int, Sequence[float] | None]:
        return self.count, None


@dataclass(frozen=True)
class AllOf(Group):
    """Each chunk goes through all of these stages, or through none.

    Args:
        stages: As in `OneOf`.
        prob: The chance that it goes through them.
    """

    def drawn(self) -> tuple[int, Sequence[float] | None]:
        return len(self.stages), None


def flattened(stages: Iterable[Stage]) -> Iterator[Stage]:
    """Each stage, and after a group its members."""
    for stage in stages:
        yield stage
        if isinstance(stage, Group):
            yield from flattened(stage.stages)


@dataclass(frozen=True)
class Gate:
    """Lets a chunk pass with chance `prob`, if `place` is among the `count` that it draws.

    Gates of one `name` draw alike. They do so before any stage runs, so `needs` can go by them.
    """

    name: str
    prob: float
    outer: "Gate | None" = None
    place: int = 0
    count: int = 1
    weights: tuple[float, ...] = (1.0,)

    def __call__(self, chunks: Chunks) -> np.ndarray:
        chunks.has_drawn = True
        passes = chunks.once(("gate", self.name), self._draw)[self.place]
        return passes & self.outer(chunks) if self.outer else passes

    def _draw(self, chunks: Chunks) -> np.ndarray:
        size = len(self.weights)
        chances = rng.uniform(chunks.keys, f"{self.name} gate", 1 + size)[: 1 + size]
        # The first of several exponential clocks to ring is drawn by weight.
        times = -np.log1p(-chances[1:]) / np.array(self.weights)[:, None]
        ranks = times.argsort(axis=0, kind="stable").argsort(axis=0)
        return (ranks < self.count) & (chances[0] < self.prob)


def apply_to_chosen(stage: Stage, batch: Batch) -> None:
    """Run it on all chunks, and keep the old rows of the others. Their steps are never done."""
    chosen, sources = stage.applies_to(batch.chunks), stage.sources()
    for key in sources.values() if stage.uses_whole_chunk else ():
        batch[key] = _evaluated(batch.field(key), batch)  # Or they would be read twice.
    before = dict(batch)
    stage.apply(batch)
    for key in dict.fromkeys([*before, *batch]):
        new, old = batch.get(key), before.get(sources.get(key, key))
        if new is old:
            continue
        if not _are_alike(new, old):
            raise ConfigError(
                f"it changes the shape or the type of {key!r}, so it can't be for only some chunks "
                "of a batch. Take it out of its group, or remove `prob`."
            )
        batch[key] = _either(chosen, new, old)


def _evaluated(field: BatchField, batch: Batch) -> BatchField:
    """After an earlier gate, only the chunks that passed it are copied."""
    if not isinstance(field.rows, _EitherRows):
        return field.evaluated(batch.allocate)
    before, after = field.reach()
    each = enumerate(zip(before.tolist(), (field.lengths + after).tolist(), strict=True))
    rows = MemoryRows.of_arrays(
        [field.rows.read(at, -lead, stop) for at, (lead, stop) in each], before
    )
    rows.shapes = field.rows.shapes
    return field._replace(rows=rows)


def _are_alike(new: Any, old: Any) -> bool:
    if isinstance(new, BatchField) and isinstance(old, BatchField):
        forms = [(f.shape, f.rows.shapes, f.dtype, f.time_axis) for f in (new, old)]
        return forms[0] == forms[1] and np.array_equal(new.lengths, old.lengths)
    if isinstance(new, list) or isinstance(old, list):
        return type(new) is type(old)
    return hasattr(new, "dtype") and hasattr(old, "dtype") and new.shape == old.shape


def _either(chosen: np.ndarray, new: Any, old: Any) -> Any:
    if isinstance(new, list):
        return [one if is_new else other for is_new, one, other in zip(chosen, new, old)]  # noqa: B905
    if not isinstance(new, BatchField):
        return np.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), new, old)
    if not isinstance(new.rows, TensorRows):
        return new._replace(rows=_EitherRows(chosen, new.rows, old.rows))
    assert isinstance(old.rows, TensorRows)
    tensor = new.rows.tensor
    others = old.rows.window(-new.rows.origin, tensor.shape[1]).tensor
    return new.holding(tensor.where(leading(beside(tensor, chosen), tensor), others))


class _EitherRows(Rows):
    def __init__(self, chosen: np.ndarray, new: Rows, old: Rows) -> None:
        super().__init__(new.shapes or new.shape, new.dtype)
        self._sources, self._chosen = (old, new), chosen.tolist()

    def read(self, at: int, start: int, stop: int) -> np.ndarray:
        return self._sources[self._chosen[at]].read(at, start, stop)

    def copy_into(self, targets: Sequence[Target]) -> None:
        for is_new, source in enumerate(self._sources):
            if own := [target for target in targets if self._chosen[target.at] == is_new]:
                source.copy_into(own)
