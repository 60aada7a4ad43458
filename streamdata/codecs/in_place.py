"""Groups whose packets stay in the file that they came from.

The pack keeps a record of each group: its header, and the pieces of the file that hold its
packets. Joined, those are the bytes of the same group in a copy.
"""

import itertools
import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streamdata.codecs.base import SPAN, CodedFile, PacketGroup, SourceFile, group_checksum
from streamdata.errors import DamageError, SampleError

if TYPE_CHECKING:
    from streamdata.media.packets import Packets

_FIXED = struct.Struct("<II")  # the checksum of the joined group, or 0; the count of pieces
_MOST_RECORD_BYTES = 1 << 28


def write(
    origin: SourceFile,
    header: bytes,
    groups: Sequence[PacketGroup],
    packets: "Packets",
    row_shape: tuple[int, ...],
) -> CodedFile:
    counts, starts, sizes = packets.pieces_of([group.packets for group in groups])
    edges, stops, has_any = np.append(0, counts.cumsum()), starts + sizes, counts > 0
    firsts, spans, gaps = (
        edges[:-1][has_any],
        np.zeros(len(groups), SPAN),
        starts - np.roll(stops, 1),
    )
    if len(firsts):
        low, high = np.minimum.reduceat(starts, firsts), np.maximum.reduceat(stops, firsts)
        if (high - low).max() >= 2**32:
            raise SampleError(f"{origin.url} has a group of 4 GiB or more. Encode it again.")
        spans["start"][has_any], spans["bytes"][has_any] = origin.offset + low, high - low
        gaps[firsts] = starts[firsts] - low
    # Byte planes, since most high bytes are zeros.
    planes = np.stack([gaps, sizes], axis=1).astype("<i8").view(np.uint8).T
    records = []
    for (rows, group_header, own), (first, stop) in zip(
        groups, itertools.pairwise(edges.tolist()), strict=True
    ):
        described, checksum = group_header.to_bytes(), 0
        if origin.stamp < 0:
            checksum = group_checksum(described + packets.read(own.start, own.stop)) or 1
        content = _FIXED.pack(checksum, stop - first) + planes[:, first:stop].tobytes() + described
        records.append((rows, _deflated(content)))
    return replace(CodedFile.of(header, records, row_shape), version=3, origin=origin, spans=spans)


def _deflated(content: bytes) -> bytes:
    """zlib's usual tables take longer to set up than a record takes to compress."""
    compressor = zlib.compressobj(level=3, wbits=10, memLevel=3)
    return compressor.compress(content) + compressor.flush()


def joined(record: memoryview, span: memoryview) -> memoryview | None:
    """A group, from its record and its span of the file. None if that fails its checksum."""
    try:
        content = zlib.decompressobj().decompress(record, _MOST_RECORD_BYTES)
        checksum, count = _FIXED.unpack_from(content)
        planes = np.frombuffer(content, np.uint8, 16 * count, _FIXED.size).reshape(16, -1)
    except (zlib.error, struct.error, ValueError):
        raise DamageError("has a malformed record") from None
    gaps_and_sizes = planes.T.copy().view("<i8").tolist()
    pieces, stop, total = [], 0, 0
    for gap, size in gaps_and_sizes:
        stop, total = stop + gap + size, total + size
        if size < 0 or total > 8 * len(span):
            raise DamageError("has a malformed record")
        pieces.append(span[stop - size : stop])
    group = b"".join([content[_FIXED.size + 16 * count :], *pieces])
    return None if checksum and checksum != (group_checksum(group) or 1) else memoryview(group)
