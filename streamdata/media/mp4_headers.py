"""All packets of an MP4, MOV or M4A file, from its headers alone.

FFmpeg reads a file that has the real boxes, and zeros where the packets are. So edit lists and
fragments mean what they mean to a player.
"""

import bisect
import math
import struct
from typing import Any, BinaryIO, NamedTuple, cast

import av
import numpy as np

from streamdata.errors import SampleError
from streamdata.media import mp4_boxes, pyav
from streamdata.media.files import Header, MediaFile, StreamKind, best_streams, header_of, opened
from streamdata.media.mp4_boxes import Read
from streamdata.media.mp4_tables import END_PACKETS, edited, listed
from streamdata.media.packets import PACKET, Packets, entry

FIRST_BYTES = 64 << 10  # Most short files need no other request for their boxes.
_LEAST_BYTES, _TAIL_BYTES = 4 << 10, 128 << 10
_FIRST_KINDS = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_NEEDED_KINDS = (b"ftyp", b"moov", b"moof", b"sidx")
# Parsers and probing would take the zeros for the packets' content.
_OPTIONS = {"fflags": "+noparse+nofillin", "probesize": "32", "fpsprobesize": "0"}
_OPTIONS["codec_whitelist"] = "none"


_Listing = tuple[np.ndarray, tuple[int, int]]  # a table of packets, and its trims


class Mp4Track(NamedTuple):
    stream: Any  # PyAV's
    packets: Packets
    description: bytes  # the stsd box
    matrix: tuple[int, ...]


