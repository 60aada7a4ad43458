"""The codecs for pictures. Each stores a sample as an MP4 file; `video` does the work."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from streamdata.codecs.base import Codec, CodedFile, Shape, Tally
from streamdata.errors import SampleError

if TYPE_CHECKING:
    from streamdata.codecs.video.encoding import Encoding

_RATE_WITHOUT_CLOCK = 25.0  # An MP4 must have one.


def is_rgb(shape: Shape) -> bool:
    return len(shape) >= 3 and shape[-1] == 3


def picture_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """The height and width at which a row is stored. Leading axes are stacked from the top."""
    has_channels = len(shape) >= 3 and shape[-1] in (1, 3)
    *stacked, width = shape[:-1] if has_channels else shape
    return math.prod(stacked), width


@dataclass(frozen=True)
class PictureCodec(Codec):
    """Rows are uint8 pictures, `[..., H, W]` in grey or `[..., H, W, 3]` in RGB."""

    extension = "mp4"
    longest_side: ClassVar[int] = 16_384

    def misfit(self, dtype: np.dtype, shape: Shape) -> str | None:
        if dtype != np.uint8 or len(shape) < 2 or (len(shape) > 2 and shape[-1] in (2, 4)):
            return "it holds uint8 pictures of shape (H, W) or (H, W, 3). Use zstd"
        return None

    def encode(self, rows: Iterable[np.ndarray], rate: float | None) -> CodedFile:
        """`rows` may be any iterable of pictures, which are then never all in memory."""
        pictures = iter(rows)
        first = next(pictures, None)
        if first is None:
            raise SampleError("is empty. Leave it out")
        height, width = picture_size(first.shape)
        if max(height, width) > self.longest_side:
            raise SampleError(
                f"makes pictures of {width} x {height}, and {self.name} holds up to "
                f"{self.longest_side:,} pixels on a side. Make them smaller, or use zstd"
            )
        stored_shape = (height, width, 3) if is_rgb(first.shape) else (height, width)
        stacked = (row.reshape(stored_shape) for row in itertools.chain([first], pictures))
        rate = rate or _RATE_WITHOUT_CLOCK
        return self._track(stacked, stored_shape, rate).file(rate, first.shape)

    @abstractmethod
    def _track(
        self, pictures: Iterator[np.ndarray], shape: tuple[int, ...], fps: float
    ) -> "Encoding":
        """Encode pictures whose `shape` is (H, W) or (H, W, 3)."""

    def decode(
        self, group: memoryview, dtype: np.dtype, shape: tuple[int, ...], tally: Tally
    ) -> np.ndarray:
        return np.concatenate(list(self.decode_some(group, dtype, shape, range(shape[0]), tally)))

    def decode_some(
        self,
        group: memoryview,
        dtype: np.dtype,
        shape: tuple[int, ...],
        rows: Sequence[int],
        tally: Tally,
        part: tuple[slice, slice] | None = None,
    ) -> Iterator[np.ndarray]:
        """With `part`, only those rows and columns of RGB pictures."""
        from streamdata.codecs.video import decoding

        size, rgb, is_copied = picture_size(shape[1:]), is_rgb(shape[1:]), isinstance(self, Copy)
        form = decoding.Form(rgb, part)
        for block in decoding.decode_group(group, shape[0], size, form, rows, tally, is_copied):
            yield block if part else block.reshape(len(block), *shape[1:])


@dataclass(frozen=True)
class H264(PictureCodec):
    """`crf` is x264's: lower is better and larger. `group` is the frames between key frames."""

    name = "h264"
    limits = {"crf": (0, 51), "group": (1, 1000)}

    crf: float = 18
    group: int = 25

    def _track(
        self, pictures: Iterator[np.ndarray], shape: tuple[int, ...], fps: float
    ) -> "Encoding":
        from streamdata.codecs.video import encoding

        return encoding.h264_track(pictures, shape, fps, self.crf, self.group)

    def typical_ratio(self, shape: Shape) -> float:
        return (80 if is_rgb(shape) else 25) * 2 ** ((self.crf - 18) / 6)


@dataclass(frozen=True)
class Jpeg(PictureCodec):
    """`quality` is libjpeg's. A `group` of several frames makes the index smaller."""

    name = "jpeg"
    limits = {"quality": (1, 100), "group": (1, 1000)}

    quality: int = 90
    group: int = 1

    def _track(
        self, pictures: Iterator[np.ndarray], shape: tuple[int, ...], fps: float
    ) -> "Encoding":
        from streamdata.codecs.video import encoding

        return encoding.jpeg_track(pictures, shape, self.quality, self.group)

    def typical_ratio(self, shape: Shape) -> float:
        at_quality_90 = 15 if is_rgb(shape) else 4.5
        return at_quality_90 * math.sqrt((102 - self.quality) / 12)


@dataclass(frozen=True)
class Copy(PictureCodec):
    """A video file's own packets. `video.copying` takes them; nothing is ever encoded."""

    name = "copy"

    def misfit(self, dtype: np.dtype, shape: Shape) -> str | None:
        if dtype != np.uint8 or len(shape) != 2 + is_rgb(shape):
            return "it holds a video's own pictures, as uint8 of shape (H, W, 3) or (H, W)"
        return None

    def _track(
        self, pictures: Iterator[np.ndarray], shape: tuple[int, ...], fps: float
    ) -> "Encoding":
        raise SampleError(
            "has the codec copy, which takes a video file and not pictures. Give the file's path, "
            "or use the codec h264"
        )

    def typical_ratio(self, shape: Shape) -> float:
        return 150
