"""Bare decoding: packets that are in memory go to a decoder, and no picture is kept."""

import io
import multiprocessing
import random
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import av

from benchmarks.loaders import Work


@cache
def _decoder(codec: str, config: bytes | None) -> Any:
    decoder: Any = av.CodecContext.create(codec, "r")
    decoder.extradata, decoder.thread_count = config, 1
    return decoder


class Video:
    def __init__(self, data: bytes) -> None:
        with av.open(io.BytesIO(data), "r") as container:
            context = container.streams.video[0].codec_context
            self._codec = context.name, context.extradata
            self._packets: list[Any] = [one for one in container.demux(video=0) if one.size]
        self._shown = sorted(range(len(self)), key=lambda at: self._packets[at].pts)
        self._keys = [at for at, one in enumerate(self._packets) if one.is_keyframe]
        # In H.264, the type of a packet's first unit follows its length. Nothing refers to type 1.
        self._unused = [self._codec[0] == "h264" and bytes(one)[4] == 1 for one in self._packets]

    def __len__(self) -> int:
        return len(self._packets)

    def needed(self, frames: Iterable[int]) -> list[av.Packet]:
        """From the key frame before them, without the other packets that nothing refers to."""
        wanted = {self._shown[frame] for frame in frames}
        run = range(max(at for at in self._keys if at <= min(wanted)), max(wanted) + 1)
        return [self._packets[at] for at in run if at in wanted or not self._unused[at]]

    def decode(self, frames: Iterable[int]) -> None:
        decoder = _decoder(*self._codec)
        for packet in [*self.needed(frames), None]:
            decoder.decode(packet)
        decoder.flush_buffers()


def _files(path: Path) -> Iterator[bytes]:
    if path.suffix == ".tar":
        with tarfile.open(path) as tar:
            members: list[Any] = [tar.extractfile(one) for one in tar if one.name.endswith(".mp4")]
            yield from (member.read() for member in members)
    else:
        yield path.read_bytes()


@cache
def _videos(paths: tuple[str, ...]) -> list[Video]:
    return [Video(data) for path in paths for data in _files(Path(path))]


def _decode_each(job: tuple[tuple[str, ...], int | None, int, int]) -> int:
    paths, clip, step, times = job
    count = 0
    for video in _videos(paths) * times:
        frames = range(len(video))
        if clip:
            frames = frames[random.randrange(len(video) - (clip - 1) * step) :: step][:clip]
        video.decode(frames)
        count += len(frames)
    return count


def on_all_cores(
    paths: list[str], cores: int, clip: int | None = None, step: int = 1, per: int = 1
) -> Work:
    """Whole videos, or a random `clip` of each, from MP4s or tars of them. `per` frames count 1."""
    jobs = [(tuple(paths), clip, step, 8 if clip else 1)] * 4 * cores
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        while True:
            yield from (frames / per for frames in pool.imap_unordered(_decode_each, jobs))
            yield {}


def clips(video: str, starts: Sequence[int], frames: int) -> Work:
    opened = Video(Path(video).read_bytes())
    while True:
        for start in starts:
            opened.decode(range(start, start + frames))
            yield frames
        yield {}