class Mp4Headers:
    """`header` and `tracks` of a file of `size` bytes that begins with `head`.

    Raises a SampleError where the headers don't tell all: then the file must be read.
    """

    def __init__(self, name: str, size: int, head: bytes, fetch: Read) -> None:
        self.name, self._size, self._fetch = name, size, fetch
        self._held = [(0, head)]
        boxes = self._boxes()
        movie = next((data for _, data in boxes if data[4:8] == b"moov"), b"")
        hollow = cast(BinaryIO, _Hollow(boxes, size))
        self._hollow = MediaFile(hollow, name)
        self._container = opened(self._hollow, "video or audio", _OPTIONS)
        try:
            streams = best_streams(self._container)
            self.header: Header = header_of(self._container, streams)
            self.tracks = self._tracks(streams, movie)
        except (av.FFmpegError, LookupError, struct.error, SampleError):
            self.close()
            raise self._untold() from None

    def close(self) -> None:
        self._container.close()

    def _untold(self) -> SampleError:
        return SampleError(f"The headers of {self.name} do not list its packets.")

    def _read(self, start: int, size: int) -> bytes:
        """A request brings a little more than it must, which often saves the next."""
        known = b""
        for at, data in self._held:
            if at <= start < at + len(data):
                known = max(known, data[start - at : start - at + size], key=len)
        start, size = start + len(known), min(start + size, self._size) - start - len(known)
        if size <= 0:
            return known
        left = self._size - start
        is_tail = left <= max(_TAIL_BYTES, self._size // 100)
        data = self._fetch(start, left if is_tail else min(size + _LEAST_BYTES, left))
        self._held[2:] = [*self._held[2:][-1:], (start, data)]
        return known + data[:size]

    def _boxes(self) -> list[tuple[int, bytes]]:
        """The outermost boxes by their starts. Of those that hold packets, only the header."""
        if self._read(4, 4) not in _FIRST_KINDS:
            raise self._untold()
        boxes, awaited = [], {b"moov", b"mdat"}
        for kind, start, end in mp4_boxes.boxes(self._read, self._size):
            is_needed = kind in _NEEDED_KINDS
            if end > self._size or (is_needed and end - start > mp4_boxes.MAX_MOVIE_BYTES):
                raise self._untold()
            size = end - start if is_needed else min(end - start, 16)
            boxes.append((start, data := self._read(start, size)))
            has_fragments = kind == b"moov" and mp4_boxes.child(data[8:], b"mvex") is not None
            if not (awaited := awaited if has_fragments else awaited - {kind}):
                break
        return boxes

    def _tracks(self, streams: dict[StreamKind, Any], movie: bytes) -> dict[StreamKind, Mp4Track]:
        boxes = {kind: mp4_boxes.track_of(movie, stream.id) for kind, stream in streams.items()}
        is_whole = mp4_boxes.child(movie[8:], b"mvex") is None
        found = self._from_tables(streams, boxes) if is_whole else None
        if found is None:
            with opened(self._hollow, "video or audio", _OPTIONS) as container:
                found = self._demuxed(container, streams)
        tracks = {}
        for kind, stream in streams.items():
            (table, trims), description = found[kind], mp4_boxes.description_of(boxes[kind])
            is_plain = description[12:16] == b"\0\0\0\1" and description[20:23] != b"enc"
            ends_by = (table["place"] + table["size"]).max(initial=0)
            if not (is_plain and 0 < ends_by <= self._size and stream.codec_context):
                raise self._untold()
            packets = self._packets(table, float(stream.time_base), trims)
            tracks[kind] = Mp4Track(stream, packets, description, mp4_boxes.matrix_of(boxes[kind]))
        return tracks

    def _from_tables(
        self, streams: dict[StreamKind, Any], boxes: dict[StreamKind, bytes]
    ) -> dict[StreamKind, _Listing] | None:
        tables = {kind: table for kind in boxes if (table := listed(boxes[kind])) is not None}
        if not tables or len(tables) < len(boxes):
            return None
        heads, found = self._demuxed(self._container, streams, END_PACKETS), {}
        for kind, table in tables.items():
            head, (skipped, _) = heads[kind]
            late = table["time"][-END_PACKETS - 8 :].min() - table["time"][0] + head["time"][0]
            self._container.seek(int(late), stream=streams[kind], any_frame=True)
            tail, (_, cut) = self._demuxed(self._container, {kind: streams[kind]})[kind]
            if (whole := edited(table, head, tail)) is None:
                return None
            found[kind] = whole, (skipped, cut)
        return found

    def _demuxed(
        self, container: Any, streams: dict[StreamKind, Any], enough: float = math.inf
    ) -> dict[StreamKind, _Listing]:
        """From where the container stands, until each stream has given `enough` packets."""
        entries: dict[int, list[Any]] = {stream.index: [] for stream in streams.values()}
        ends: dict[int, list[av.Packet]] = {index: [] for index in entries}
        for packet in container.demux([container.streams[index] for index in entries]):
            if packet.is_corrupt:  # The file ends within it.
                raise self._untold()
            if packet.size:
                (own := entries[index := packet.stream_index]).append(entry(packet))
                ends[index][1:] = [packet]
                if len(own) == enough <= min(map(len, entries.values())):
                    break
        return {
            kind: (np.array(entries[stream.index], PACKET), pyav.trims(ends[stream.index]))
            for kind, stream in streams.items()
        }

    def _packets(self, table: np.ndarray, tick: float, trims: tuple[int, int]) -> Packets:
        def read(start: int, size: int) -> bytes:
            _, starts, sizes = packets.pieces_at(np.array([start]), np.array([start + size]))
            return b"".join(map(self._read, starts.tolist(), sizes.tolist()))

        packets = Packets(table, tick, read, trims)
        packets.lie_in(np.stack([table["place"], table["size"]], axis=1))
        return packets


class _Hollow:
    """A binary file with these `parts` at their starts, and zeros elsewhere."""

    def __init__(self, parts: list[tuple[int, bytes]], size: int) -> None:
        self._parts, self._size, self._position = parts, size, 0
        self._ends = [start + len(data) for start, data in parts]

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = self._size if whence else offset
        return self._position

    def read(self, size: int) -> bytes:
        low, high = self._position, min(self._position + size, self._size)
        out = bytearray(high - low)
        for number in range(bisect.bisect(self._ends, low), len(self._parts)):
            start, data = self._parts[number]
            if start >= high:
                break
            part = data[max(low - start, 0) : high - start]
            out[max(start - low, 0) : max(start - low, 0) + len(part)] = part
        return bytes(out)
