"""Clips of a large video at a model's size. Every epoch has the same clips."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import av
import s3fs  # noqa: F401  Imports are not timed.
import torch
from torchcodec.decoders import VideoDecoder

import streamdata as sd
from benchmarks.loaders import Work


def ours(pack: str, config: Mapping[str, Any]) -> Work:
    loader = sd.Loader(sd.Stream(pack, sd.Config(**config)))
    while True:
        loader.set_epoch(0)
        yield from (int(batch["length"].sum()) for batch in loader)
        yield {}


def bare(video: str, starts: Sequence[int], frames: int, skip: bool) -> Work:
    """Decodes packets that are in memory, and keeps nothing."""
    decoder: Any = av.CodecContext.create("h264", "r")
    with av.open(video) as container:
        decoder.extradata = container.streams.video[0].codec_context.extradata
    decoder.thread_count, clips = 1, runs(video, starts, frames, skip)
    while True:
        for packets in clips:
            for packet in [*packets, None]:
                decoder.decode(packet)
            decoder.flush_buffers()
            yield frames
        yield {}


def runs(video: str, starts: Sequence[int], frames: int, skip: bool) -> list[list[av.Packet]]:
    """Each clip's packets, from the key frame before it.

    With `skip`, those outside the clip that no other refers to are left out, as we do.
    """
    with av.open(video) as container:
        packets: list[Any] = [packet for packet in container.demux(video=0) if packet.size]
    shown, found = sorted(range(len(packets)), key=lambda at: packets[at].pts), []
    for start in starts:
        wanted = set(shown[start : start + frames])
        first = max(at for at in range(min(wanted) + 1) if packets[at].is_keyframe)
        run = enumerate(packets[first : max(wanted) + 1], first)
        found.append([one for at, one in run if at in wanted or not skip or _is_referred_to(one)])
    return found


def _is_referred_to(packet: av.Packet) -> bool:
    return bytes(packet)[4] != 1  # After its length comes the type of its first unit.


def torchcodec(video: str, starts: Sequence[int], frames: int, size: int) -> Work:
    """The file is opened for each clip, in the faster seek mode."""
    torch.set_num_threads(1)
    while True:
        draws = random.Random(0)
        for start in starts:
            clip = VideoDecoder(video, seek_mode="approximate")[start : start + frames]
            torch.nn.functional.interpolate(
                _cut(clip, draws), size, mode="bilinear", antialias=True
            )
            yield frames
        yield {}


def _cut(clip: torch.Tensor, draws: random.Random) -> torch.Tensor:
    """A box as torchvision's `RandomResizedCrop` draws it."""
    down, across = clip.shape[2:]
    while True:
        area, ratio = down * across * draws.uniform(0.08, 1), (4 / 3) ** draws.uniform(-1, 1)
        height, width = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if height <= down and width <= across:
            top, left = draws.randint(0, down - height), draws.randint(0, across - width)
            return clip[..., top : top + height, left : left + width]
