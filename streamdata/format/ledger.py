"""What a new sample must respect, so that it fits into one index with the earlier ones."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import SampleError
from streamdata.format.id_hashes import IdHashes

HELD_IDS = 100_000

# A "number" is an integer that a float holds exactly, so it can share a column with either kind.
_NUMBER, _FLOAT, _LARGE = "number", "float", "large integer"


class Ledger:
    """Keeps the ids of a pack unique, its columns few, and each of those to one type.

    After `shrink`, some of its ids are `hashed`, and only the others can be listed. The `other`
    ledger of a method has none of those.
    """

    def __init__(
        self,
        ids: Iterable[str] = (),
        types: Mapping[str, str] | None = None,
        columns: Iterable[str] = (),
        hashed: IdHashes | None = None,
    ) -> None:
        self.ids, self.types = set(ids), dict(types or {})
        self.columns = set(columns)  # also those that hold only nulls, and so have no type
        self.hashed = hashed or IdHashes()

    @classmethod
    def of(cls, *tables: pa.Table) -> "Ledger":
        """What these parts of an index hold."""
        ledger = cls()
        for table in tables:
            ledger.ids.update(table["sample_id"].to_pylist())
            for name, column in zip(table.column_names, table.columns, strict=True):
                if name.startswith("@"):
                    continue
                ledger.columns.add(name)
                if column.null_count < len(column):
                    ledger._note(name, _column_type(column))
        return ledger

    @classmethod
    def in_slices(cls, table: pa.Table) -> Iterator["Ledger"]:
        """A ledger for each stretch of a table that may be long."""
        starts = range(0, max(len(table), 1), HELD_IDS)
        return (cls.of(table.slice(start, HELD_IDS)) for start in starts)

    def copy(self) -> "Ledger":
        return Ledger(self.ids, self.types, self.columns, self.hashed)

    def shrink(self) -> None:
        """Move the ids out of memory, if they are many."""
        if len(self.ids) >= HELD_IDS:
            self.hashed, self.ids = self.hashed.plus(self.ids), set()

    def has(self, sample_id: str) -> bool:
        return sample_id in self.ids or (bool(self.hashed.runs) and sample_id in self.hashed)

    def _among(self, ids: set[str]) -> set[str]:
        return (self.ids & ids).union(self.hashed.among(ids))

    def update(self, other: "Ledger") -> None:
        self.ids |= other.ids
        self.columns |= other.columns
        for name, kind in other.types.items():
            self._note(name, kind)

    def _note(self, name: str, kind: str) -> None:
        if kind != _NUMBER or name not in self.types:
            self.types[name] = kind

    def covers(self, other: "Ledger") -> bool:
        """Whether this ledger refuses all that the other does."""
        return self._among(other.ids) == other.ids and all(
            _includes(self.types.get(name), kind) for name, kind in other.types.items()
        )

    def clashes(self, other: "Ledger") -> "Ledger":
        """The part of this ledger for which it would refuse rows of the other."""
        types = {
            name: kind
            for name, kind in self.types.items()
            if not _can_share(kind, other.types.get(name, kind))
        }
        return Ledger(self._among(other.ids), types)

    def __bool__(self) -> bool:
        return bool(self.ids or self.types)

    def admit(self, row: Mapping[str, Any], max_columns: float = math.inf) -> None:
        """Note the row, or raise a SampleError and note nothing."""
        sample_id = row["sample_id"]
        if self.has(sample_id):
            raise SampleError(f"Sample {sample_id!r} is already in the pack. Ids must be unique.")
        row = {name: value for name, value in row.items() if not name.startswith("@")}
        new = row.keys() - self.columns
        if new and len(self.columns) + len(new) > max_columns:
            raise SampleError(
                f"Sample {sample_id!r}: its meta would take the index past its limit of "
                f"{max_columns:,} columns. Use the same few meta names for every sample."
            )
        types = {name: _type(value) for name, value in row.items() if value is not None}
        changed = {name: kind for name, kind in types.items() if self.types.get(name) != kind}
        for name, kind in changed.items():
            if not _can_share(kind, earlier := self.types.get(name, kind)):
                raise SampleError(
                    f"Sample {sample_id!r}: meta {name!r} is a {kind}, but is a {earlier} in "
                    f"earlier samples. {advice_on_types(kind, earlier)}"
                )
        self.ids.add(sample_id)
        self.columns |= new
        for name, kind in changed.items():
            self._note(name, kind)


def advice_on_types(one: str, other: str) -> str:
    if {one, other} == {_FLOAT, _LARGE}:
        return (
            "A float would round an integer above 2**53. Keep the column to one type, with None "
            "rather than NaN for a missing value."
        )
    return "Keep a column to one type."


def _includes(wider: str | None, kind: str) -> bool:
    return wider == kind or (kind == _NUMBER and wider in (_FLOAT, _LARGE))


def _can_share(one: str, other: str) -> bool:
    return _includes(one, other) or _includes(other, one)


def _type(value: Any) -> str:
    if isinstance(value, str):
        return "string"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, float):
        return _FLOAT
    return _LARGE if abs(value) > 2**53 else _NUMBER


def _column_type(column: pa.ChunkedArray) -> str:
    if pa.types.is_integer(column.type):
        return _type(max(pc.min_max(column).as_py().values(), key=abs))
    return _type(column[pc.index(column.is_valid(), True).as_py()].as_py())
