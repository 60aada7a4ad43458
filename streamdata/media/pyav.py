"""What differs between the releases of PyAV, from 15 on. lerobot needs that one."""

from collections.abc import Sequence
from typing import Any

import av
from av.video.reformatter import ColorRange, Colorspace

RELEASE = int(av.__version__.partition(".")[0])
CAN_DISCARD = hasattr(av.stream, "Discard")  # a stream's packets, since release 17.1

# For `av.open`, so that a title that is not UTF-8 is no error.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if RELEASE < 19 else {}

# For `VideoReformatter.reformat`. The flags are FFmpeg's, which PyAV names since release 18.
ONE_THREAD: dict[str, Any] = {"threads": 1} if RELEASE >= 17 else {}
ACCURATE_ROUNDING, BIT_EXACT = 0x40000, 0x80000


def to_full_range(frame: av.VideoFrame, matrix: int | None) -> dict[str, Any]:
    """For `reformat`, to read a frame at its own range, by `matrix` or else by its own."""
    if RELEASE >= 17:
        return {"src_colorspace": matrix, "dst_color_range": ColorRange.JPEG}
    # These ignore the frame's range, and set the scaler up only if the matrices' numbers differ.
    matrix = frame.colorspace if matrix is None else matrix
    is_always_full = frame.format.name.startswith(("yuvj", "gray", "ya"))
    is_full = is_always_full or frame.color_range == ColorRange.JPEG
    return {
        "src_colorspace": 6 if matrix == Colorspace.DEFAULT else matrix,  # Both are BT.601.
        "dst_colorspace": Colorspace.DEFAULT,
        "src_color_range": ColorRange.JPEG if is_full else ColorRange.MPEG,
        "dst_color_range": ColorRange.JPEG,
    }


def trims(packets: Sequence[Any]) -> tuple[int, int]:
    """The samples that a container drops from the first of these packets on, and from the last.

    Earlier releases don't pass that on, and give 0.
    """

    def field(packet: Any, at: int) -> int:
        if RELEASE < 17 or not packet.has_sidedata("skip_samples"):
            return 0
        return int.from_bytes(bytes(packet.get_sidedata("skip_samples"))[at : at + 4], "little")

    return (field(packets[0], 0), field(packets[-1], 4)) if packets else (0, 0)


def pixel_format(decoder: Any) -> str | None:
    """As a decoder has found it. Early releases look again only when a size is set."""
    if RELEASE < 17:
        decoder.width = decoder.width
    return decoder.pix_fmt
