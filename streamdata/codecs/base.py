"""What every codec offers, and the file that it makes of one sample's rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xxhash

from streamdata.errors import SampleError

# What the index holds of each group.
GROUP = np.dtype([("rows", "<u4"), ("bytes", "<u4"), ("checksum", "<u4")])
# FFmpeg's decoders read up to this far past the end of a packet.
PACKET_PADDING = bytes(64)

Shape = tuple[int | None, ...]


def group_checksum(data: Any) -> int:
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF


@dataclass(frozen=True)
class CodedFile:
    """One sample's rows as an ordinary file: a header, and then the groups end to end."""

    data: np.ndarray  # uint8
    groups: np.ndarray  # of `GROUP`
    shape: tuple[int, ...]  # of the decoded rows, with their count first

    def __len__(self) -> int:
        return self.shape[0]

    @classmethod
    def of(
        cls, header: bytes, groups: Sequence[tuple[int, bytes]], row_shape: tuple[int, ...]
    ) -> "CodedFile":
        """From the row count and the bytes of each group."""
        if any(len(data) >= 2**32 for _, data in groups):
            raise SampleError("has a group of 4 GiB or more. Give its codec a smaller `group`")
        entries = [(rows, len(data), group_checksum(data)) for rows, data in groups]
        whole = b"".join([header, *(data for _, data in groups)])
        count = sum(rows for rows, _ in groups)
        return cls(np.frombuffer(whole, np.uint8), np.array(entries, GROUP), (count, *row_shape))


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
    def decode(self, group: memoryview, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """All rows of a group.

        `shape` is what the index says of the group: its row count, then the shape of a row.
        Anything else in the bytes raises a DamageError, whose text continues "the group ...".
        """

    def decode_some(
        self, group: memoryview, dtype: np.dtype, shape: tuple[int, ...], rows: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """These rows of a group, which rise, one at a time. A codec may skip the others."""
        return map(self.decode(group, dtype, shape).__getitem__, rows)

    @abstractmethod
    def typical_ratio(self, shape: Shape) -> float:
        """About how many times smaller rows of this shape get, for estimates."""
