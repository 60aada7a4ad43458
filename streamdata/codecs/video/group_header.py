"""The header before each group's packets, which lets the group decode without the MP4's index.

It lies between the MP4's chunks, where players never look.
"""

import bisect
import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.errors import DamageError
from streamdata.media.looks import Look

# The codec's name, width, height, matrix, range, bytes of config, and the count of packets.
_FIXED = struct.Struct("<5sIIBBII")
# Version 3 puts this first: the number 3, the `Look`, and the count of borrowed packets.
_EXTENSION = struct.Struct("<BIBBH")
_PACKET = np.dtype([("bytes", "<u4"), ("time", "<i4")])

TICKS = 256  # in a row
BT601 = 6  # a colour matrix, as ITU-T H.273 and FFmpeg number them


class StreamFormat(NamedTuple):
    """All that a decoder must know before the first packet."""

    codec: str  # "h264", "hevc", "vp9", "av1", "mpeg4" or "mjpeg"
    width: int
    height: int
    matrix: int
    full_range: bool
    config: bytes  # the content of the MP4's avcC, hvcC or av1C box, or MPEG-4's own headers
    look: Look = Look()


def first_row(time: Any) -> Any:
    """The row from which a picture is shown, until a later one takes over."""
    return (time + TICKS // 2) // TICKS


class GroupHeader(NamedTuple):
    """Packets are in the order of decoding. Version 2 has one for each row, and a plain look."""

    stream: StreamFormat
    sizes: list[int]
    times: list[int]  # in `TICKS` from the group's first row
    version: int = 2
    borrowed: int = 0  # The last packets, if they are the next group's, which is then open.

    def to_bytes(self) -> bytes:
        codec, *numbers, config, look = self.stream
        fixed = _FIXED.pack(codec.encode(), *numbers, len(config), len(self.sizes))
        packets = np.empty(len(self.sizes), _PACKET)
        packets["bytes"], packets["time"] = self.sizes, self.times
        if self.version == 2:
            packets["time"] //= TICKS
            return fixed + config + packets.tobytes()
        return _EXTENSION.pack(3, *look, self.borrowed) + fixed + config + packets.tobytes()

    def shown_in(self, rows: Sequence[int], count: int) -> list[int]:
        """The packet that each of these rows shows, in a group that has `count`."""
        order, firsts = _as_shown(tuple(self.times), count, self.version)
        return [order[bisect.bisect(firsts, row) - 1] for row in rows]


@functools.lru_cache(256)  # An encoder repeats a few orders.
def _as_shown(times: tuple[int, ...], count: int, version: int) -> tuple[list[int], list[int]]:
    """The packets in the order of showing, and the first row of each."""
    order = sorted(range(len(times)), key=times.__getitem__)
    firsts = [first_row(times[number]) for number in order]
    served = firsts[bisect.bisect_left(firsts, 0) : bisect.bisect_left(firsts, count)]
    is_one_each = len(served) == count and served == list(range(count))
    if not (is_one_each if version == 2 else firsts and firsts[0] <= 0):
        raise DamageError(f"does not hold the {count} frames that the index gives it")
    return order, firsts


def version_of(group: memoryview) -> int:
    return 3 if group[:1] == b"\3" else 2


def parse(group: memoryview) -> tuple[GroupHeader, int]:
    """A group's header, and the byte at which its packets begin."""
    version, look, borrowed, at = version_of(group), Look(), 0, 0
    try:
        if version == 3:
            _, *numbers, borrowed = _EXTENSION.unpack_from(group)
            look, at = Look(*numbers), _EXTENSION.size
        codec, width, height, matrix, full_range, config_size, count = _FIXED.unpack_from(group, at)
        at += _FIXED.size
        packets = np.frombuffer(group, _PACKET, count, at + config_size)
    except (struct.error, ValueError):
        raise DamageError("is shorter than its header") from None
    sizes, start = packets["bytes"].tolist(), at + config_size + packets.nbytes
    if start + sum(sizes) != len(group) or 0 in sizes:
        raise DamageError("has other packets than its header lists")
    name, config = codec.rstrip(b"\0").decode("latin-1"), bytes(group[at : at + config_size])
    stream = StreamFormat(name, width, height, matrix, bool(full_range), config, look)
    times = packets["time"].tolist()
    times = [time * TICKS for time in times] if version == 2 else times
    return GroupHeader(stream, sizes, times, version, borrowed), start
