"""Tables that wait in a temporary file once they are many."""

import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterable

import pyarrow as pa

from streamdata.spool import Spool
from streamdata.storage.files import disk_errors

_HELD_BYTES = 4 << 20
_PLACE = "a temporary file (TMPDIR moves it)"


class TableSpool:
    """A dict of tables, which threads may share."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._end, self._lock = 0, threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def __setitem__(self, key: Hashable, table: pa.Table) -> None:
        data = _encoded(table, "zstd")
        with self._lock, disk_errors("write", _PLACE):
            self._file.seek(self._end)
            self._places[key] = self._end, self._file.write(data)
            self._file.flush()
            self._end += len(data)

    def __getitem__(self, key: Hashable) -> pa.Table:
        start, size = self._places[key]
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return pa.ipc.open_stream(data).read_all()


def mapped(tables: Iterable[pa.Table]) -> pa.Table:
    """Tables of one schema, end to end, as a view of a temporary file."""
    spool, starts = Spool(), []
    for table in tables:
        starts.append(spool.size)
        with disk_errors("write", _PLACE):
            spool.add(memoryview(_encoded(table, None)))
    data = pa.py_buffer(spool.array())
    return pa.concat_tables(pa.ipc.open_stream(data[start:]).read_all() for start in starts)


def _encoded(table: pa.Table, compression: str | None) -> pa.Buffer:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema, options=options) as file:
        file.write_table(table)
    return sink.getvalue()
