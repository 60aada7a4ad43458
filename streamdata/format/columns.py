"""A column: one stored array of a field, and what the index says of each sample's part of it."""

import base64
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamdata.codecs import GROUP, Codec, CodedFile

MAX_ROW_BYTES = 2**31 - 1
_LATER = dict.fromkeys(("version", "size", "stamp"), "int64")
_LATER |= dict.fromkeys(("source", "spans"), "large_string")
_SIZES = re.compile(r"[1-9][0-9]{0,9}(x[1-9][0-9]{0,9})*")


class Column(NamedTuple):
    """One stored array of a field. Each sample holds some rows of it.

    Without a codec, a sample's stored bytes are its rows. With one, they are a file.
    """

    name: str  # the field's name, or "<field>.<part>"
    field: str
    dtype: np.dtype
    shape: tuple[Any, ...]  # of one row, with None for a size that differs by sample
    # The index column that counts a sample's rows. It hides `tuple.count`, which is of no use.
    count: str  # type: ignore[assignment]
    extra: int = 0  # rows beyond that count
    codec: Codec | None = None

    @property
    def varies(self) -> bool:
        """Whether the shape of a row differs by sample."""
        return None in self.shape

    @property
    def row_bytes(self) -> int:
        """Of a decoded row, in a column that does not vary."""
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def sizes_column(self) -> str:
        """The index column with each sample's shape of a row, as in "360x640x3", if that varies."""
        return f"{self.name}_sizes"

    @property
    def bytes_column(self) -> str:
        """The index column with the size of each sample's coded file."""
        return f"@bytes.{self.name}"

    @property
    def groups_column(self) -> str:
        """The index column that lists the groups of each sample's coded file."""
        return f"@groups.{self.name}"

    def coded_columns(self) -> dict[str, str]:
        """The private index columns that the codec needs, with the Arrow type of each."""
        types = {self.bytes_column: "int64", self.groups_column: "large_string"}
        return types if self.codec else {}

    def coded_cells(self, file: CodedFile) -> dict[str, Any]:
        cells = {self.bytes_column: len(file.data), self.groups_column: groups_text(file.groups)}
        later: dict[str, Any] = {"version": file.version} if file.version > 2 else {}
        if file.origin and file.spans is not None:
            url, size, stamp, _ = file.origin
            later |= {"source": url, "size": size, "stamp": stamp, "spans": groups_text(file.spans)}
        return cells | {self.private(what): cell for what, cell in later.items()}

    def private(self, what: str) -> str:
        """The name of one of the `later_columns`."""
        return f"@{what}.{self.name}"

    def later_columns(self) -> dict[str, str]:
        """The private columns of version 3, which an index has only if a sample needs them."""
        return {self.private(what): kind for what, kind in _LATER.items()} if self.codec else {}

    def flattened(self) -> "Column":
        """What a memmap shard's file holds, where samples' rows can't be stacked as they are."""
        if self.codec:
            return self._replace(dtype=np.dtype(np.uint8), shape=(), codec=None)
        return self._replace(shape=()) if self.varies else self

    def shape_in(self, row: Mapping[str, Any]) -> tuple[int, ...]:
        """The decoded shape, with the count of rows first, by a sample's row of the index."""
        row_shape = self.parse_sizes(row[self.sizes_column]) if self.varies else self.shape
        return (row[self.count] + self.extra, *row_shape)

    def stored_bytes(self, row: Mapping[str, Any]) -> int:
        """By a sample's row of the index."""
        if self.codec:
            return row[self.bytes_column]
        return self.dtype.itemsize * math.prod(self.shape_in(row))

    def parse_sizes(self, text: str) -> tuple[int, ...]:
        """A cell of `sizes_column` as a shape. Raises ValueError unless it fits this column."""
        shape = tuple(map(int, text.split("x"))) if _SIZES.fullmatch(text) else ()
        fits = all(wanted in (None, size) for wanted, size in zip(self.shape, shape, strict=False))
        too_large = math.prod(shape) * self.dtype.itemsize > MAX_ROW_BYTES
        if len(shape) != len(self.shape) or not fits or too_large:
            raise ValueError(f"{self.sizes_column} does not fit the shape {self.shape}")
        return shape

    def array(self, buffer: Any) -> np.ndarray:
        """A view of decoded bytes as rows, in a column that does not vary."""
        return np.frombuffer(buffer, self.dtype).reshape(-1, *self.shape)


def sizes_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def groups_text(groups: np.ndarray) -> str:
    """Base64, so that JSON and Parquet hold the same cell. A group is 16 characters, unpadded."""
    return base64.b64encode(groups.tobytes()).decode()


def parse_groups(text: Any, dtype: np.dtype = GROUP) -> np.ndarray:
    """The groups in one cell, or in several joined. Raises ValueError if it is not such text."""
    data = base64.b64decode(text, validate=True)
    if 3 * len(text) != 4 * len(data):
        raise ValueError("a list of groups is padded")
    return np.frombuffer(data, dtype)
