"""Lossless storage of sound, as FLAC files."""

import io
import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdata.codecs.base import PACKET_PADDING, Codec, CodedFile, Shape, Tally
from streamdata.errors import DamageError, SampleError

_BLOCK = 4096  # samples in a FLAC frame
# Fixed predictors make speech a twentieth larger, and decode in six tenths of the time.
_SETTINGS = {"frame_size": str(_BLOCK), "lpc_type": "fixed"}
_GROUP_SECONDS = 0.5
_MAX_RATE = 655_350
# FLAC's own layout for each count of channels, so that players reorder none.
_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0(side)", "5.1(side)", "6.1", "7.1")

_of_thread = threading.local()


@dataclass(frozen=True)
class Flac(Codec):
    """A group is the FLAC frames of about half a second."""

    name = "flac"
    extension = "flac"

    def misfit(self, dtype: np.dtype, shape: Shape) -> str | None:
        if shape and (shape[0] or 0) > len(_LAYOUTS):
            return f"it holds up to {len(_LAYOUTS)} channels. Use zstd"
        return None

    def encode(self, rows: np.ndarray, rate: float | None) -> CodedFile:
        if not (rate and rate <= _MAX_RATE):
            raise SampleError(f"is at {rate} Hz, and FLAC holds up to {_MAX_RATE:,}. Use zstd")
        data, frame_sizes = _flac_file(rows, int(rate))
        at = len(data) - sum(frame_sizes)
        header, groups = data[:at], []
        step = max(round(rate * _GROUP_SECONDS / _BLOCK), 1)
        for first in range(0, len(frame_sizes), step):
            size = sum(frame_sizes[first : first + step])
            groups.append((min(step * _BLOCK, len(rows) - first * _BLOCK), data[at : at + size]))
            at += size
        return CodedFile.of(header, groups, rows.shape[1:])

    def decode(
        self, group: memoryview, dtype: np.dtype, shape: tuple[int, ...], tally: Tally
    ) -> np.ndarray:
        import av

        channels = math.prod(shape[1:])
        if len(group) > 4 * (shape[0] + 64) * channels:  # Twice what noise would take.
            raise DamageError(f"is too large for {shape[0]} samples")
        try:
            packet = av.Packet(memoryview(b"".join([group, PACKET_PADDING]))[: len(group)])
            frames = _decoder(channels).decode(packet)
        except av.FFmpegError as error:
            del _of_thread.decoder
            raise DamageError(f"can't be decoded ({error.strerror})") from None
        if sum(frame.samples for frame in frames) != shape[0] or any(
            (frame.format.name, frame.layout.nb_channels) != ("s16", channels) for frame in frames
        ):
            raise DamageError(f"does not decode to {dtype} {shape}")
        parts = [np.frombuffer(f.planes[0], np.int16, f.samples * channels) for f in frames]
        return np.concatenate(parts).reshape(shape)

    def typical_ratio(self, shape: Shape) -> float:
        return 1.8


def _flac_file(sound: np.ndarray, rate: int) -> tuple[bytes, list[int]]:
    """The file, and the size of each of its frames."""
    import av

    layout = _LAYOUTS[math.prod(sound.shape[1:]) - 1]
    file, sizes = io.BytesIO(), []
    options = {"fflags": "+bitexact", "metadata_header_padding": "0"}
    with av.open(file, "w", format="flac", container_options=options) as container:
        stream: Any = container.add_stream("flac", rate, _SETTINGS)
        stream.codec_context.format, stream.codec_context.layout = "s16", layout
        container.start_encoding()

        def write(frame: av.AudioFrame | None) -> None:
            for packet in stream.encode(frame):
                if packet.size:  # The last packet only brings the finished header.
                    sizes.append(packet.size)
                container.mux(packet)

        for start in range(0, len(sound), 64 * _BLOCK):
            samples = sound[start : start + 64 * _BLOCK].reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(samples, "s16", layout)
            frame.sample_rate, frame.pts = rate, start
            write(frame)
        write(None)
    return file.getvalue(), sizes


def _decoder(channels: int) -> Any:
    """This thread's decoder. Each FLAC frame describes itself, so one serves all files."""
    import av

    if getattr(_of_thread, "decoder", None) is None or _of_thread.channels != channels:
        decoder = av.CodecContext.create("flac", "r")
        decoder.thread_count = 1
        decoder.options = {"err_detect": "explode", "max_samples": str(_BLOCK * channels)}
        _of_thread.decoder, _of_thread.channels = decoder, channels
    return _of_thread.decoder
