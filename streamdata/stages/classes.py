"""Class numbers from a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from streamdata.batch.batch import Batch
from streamdata.errors import ConfigError, SampleError, suggest
from streamdata.stages.arguments import check_arguments
from streamdata.stages.base import Stage
from streamdata.stages.selection import Selection
from streamdata.storage.kept import Kept

_Classes = Annotated[
    tuple[Any, ...],
    Field(min_length=1),
    BeforeValidator(lambda v: () if isinstance(v, set | frozenset) else v),  # It has no order.
]


class _Numbering(NamedTuple):
    ids: dict[Any, int]
    firsts: np.ndarray  # the first id at each `speed_index`


@dataclass(frozen=True)
class ClassIds(Stage):
    """Each chunk's class as its place in a list: `[B]` of int64. `stream.classes` has the list.

    Args:
        column: A column of the index. A value that is not among the classes is refused.
        classes: The values, in the order of their ids. Add None for samples that have no value.
            By default they are the column's sorted values, in the samples that `where` and `split`
            leave out too. So all folds of a pack agree.
        into: The new key. By default it is the column's name.
        per_speed: Each factor of `speed` has classes of its own. Those of factor 1 come first, so
            they keep their ids when `speed` is off.
    """

    is_light = True

    column: str
    classes: _Classes | None = None
    into: str | None = None
    per_speed: bool = False

    def __post_init__(self) -> None:
        check_arguments(self)
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ConfigError("ClassIds, argument classes: a class stands twice. Keep one.")

    def sources(self) -> Mapping[str, str]:
        return {self.into or self.column: self.column}

    def found_in(self, tables: Sequence[pa.Table], kept: Kept) -> tuple[Any, ...]:
        """Its classes. The first table that has the column counts. `kept` is of the last."""
        if self.classes:
            return self.classes
        for table in (table for table in tables if self.column in table.column_names):
            kept = kept if table is tables[-1] else Kept()
            found = kept.distinct(self.column, table[self.column])
            return tuple(sorted(found.drop_null().to_pylist()))
        raise ConfigError(
            f"ClassIds finds no column {self.column!r} in the index. Name one, or give classes. "
            + suggest(self.column, tables[-1].column_names)
        )

    def labels(self, selection: Selection) -> list[Any]:
        """What each id stands for: a class, or with `per_speed` a class and a factor."""
        classes = selection.classes[self.into or self.column]
        if not self.per_speed:
            return list(classes)
        return [(one, factor) for factor in _factors(selection, True) for one in classes]

    def prepare(self, selection: Selection) -> _Numbering:
        ids = {one: at for at, one in enumerate(selection.classes[self.into or self.column])}
        is_own = self.column in selection.own_columns.column_names
        table = selection.own_columns if is_own else selection.index
        if self.column in table.column_names:
            values = table[self.column]
            for value in (one for one in selection.distinct(self.column) if one not in ids):
                holds = pc.is_null(values) if value is None else pc.equal(values, value)
                sample_id = table["sample_id"].filter(holds)[0].as_py()
                raise ConfigError(self._unknown(value, sample_id, ids))
        blocks = list(map(_factors(selection, True).index, _factors(selection, False)))
        return _Numbering(ids, np.array(blocks) * len(ids) * self.per_speed)

    def apply(self, batch: Batch) -> None:
        key, values = self.into or self.column, batch.column(self.column)
        ids, firsts = self.prepared
        for at, value in enumerate(values):
            if value not in ids and not batch.damaged[at]:
                raise SampleError(self._unknown(value, batch.chunks.sample_id(at), ids))
        numbers = np.array([ids.get(value, 0) for value in values], np.int64)
        batch.put(key, numbers + firsts[batch.chunks.speed_index], replace=key == self.column)

    def _unknown(self, value: Any, sample_id: str, ids: Mapping[Any, int]) -> str:
        return (
            f"{self.column!r} of sample {sample_id!r} is {value!r}, which is not among the "
            "classes. Add it, or leave such samples out with `where`. "
            + suggest(str(value), map(str, list(ids)[:50]))
        )


def _factors(selection: Selection, one_first: bool) -> list[float]:
    factors = selection.timeline.speeds.factors.tolist()
    return sorted(factors, key=lambda factor: factor != 1) if one_first else factors
