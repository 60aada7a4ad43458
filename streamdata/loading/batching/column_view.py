"""A few cells of an index column, as Python values. Arrow's `take` costs more than the cells."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from streamdata.config.span_rows import JSON
from streamdata.format import index
from streamdata.storage.kept import LEAST_ROWS


class ColumnView:
    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = array = index.whole(column)
        self._numbers: np.ndarray | None = None
        self._text: tuple[memoryview, memoryview] | None = None
        if array.null_count or array.type == JSON:
            return
        if index.is_text(array):
            self._text = index.text_offsets(array).data, memoryview(array.buffers()[2])
        elif not pa.types.is_boolean(array.type) or len(array) < LEAST_ROWS:  # Flags need a copy.
            self._numbers = array.to_numpy(zero_copy_only=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnView, (pa.chunked_array([self._column]),)

    def values(self, samples: np.ndarray) -> list[Any]:
        if self._numbers is not None:
            return self._numbers[samples].tolist()
        if self._text is not None:
            ends, text = self._text
            return [str(text[ends[at] : ends[at + 1]], "utf-8") for at in samples.tolist()]
        if self._column.null_count == len(self._column):
            return [None] * len(samples)
        cells = self._column.take(samples).to_pylist()
        if self._column.type == JSON:
            return [None if cell is None else json.loads(cell) for cell in cells]
        return cells

    def array_or_values(self, samples: np.ndarray) -> Any:
        """Numbers become an array, unless the index has gaps in them: a key keeps one type."""
        if self._numbers is not None:
            return self._numbers[samples]
        are_flags = pa.types.is_boolean(self._column.type) and not self._column.null_count
        return np.array(self.values(samples)) if are_flags else self.values(samples)
