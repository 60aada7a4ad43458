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
# In a large corpus they may take more, while that is little for each chunk and beside the rest.
_MOST_CHUNK_BYTES, _MOST_SHARE = 4 << 10, 0.1
_SMALL_CHUNK_BYTES = 64 << 10  # of one column
_FEWEST_CHUNKS = 1024  # for a column of rows. A request for each of so many takes under a second.
_CHUNKS_A_REQUEST = 8
_SPANS_AT_ONCE = 1 << 13  # A request that waits takes memory.
_STAMP_BYTES = 64


def small_columns(
    reader: RowReader, chunks: float, remote: np.ndarray
) -> tuple[list[str], ByteSpans]:
    """The columns that are best fetched whole for an epoch of so many chunks, and their spans.

    `remote` says of each file whether it is.
    """
    if not (chunks and remote.any()):
        return [], ByteSpans.none()
    free, columns = shutil.disk_usage(tempfile.gettempdir()).free, list(reader.columns)
    room = 1 << (free // 4).bit_length() >> 1  # rounded, so that ranks agree

    def chosen() -> Iterator[dict[str, np.ndarray]]:
        names, spans = _chosen(reader, chunks, remote, room)
        yield {"names": np.array(list(map(columns.index, names)), int), **spans._asdict()}

    key = "small", columns, chunks, remote.tobytes(), room, MOST_BYTES
    found = reader.kept.joined(key, chosen)
    return [columns[at] for at in found.pop("names")], ByteSpans(**found)


def _chosen(
    reader: RowReader, chunks: float, remote: np.ndarray, room: int
) -> tuple[list[str], ByteSpans]:
    names, spans, samples = list[str](), ByteSpans.none(), np.arange(len(reader.ids))
    sizes = {}
    for name in reader.columns:
        table = reader.groups.get(name)
        is_plain = table is None or all(isinstance(codec, Zstd) for codec in table.codecs)
        if table and table.spans:  # The pack has only the headers of its groups.
            _, start, stop = reader.locate_whole(name, samples)
            sizes[name] = int((stop - start).sum())
        elif is_plain and chunks >= _FEWEST_CHUNKS:
            sizes[name] = int((reader.extents[name].rows * reader.row_bytes(name)).sum())
    most = MOST_BYTES
    if sum(sizes.values()) > most:
        most = max(most, int(min(_MOST_CHUNK_BYTES * chunks, _MOST_SHARE * reader.stored_bytes())))
    most = min(most, room)
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] > min(_SMALL_CHUNK_BYTES * chunks, most):
            break
        ranges = reader.locate_whole(name, samples)
        more = spans.including([(ranges.take(remote[ranges.file]), 0 * samples)])
        if more.merged().sizes.sum() > most:
            break
        names, spans = [*names, name], more
    spans = spans.merged()
    if len(spans.starts) > chunks / _CHUNKS_A_REQUEST:
        return [], ByteSpans.none()  # They lie among large rows, in samples of few chunks.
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
                    for first in range(0, len(spans.starts), _SPANS_AT_ONCE):
                        some = ByteSpans(*(part[first:][:_SPANS_AT_ONCE] for part in spans))
                        _fetch_into(memory[offsets[first] :], files, some, downloads)
                stamp[0] = new_stamp()
        super().__init__(spans, address_of(memory) + offsets[:-1], int(stamp[0]), shared)

    def __reduce__(self) -> tuple[Any, ...]:
        return Preloaded, (self._files, self.spans)


def _fetch_into(out: np.ndarray, files: DataFiles, spans: ByteSpans, downloads: Downloads) -> None:
    Fetched(files, spans, downloads, lambda _: out, use_cache=False).wait(spans.starts, spans.stops)
