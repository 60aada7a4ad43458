"""What an MP4 or QuickTime file's boxes say, where not every release of PyAV passes it on."""

import re
from collections.abc import Callable, Iterator

Read = Callable[[int, int], bytes]  # From an offset and a size to those bytes of the file.

_MAX_MOVIE_BYTES = 1 << 28


def _boxes(read: Read) -> Iterator[tuple[bytes, int, int]]:
    """The kind, start and declared end of each outermost box."""
    start = 0
    while len(header := read(start, 16)) >= 8:
        size = int.from_bytes(header[:4])
        if size == 1:
            size = int.from_bytes(header[8:])
        if size < 8:  # 0 stands for the rest of the file.
            return
        yield header[4:8], start, start + size
        start += size


def media_end(read: Read) -> int:
    """Where the last box of packets should end, or 0 if none says."""
    return max((end for kind, _, end in _boxes(read) if kind == b"mdat"), default=0)


def has_several_descriptions(read: Read) -> bool:
    """Whether a track lists more than one set of decoder settings."""
    for kind, start, end in _boxes(read):
        if kind == b"moov":
            movie = read(start, min(end - start, _MAX_MOVIE_BYTES))
            counts = re.findall(rb"stsd\0\0\0\0(....)", movie, re.DOTALL)
            return any(int.from_bytes(count) > 1 for count in counts)
    return False
