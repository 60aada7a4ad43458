"""Cutting clips out of one video, in one pass: by copying its packets, or by encoding anew."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from streamdata.codecs import H264, Codec, CodedFile, Copy, PictureCodec
from streamdata.codecs.video.copying import CopyableVideo
from streamdata.errors import SampleError
from streamdata.media import MediaFile, VideoReader
from streamdata.media.truncation import check_video_end
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.tracks import check_fps

SPARE_SECONDS = 0.5  # A clip may end this long after its file, and is cut to fit.
_KEPT_BYTES = 512 << 20  # of frames that the next clip shares. Beyond that they are decoded again.


class VideoCutter:
    """`fps` is the rate of the clips, and `start` the first picture's time on the file's clock.

    It cuts the `packets` if there are any, and then needs the `file` only to tell why it is short.
    """

    def __init__(
        self,
        name: str,
        file: Callable[[], MediaFile],
        form: ClipFormat,
        codec: Codec | None,
        packets: CopyableVideo | None,
    ) -> None:
        self._name, self._file, self._form, self._packets = name, file, form, packets
        self._codec = H264() if isinstance(codec, Copy) else codec
        if packets:
            self.fps, self.start = packets.fps, packets.start
            return
        self._reader = VideoReader(file(), keep_hdr=form.keep_hdr)
        self.fps, self.start = form.fps or check_fps(self._reader.rate), self._reader.start
        self._reached = 0  # The reader can't go back before this frame.
        self._kept: dict[int, np.ndarray] = {}

    def frame_at(self, time: float) -> int:
        return round(time * self.fps)

    def cut(self, start: float, end: float | None, later: float | None) -> CodedFile | np.ndarray:
        """The frames from `start` to `end`. `later` is where the next clip will start."""
        first = self.frame_at(start)
        stop = None if end is None else max(self.frame_at(end), first + 1)
        if self._packets:
            total = self._packets.frames
            if stop is None or stop > total:
                self._check_end(first, stop, total / self.fps)
            shape = self._form.frame_shape(self._packets.height, self._packets.width)
            return self._packets.excerpt(first, min(stop or total, total), shape)
        frames = self._frames(first, stop, math.inf if later is None else self.frame_at(later))
        if isinstance(self._codec, PictureCodec):
            return self._codec.encode(frames, self.fps)
        return np.array(list(frames))

    def _frames(self, first: int, stop: int | None, keep_from: float) -> Iterator[np.ndarray]:
        kept = self._kept = {number: f for number, f in self._kept.items() if number >= first}
        for number in itertools.count(first) if stop is None else range(first, stop):
            if (frame := kept.get(number)) is None and (frame := self._decode(number)) is None:
                self._check_end(first, stop, min(self._reader.reached, number / self.fps))
                return
            if number >= keep_from and len(kept) * frame.nbytes < _KEPT_BYTES:
                kept[number] = frame
            yield frame

    def _decode(self, number: int) -> np.ndarray | None:
        if number < self._reached:
            self._reader = VideoReader(self._file(), keep_hdr=self._form.keep_hdr)
        self._reached = number
        if (picture := self._reader.at_tick(number, self.fps)) is None:
            return None
        image = picture.grey() if self._form.grey else picture.rgb()
        return np.ascontiguousarray(self._form.size.resize(image) if self._form.size else image)

    def _check_end(self, first: int, stop: int | None, seconds: float) -> None:
        """The video ends after `seconds`, and frames `first..stop` go up to there or further."""
        if not self._packets or self._packets.is_read:  # Headers that list a cut file are refused.
            check_video_end(self._file(), self.start, seconds)
        last = first if stop is None else stop
        if (first and first >= self.frame_at(seconds)) or last / self.fps > seconds + SPARE_SECONDS:
            raise past_the_end(self._name, seconds, last / self.fps)


def past_the_end(name: str, seconds: float, wanted: float) -> SampleError:
    return SampleError(
        f"{name} ends at {seconds:.2f} s, but the clip needs it at {wanted:.2f} s. Give the "
        "clip's times in seconds, within the file; or, if a table's files are cut already, "
        "--column start= alone."
    )
