"""Small remote columns, fetched whole and once for a machine.

Under a shuffle each chunk costs a request. That is nothing for video or speech, and ruinous for
rows of a hundred bytes.
"""

import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from streamdata.batch.memory import address_of
from streamdata.codecs import Zstd
from streamdata.reading.downloads import Downloads
from streamdata.reading.files import DataFiles
from streamdata.reading.finding import Fetched, Held, new_stamp, offsets_for
from streamdata.reading.range_merging import ByteSpans
from streamdata.reading.reader import RowReader
from streamdata.storage.machine_memory import MachineMemory

MOST_BYTES = 2 << 30
_SMALL_CHUNK_BYTES = 64 << 10  # of one column
_FEWEST_CHUNKS = 1024  # A request for each of so many takes under a second.
_MOST_REQUESTS, _CHUNKS_A_REQUEST = 1 << 15, 8
_STAMP_BYTES = 64


def small_columns(
    reader: RowReader, chunks: float, remote: np.ndarray
) -> tuple[list[str], ByteSpans]:
    """The columns that are best fetched whole for an epoch of so many chunks, and their spans.

    `remote` says of each file whether it is.
    """
    if chunks < _FEWEST_CHUNKS or not remote.any():
        return [], ByteSpans.none()
    room = shutil.disk_usage(tempfile.gettempdir()).free // 4
    most, columns = min(MOST_BYTES, 1 << room.bit_length() >> 1), list(reader.columns)

    def chosen() -> Iterator[dict[str, np.ndarray]]:
        names, spans = _chosen(reader, chunks, remote, most)
        yield {"names": np.array(list(map(columns.index, names)), int), **spans._asdict()}

    found = reader.kept.joined(("small", columns, chunks, remote.tobytes(), most), chosen)
    return [columns[at] for at in found.pop("names")], ByteSpans(**found)


def _chosen(
    reader: RowReader, chunks: float, remote: np.ndarray, most: int
) -> tuple[list[str], ByteSpans]:
    names, spans, samples = list[str](), ByteSpans.none(), np.arange(len(reader.ids))
    sizes = {}
    for name in reader.columns:
        table = reader.groups.get(name)
        if table is None or all(isinstance(codec, Zstd) for codec in table.codecs):
            sizes[name] = int((reader.extents[name].rows * reader.row_bytes(name)).sum())
        elif table.spans:  # The pack has only the headers of its groups.
            _, start, stop = reader.locate_whole(name, samples)
            sizes[name] = int((stop - start).sum())
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] > min(_SMALL_CHUNK_BYTES * chunks, most):
            break
        ranges = reader.locate_whole(name, samples)
        more = spans.including([(ranges.take(remote[ranges.file]), 0 * samples)])
        if more.merged().sizes.sum() > most:
            break
        names, spans = [*names, name], more
    spans = spans.merged()
    if len(spans.starts) > min(_MOST_REQUESTS, chunks / _CHUNKS_A_REQUEST):
        return [], ByteSpans.none()  # They lie among large rows, which are fetched anyway.
    return names, spans


class Preloaded(Held):
    """These spans, in memory that the machine shares. The first process to ask fetches them."""

    def __init__(self, files: DataFiles, spans: ByteSpans) -> None:
        self._files, offsets = files, offsets_for(spans.sizes)
        name = xxhash.xxh3_128(repr([(data.path, data.file) for data in files]).encode())
        name.update(np.array(spans[:2]).data)
        shared = MachineMemory(name.hexdigest(), _STAMP_BYTES + int(offsets[-1]))
        stamp, memory = shared.bytes[:4].view(np.uint32), shared.bytes[_STAMP_BYTES:]
        with shared.locked():
            if not stamp[0]:
                with Downloads() as downloads:
                    fetched = Fetched(files, spans, downloads, lambda _: memory, use_cache=False)
                    fetched.wait(spans.starts, spans.stops)
                stamp[0] = new_stamp()
        super().__init__(spans, address_of(memory) + offsets[:-1], int(stamp[0]), shared)

    def __reduce__(self) -> tuple[Any, ...]:
        return Preloaded, (self._files, self.spans)
