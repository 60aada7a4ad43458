"""How large a Parquet column will be once decoded, found before any memory is spent on it.

The footer's sizes are only claims. Arrow goes by each page's own header, so those are read here.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_CELL_BYTES = 8
_DICTIONARY_PAGE = 2
# For each kind of page, the Thrift fields of its own header and, in that, of its encoding.
_PAGE_FIELDS = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}
_BY_DICTIONARY = {2, 8}
# Also plain, run-length and delta integers. Delta strings can grow with the square of their size.
_ENCODINGS = _BY_DICTIONARY | {0, 3, 5}


def check_size(data: pa.Buffer, limit: int) -> None:
    """Raise ValueError unless the whole file decodes to at most `limit` bytes."""
    metadata = pq.read_metadata(pa.BufferReader(data))
    view, size, stored = memoryview(data).cast("B"), 0, 0
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    if sum(group.num_rows for group in groups) != metadata.num_rows:
        raise ValueError("its row groups do not add up")

    def spend(count: int) -> None:
        nonlocal size
        size += count
        if size > limit:
            raise ValueError(f"it would decode to over {limit:,} bytes, the limit for its size")

    spend(_CELL_BYTES * metadata.num_rows * metadata.num_columns)
    coded = pq.ParquetFile(pa.BufferReader(data), read_dictionary=range(metadata.num_columns))
    for number, group in enumerate(groups):
        if group.num_columns != metadata.num_columns:
            raise ValueError("a row group has other columns than the file")
        for leaf in range(group.num_columns):
            chunk = group.column(leaf)
            stored += chunk.total_compressed_size
            if not 0 <= chunk.total_compressed_size <= stored <= len(view):
                raise ValueError("its columns overlap")
            page_bytes, coded_rows = _walk_pages(view, chunk, group.num_rows)
            spend(page_bytes)
            if coded_rows and metadata.schema.column(leaf).physical_type == "BYTE_ARRAY":
                batches = coded.reader.iter_batches(coded_rows, [number], [leaf], False)
                spend(_text_bytes(next(batches).column(0)))


def _text_bytes(texts: pa.DictionaryArray) -> int:
    return pc.sum(pc.binary_length(texts.dictionary).take(texts.indices)).as_py() or 0


def _walk_pages(view: memoryview, chunk: pq.ColumnChunkMetaData, rows: int) -> tuple[int, int]:
    """The bytes in a chunk's pages, and its rows up to the last that refers to a dictionary."""
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    pages = _Thrift(view[start : start + chunk.total_compressed_size])
    size = seen = coded = 0
    while seen < rows:
        try:
            header = pages.struct()
            kind, plain, packed = (int(header[field]) for field in (1, 2, 3))
            own, encoding_field = _PAGE_FIELDS[kind]
            values, encoding = int(header[own][1]), int(header[own][encoding_field])
        except (LookupError, TypeError, RecursionError):
            raise ValueError("a page has a bad header") from None
        if not all(0 <= n < 2**31 for n in (plain, packed, values)) or encoding not in _ENCODINGS:
            raise ValueError("a page has an impossible size or an unknown encoding")
        pages.at += packed
        size += max(plain, packed)
        if kind == _DICTIONARY_PAGE:
            size += _CELL_BYTES * values
        else:
            seen += values
            coded = seen if encoding in _BY_DICTIONARY else coded
    if not seen == rows == chunk.num_values:
        raise ValueError("a column has more or fewer values than rows")
    return size, coded


class _Thrift:
    """Reads as much of Thrift's compact protocol as page headers use."""

    def __init__(self, data: memoryview) -> None:
        self._data, self.at = data, 0

    def struct(self) -> dict[int, Any]:
        fields: dict[int, Any] = {}
        field = 0
        while byte := self._byte():
            step, kind = divmod(byte, 16)
            field += step
            if not step or field > 16:  # So no field comes twice, to be read in two ways.
                raise KeyError(field)
            if kind == 12:
                fields[field] = self.struct()
            elif kind in (5, 6):
                zigzag = self._varint()
                number = (zigzag >> 1) ^ -(zigzag & 1)
                fields[field] = number if kind == 5 else None  # Only 32-bit fields matter.
            elif kind == 8:
                length = self._varint()
                self.at += length
            elif kind not in (1, 2):  # A boolean has no body.
                raise KeyError(kind)
        return fields

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise IndexError(self.at)

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]
