"""What an MP4 or QuickTime file's boxes say, where not every release of PyAV passes it on."""

import re
import struct
from collections.abc import Callable, Iterator

Read = Callable[[int, int], bytes]  # From an offset and a size to those bytes of the file.

MAX_MOVIE_BYTES = 1 << 28


def boxes(read: Read, size: int = 0) -> Iterator[tuple[bytes, int, int]]:
    """The kind, start and declared end of each outermost box. `size` is the file's, if known."""
    start = 0
    while len(header := read(start, 16)) >= 8:
        length = int.from_bytes(header[:4]) or size - start  # 0 stands for the rest of the file.
        if header[:4] == b"\0\0\0\1":
            length = int.from_bytes(header[8:])
        if length < 8:
            return
        yield header[4:8], start, start + length
        start += length


def children(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The kind and content of each box in another's content."""
    for kind, start, end in boxes(lambda at, size: content[at : at + size]):
        yield kind, content[start + 8 : end]


def child(content: bytes, *path: bytes) -> bytes | None:
    """The content of the first box at this path of kinds."""
    found: bytes | None = content
    for kind in path:
        found = next((inner for own, inner in children(found or b"") if own == kind), None)
    return found


def track_of(movie: bytes, track_id: int) -> bytes:
    """The content of its trak box, from the moov box; or a LookupError."""
    for track in (inner for kind, inner in children(movie[8:]) if kind == b"trak"):
        header = child(track, b"tkhd") or b""
        if int.from_bytes(header[20:24] if header[0] else header[12:16]) == track_id:
            return track
    raise LookupError(track_id)


def description_of(track: bytes) -> bytes:
    """Its stsd box."""
    entries = child(track, b"mdia", b"minf", b"stbl", b"stsd") or b""
    return struct.pack(">I4s", 8 + len(entries), b"stsd") + entries


def matrix_of(track: bytes) -> tuple[int, ...]:
    header = child(track, b"tkhd") or b""
    return struct.unpack_from(">9i", header, 52 if header[0] else 40)


def media_end(read: Read) -> int:
    """Where the last box of packets should end, or 0 if none says."""
    return max((end for kind, _, end in boxes(read) if kind == b"mdat"), default=0)


def has_several_descriptions(read: Read) -> bool:
    """Whether a track lists more than one set of decoder settings."""
    for kind, start, end in boxes(read):
        if kind == b"moov":
            movie = read(start, min(end - start, MAX_MOVIE_BYTES))
            counts = re.findall(rb"stsd\0\0\0\0(....)", movie, re.DOTALL)
            return any(int.from_bytes(count) > 1 for count in counts)
    return False
