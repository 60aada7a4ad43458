"""A group of copied sound: a header, and packets from a little before its first row.

A lossy decoder needs those to settle. It is new for each group, so a group always gives the same
samples, however the sound is chunked.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
import numpy as np

from streamdata.codecs.base import Tally, padded_packets
from streamdata.errors import DamageError
from streamdata.levels import as_float, as_pcm
from streamdata.media.sound import samples_of

# The number 3, the decoder's name, the rate, the stored channels, the chosen ones as bits, the
# first and last rows that have sound, the bytes of config, and the count of packets.
_FIXED = struct.Struct("<B12sIBQIIII")
# How many samples a packet holds, and how far it starts from the end of the one before.
PACKET = np.dtype([("bytes", "<u4"), ("samples", "<u4"), ("jump", "<i4")])
CODECS = ("aac", "mp3", "opus", "vorbis", "flac")  # and all kinds of PCM
MOST_CHANNELS = 64


class SoundFormat(NamedTuple):
    codec: str
    rate: int
    channels: int
    config: bytes
    chosen: int = 0  # a bit for each channel whose mean is served; none for all

    def decoder(self) -> Any:
        if not is_copied(self.codec):
            raise DamageError(f"has the unknown codec {self.codec!r}")
        name = "mp3float" if self.codec == "mp3" else self.codec
        context: Any = av.CodecContext.create(name, "r")
        context.extradata, context.thread_count = self.config or None, 1
        context.sample_rate, context.layout = self.rate, f"{self.channels}c"
        context.options = {"flags2": "+skip_manual"}  # The header says what is dropped.
        return context


def is_copied(codec: str) -> bool:
    return codec in CODECS or (sample_bytes(codec) > 0 and len(codec) <= 12)


def sample_bytes(codec: str) -> int:
    """Of plain PCM, or else 0."""
    if codec in ("pcm_alaw", "pcm_mulaw"):
        return 1
    bits = codec[5:].removesuffix("le").removesuffix("be")
    return int(bits) // 8 if codec[:5] in ("pcm_s", "pcm_u", "pcm_f") and bits.isdecimal() else 0


class SoundHeader(NamedTuple):
    stream: SoundFormat
    heard: tuple[int, int]  # Rows outside these are silent, as before the sound or after it.
    packets: np.ndarray  # of `PACKET`. The first jumps from row 0.

    def to_bytes(self) -> bytes:
        codec, rate, channels, config, chosen = self.stream
        counts = len(config), len(self.packets)
        fixed = _FIXED.pack(3, codec.encode(), rate, channels, chosen, *self.heard, *counts)
        return fixed + config + self.packets.tobytes()


def _parse(group: memoryview) -> tuple[SoundHeader, int]:
    try:
        _, codec, rate, channels, chosen, first, stop, size, count = _FIXED.unpack_from(group)
        packets = np.frombuffer(group, PACKET, count, _FIXED.size + size)
    except (struct.error, ValueError):
        raise DamageError("is shorter than its header") from None
    start = _FIXED.size + size + packets.nbytes
    sizes = packets["bytes"].tolist()
    if start + sum(sizes) != len(group) or 0 in sizes:
        raise DamageError("has other packets than its header lists")
    name, config = codec.rstrip(b"\0").decode("latin-1"), bytes(group[_FIXED.size :][:size])
    stream = SoundFormat(name, rate, channels, config, chosen)
    return SoundHeader(stream, (first, stop), packets), start


def decode_group(group: memoryview, shape: tuple[int, ...], tally: Tally) -> np.ndarray:
    """int16 of this shape."""
    channels = decode_channels(group, shape[0], tally)
    if channels.dtype == np.int16 and (len(channels) == 1 or shape[1:]):
        return mixed(channels, shape[1:])
    return as_pcm(mixed(as_float(channels), shape[1:]))


def mixed(channels: np.ndarray, row_shape: tuple[int, ...]) -> np.ndarray:
    """`[channels, n]` as rows: their mean, or each by itself."""
    if not row_shape:
        return channels[0] if len(channels) == 1 else channels.mean(axis=0)
    if len(channels) not in (1, row_shape[0]):
        raise DamageError(f"has {len(channels)} channels, not {row_shape[0]}")
    return np.broadcast_to(channels.T, (channels.shape[1], *row_shape))


def decode_channels(group: memoryview, rows: int, tally: Tally) -> np.ndarray:
    """The chosen channels as `[channels, rows]`: int16 if they are stored so, or else float32.

    A packet that is bad leaves silence.
    """
    header, start = _parse(group)
    stream, (reached, stop) = header.stream, header.heard
    try:
        if stream.codec == "pcm_s16le":
            runs = list(_plain_runs(header, group[start:]))
        else:
            runs = [(row, samples_of(run)) for row, run in _runs(header, group[start:], tally)]
    except (av.FFmpegError, ValueError) as error:
        raise DamageError(f"can't be decoded ({error})") from None
    is_pcm = all((one.dtype, len(one)) == (np.int16, stream.channels) for _, one in runs)
    sound = np.zeros((stream.channels, rows), np.int16 if is_pcm else np.float32)
    for position, samples in runs:
        low, high = max(position, reached), min(position + samples.shape[1], stop, rows)
        if low < high:
            own = samples[:, low - position : high - position]
            own = own if own.dtype == sound.dtype else as_float(own)
            sound[:, low:high] = own if len(own) == len(sound) else own.mean(axis=0)
            reached = high
    chosen = [number for number in range(stream.channels) if stream.chosen >> number & 1]
    return sound[chosen] if chosen else sound


def _plain_runs(header: SoundHeader, data: memoryview) -> Iterator[tuple[int, np.ndarray]]:
    """The row at which each packet of int16 begins, and its channels. They need no decoder."""
    position = at = 0
    for size, samples, jump in header.packets.tolist():
        values = np.frombuffer(data, "<i2", size // 2, at)
        yield position + jump, values.reshape(-1, header.stream.channels).T
        position, at = position + jump + samples, at + size


def _runs(header: SoundHeader, data: memoryview, tally: Tally) -> Iterator[tuple[int, list[Any]]]:
    """Frames that follow on from each other, and the row at which they begin."""
    if not len(header.packets):
        return
    decoder, contents = (
        header.stream.decoder(),
        padded_packets(data, header.packets["bytes"].tolist()),
    )
    decoder.open()
    run: list[Any] = []
    position = begins = glitches = 0
    form = None
    for (_, samples, jump), content in zip(header.packets.tolist(), contents, strict=True):
        position += jump
        try:
            frames = decoder.decode(av.Packet(content))
        except av.FFmpegError:
            frames = []
            # MP3 can't decode a first packet whose bits began in the one before.
            glitches += position + samples > header.heard[0]
        frames = [frame for frame in frames if frame.sample_rate == header.stream.rate]
        earlier_form, form = form, frames and frames[0].layout.nb_channels
        if run and (jump or form != earlier_form):
            yield begins, run
            run = []
        if not run:
            begins = position
        run += frames
        position += samples
    if run:
        yield begins, run + [one for one in decoder.decode(None) if one.layout.nb_channels == form]
    tally["glitches"] += bool(glitches)
