"""Decoding a group of pictures, a few at a time.

No container is opened, and only the packets that the wanted frames need are decoded. FFmpeg and
NumPy do the work without the GIL, so each thread that makes batches keeps decoders of its own.
"""

import itertools
import operator
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange

from streamdata.codecs.base import Tally, padded_packets
from streamdata.codecs.video import bitstreams, group_header
from streamdata.codecs.video.group_header import GroupHeader, StreamFormat
from streamdata.errors import DamageError, SampleError
from streamdata.media.looks import Look
from streamdata.media.pictures import PLAIN_PIXELS, Picture, PictureConverter, luma

DECODER_NAMES = {name: name for name in ("h264", "hevc", "vp9", "mpeg4", "mjpeg")}
DECODER_NAMES["av1"] = "libdav1d"
# What each thread keeps open. A decoder of 1080p holds 10 to 50 MB.
_OPEN_DECODERS, _OPEN_PIXELS = 32, 4 * 1920 * 1080
_BLOCK_MARGIN = 128  # Decoders round a picture's sizes up to whole blocks.
_MOST_WAITING = 16  # frames, since no codec reorders more
_MOST_PIXELS = 8192 * 4352
# Small pictures are decoded several in a row. Taking turns with Python costs FFmpeg its caches.
_BURST_PIXELS = 1 << 18
_FORM_OF = operator.attrgetter("is_corrupt", "height", "width")

_of_thread = threading.local()


class Form(NamedTuple):
    """How pictures are wanted."""

    rgb: bool
    part: tuple[slice, slice] | None = None  # of RGB ones


def decode_group(
    group: memoryview,
    rows: int,
    size: tuple[int, int],
    form: Form,
    wanted: Sequence[int],
    tally: Tally,
    is_copied: bool,
) -> Iterator[np.ndarray]:
    """The `wanted` pictures, in rising order, of a group that has `rows` of `size` by the index.

    They come in blocks. A copied video may have glitches of its own, which are played through.
    """
    header, start = group_header.parse(group)
    stream, data = header.stream, group[start:]
    if (shown := stream.look.size(stream.height, stream.width)) != size:
        raise DamageError(f"holds pictures of {shown[1]} x {shown[0]}, not {size[1]} x {size[0]}")
    if stream.codec not in DECODER_NAMES:
        raise DamageError(f"has the unknown codec {stream.codec!r}")
    numbers, done, failed = header.shown_in(wanted, rows), 0, False
    if not is_copied or _is_ordinary(header, data):
        try:
            for block in _decode_quickly(header, data, numbers, form, tally):
                done += len(block)
                yield block
            return
        except DamageError:
            if not is_copied:
                raise
            failed = True
    player = _Player(stream)
    yield from player.play(header, data, numbers[done:], form, tally)
    tally["glitches"] += failed or player.has_met_a_glitch


def _is_ordinary(header: GroupHeader, data: memoryview) -> bool:
    """Whether a strict decoder can take this group, and be used again afterwards."""
    if header.stream.codec not in ("h264", "hevc"):
        return True
    facts = bitstreams.inspect(header.stream, data[: header.sizes[0]], True)
    return not facts.is_open and bitstreams.are_among(facts.settings, header.stream.config)


def _decode_quickly(
    header: GroupHeader, data: memoryview, numbers: list[int], form: Form, tally: Tally
) -> Iterator[np.ndarray]:
    # A decoder is taken out while it works, so that one which failed is never used again.
    stream, decoders = header.stream, _of_thread.__dict__.setdefault("decoders", {})
    try:
        decoder = decoders.pop(stream, None) or _StrictDecoder(stream)
        yield from decoder.decode(header, data, numbers, form, tally)
    except av.FFmpegError as error:
        raise DamageError(f"can't be decoded ({error.strerror})") from None
    if stream.codec == "hevc":  # It misses some glitches, and leaves an older picture's pixels.
        return
    while len(decoders) >= _OPEN_DECODERS or (
        sum(other.width * other.height for other in decoders) >= _OPEN_PIXELS
    ):
        del decoders[next(iter(decoders))]
    decoders[stream] = decoder


class _Decoder:
    def __init__(self, stream: StreamFormat, options: dict[str, str]) -> None:
        self._stream, self._size = stream, (stream.height, stream.width)
        self._converter = PictureConverter("it", self._size, stream.look, windows=1)
        self._context: Any = av.CodecContext.create(DECODER_NAMES[stream.codec], "r")
        self._context.extradata = stream.config or None
        self._context.thread_count = 1
        # With `strict`, H.264 never guesses how far frames are reordered.
        self._context.options = {"flags": "+bitexact", "strict": "strict"} | options

    def _converted(self, frame: Any, form: Form) -> np.ndarray:
        frame.colorspace = self._stream.matrix
        frame.color_range = ColorRange.JPEG if self._stream.full_range else ColorRange.MPEG
        try:
            if form.part:
                return Picture(0, frame, self._converter).crop(*form.part)
            return self._converter.convert(frame, "rgb24" if form.rgb else "gray")
        except SampleError:
            raise DamageError("has colours that can't be converted") from None


