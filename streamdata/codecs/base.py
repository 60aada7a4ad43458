"""What every codec offers, and the file that it makes of one sample's rows."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import xxhash

from streamdata.errors import SampleError
from streamdata.spool import Spool

# What the index holds of each group.
GROUP = np.dtype([("rows", "<u4"), ("bytes", "<u4"), ("checksum", "<u4")])
# And of a group whose packets stay in another file: the bytes of that file among which they lie.
SPAN = np.dtype([("start", "<u8"), ("bytes", "<u4")])
# FFmpeg's decoders read up to this far past the end of a packet, and expect zeros there.
PACKET_PADDING = bytes(64)

Shape = tuple[int | None, ...]
Tally = defaultdict[str, float]  # Decoders add to its `frames_decoded` and `glitches`.


def group_checksum(data: Any) -> int:
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF


def padded_packets(data: memoryview, sizes: Sequence[int]) -> list[memoryview]:
    """Packets that lie end to end, each in memory that a decoder may read past."""
    parts, places, at, padded_at = [], [], 0, 0
    for size in sizes:
        parts.append(data[at : at + size])
        places.append(slice(padded_at, padded_at + size))
        at, padded_at = at + size, padded_at + size + len(PACKET_PADDING)
    padded = memoryview(PACKET_PADDING.join([*parts, b""]))
    return [padded[place] for place in places]


class UncopyableError(SampleError):
    """The file can be read, but only by decoding it. `reason` says why, without the file's name."""

    reason = ""

    @classmethod
    def of(cls, name: str, reason: str, other_codec: str) -> Self:
        error = cls(f"{name} can't be copied: {reason}. Use the codec {other_codec}.")
        error.reason = reason
        return error


class PacketGroup(NamedTuple):
    """A group that is a header, which has `to_bytes`, and then these of a stream's packets."""

    rows: int
    header: Any
    packets: range


class SourceFile(NamedTuple):
    """A source file as it was. The media begin at `offset`, as a tar's member does."""

    url: str
    size: int
    stamp: int  # It changes with the file. If it is negative, groups have checksums.
    offset: int = 0

    def checked(self) -> Self:
        return self._replace(stamp=-abs(self.stamp))


@dataclass(frozen=True)
class CodedFile:
    """One sample's rows as a file: a header, and then the groups end to end."""

    data: np.ndarray  # uint8
    groups: np.ndarray  # of `GROUP`
    shape: tuple[int, ...]  # of the decoded rows, with their count first
    version: int = 2  # of the pack format that it needs
    origin: SourceFile | None = None  # where its packets stay, if they do
    spans: np.ndarray | None = None  # of `SPAN`, in there
    levels: tuple[float, float, float] | None = None  # of sound, if they were measured

    def __len__(self) -> int:
        return self.shape[0]

    @classmethod
    def of(
        cls, header: bytes, groups: Iterable[tuple[int, bytes]], row_shape: tuple[int, ...]
    ) -> "CodedFile":
        """From the row count and the bytes of each group."""
        spool, entries = Spool(), []
        spool.add(header)
        for rows, data in groups:
            if len(data) >= 2**32:
                raise SampleError("has a group of 4 GiB or more. Give its codec a smaller `group`")
            spool.add(data)
            entries.append((rows, len(data), group_checksum(data)))
        count = sum(rows for rows, _, _ in entries)
        return cls(spool.array(), np.array(entries, GROUP), (count, *row_shape))


@dataclass(frozen=True)
class Codec(ABC):
    """A way to store rows. A subclass's dataclass fields are its options.

    Options only steer encoding. A group holds all that is needed to decode it.
    """

    name: ClassVar[str]
    extension: ClassVar[str]  # of the file, in a tar
    limits: ClassVar[dict[str, tuple[float, float]]] = {}  # the least and most of each option

    def misfit(self, dtype: np.dtype, shape: Shape) -> str | None:
        """Why this codec can't hold rows of this dtype and shape, or None if it can."""
        return None

    @abstractmethod
    def encode(self, rows: np.ndarray, rate: float | None) -> CodedFile:
        """Encode one sample's rows, which come at `rate` a second. Equal rows give equal bytes."""

    @abstractmethod
    def decode(
        self, group: memoryview, dtype: np.dtype, shape: tuple[int, ...], tally: Tally
    ) -> np.ndarray:
        """All rows of a group.

        `shape` is what the index says of the group: its row count, then the shape of a row.
        Anything else in the bytes raises a DamageError, whose text continues "the group ...".
        """

    def decode_some(
        self,
        group: memoryview,
        dtype: np.dtype,
        shape: tuple[int, ...],
        rows: Sequence[int],
        tally: Tally,
    ) -> Iterator[np.ndarray]:
        """These rows of a group, which rise, a block at a time. A codec may skip the others."""
        whole = self.decode(group, dtype, shape, tally)
        yield whole if len(rows) == len(whole) else whole[rows]

    @abstractmethod
    def typical_ratio(self, shape: Shape) -> float:
        """About how many times smaller rows of this shape get, for estimates."""