class _StrictDecoder(_Decoder):
    """An open decoder for all groups of one format. It raises an error rather than hide it."""

    def __init__(self, stream: StreamFormat) -> None:
        most_pixels = (stream.width + _BLOCK_MARGIN) * (stream.height + _BLOCK_MARGIN)
        if stream.codec == "mpeg4":  # It counts its scratch memory as a picture.
            most_pixels = _MOST_PIXELS
        super().__init__(stream, {"err_detect": "explode", "max_pixels": str(most_pixels)})
        self._burst = max(_BURST_PIXELS // (stream.width * stream.height), 1)

    def decode(
        self, header: GroupHeader, data: memoryview, numbers: list[int], form: Form, tally: Tally
    ) -> Iterator[np.ndarray]:
        """The pictures of these packets. A small one decodes in 20 µs, so every call counts."""
        stream, wanted = self._stream, set(numbers)
        packets = [
            _packet(number, content)
            for number, content in enumerate(padded_packets(data, header.sizes[: max(wanted) + 1]))
            if number in wanted or not bitstreams.is_disposable(stream, content)
        ]
        tally["frames_decoded"] += len(packets)
        done = 0
        for frames in self._whole_frames(packets, wanted, header.times):
            shown = []
            for frame in frames:
                while done < len(numbers) and numbers[done] == frame.pts:
                    shown.append(frame)
                    done += 1
            yield from self._blocks(shown, form)
        if done < len(numbers):
            raise DamageError("decodes to fewer frames than it should")
        self._context.flush_buffers()

    def _blocks(self, frames: list[Any], form: Form) -> Iterator[np.ndarray]:
        """A frame stands once for each row that shows it."""
        if not form.rgb and self._stream.look == Look() and _are_plain(frames):
            for first in range(0, len(frames), self._burst):
                yield luma(frames[first : first + self._burst], self._stream.full_range)
            return
        for frame, repeats in itertools.groupby(frames):
            block = self._converted(frame, form)[None]
            yield from (block for _ in repeats)

    def _whole_frames(
        self, packets: list[Any], wanted: set[int], times: list[int]
    ) -> Iterator[list[Any]]:
        """A frame waits for those that were decoded before it, since it may rest on a bad one."""
        # The leading frames of an open group never come.
        unseen = {packet.pts for packet in packets if times[packet.pts] >= times[0]}
        waiting, packets, whole = list[Any](), [*packets, None], (False, *self._size)
        for first in range(0, len(packets), self._burst):
            decoded = list(map(self._context.decode, packets[first : first + self._burst]))
            for frame in itertools.chain.from_iterable(decoded):
                if _FORM_OF(frame) != whole:
                    raise self._misfit(frame)
                unseen.discard(number := frame.pts)
                if number in wanted:
                    waiting.append(frame)
            earliest, ready = min(unseen, default=len(times)), max(len(waiting) - _MOST_WAITING, 0)
            while ready < len(waiting) and waiting[ready].pts < earliest:
                ready += 1
            if ready:
                yield waiting[:ready]
                del waiting[:ready]
        yield waiting

    def _misfit(self, frame: Any) -> DamageError:
        if frame.is_corrupt:
            return DamageError("has a frame that does not decode whole")
        return DamageError(
            f"decodes to {frame.width} x {frame.height}, not to {self._stream.width} x "
            f"{self._stream.height}"
        )


class _Player(_Decoder):
    """Plays one group as FFmpeg does: it patches what is damaged, and holds a picture over a gap.

    A patch is made from the frames before it. So the decoder is new, and skips no packet.
    """

    def __init__(self, stream: StreamFormat) -> None:
        options = {"flags": "+bitexact+output_corrupt", "max_pixels": str(_MOST_PIXELS)}
        super().__init__(stream, options)
        self.has_met_a_glitch = False

    def play(
        self, header: GroupHeader, data: memoryview, numbers: list[int], form: Form, tally: Tally
    ) -> Iterator[np.ndarray]:
        frames, times = self._frames(header, data, tally), header.times
        shown = following = next(frames, None)
        for number, repeats in itertools.groupby(numbers):
            while following is not None and times[following.pts] <= times[number]:
                shown, following = following, next(frames, None)
            self.has_met_a_glitch |= shown is None or shown.pts != number
            if shown is None:
                size = self._converter.height, self._converter.width
                picture = np.zeros((*size, 3) if form.rgb else size, np.uint8)[form.part or ...]
            else:
                picture = self._converted(shown, form)
            yield from (picture[None] for _ in repeats)

    def _frames(self, header: GroupHeader, data: memoryview, tally: Tally) -> Iterator[Any]:
        """Frames that are shown before the key frame need the group before, and are left out."""
        key_time = header.times[0]
        packets = itertools.starmap(_packet, enumerate(padded_packets(data, header.sizes)))
        for packet in itertools.chain(packets, [None]):
            tally["frames_decoded"] += packet is not None
            try:
                frames = self._context.decode(packet)
            except av.FFmpegError:
                self.has_met_a_glitch |= packet is None or header.times[packet.pts] >= key_time
                continue
            for frame in frames:
                if frame.pts is not None and header.times[frame.pts] >= key_time:
                    self.has_met_a_glitch |= frame.is_corrupt
                    yield frame


def _are_plain(frames: list[Any]) -> bool:
    names = {frame.format.name for frame in frames}
    return len(names) == 1 and names <= PLAIN_PIXELS


def _packet(number: int, content: memoryview) -> Any:
    packet = av.Packet(content)
    packet.pts = number
    return packet
