"""A part of a video file, as the value of a field."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from streamdata.errors import SampleError


@dataclass(frozen=True)
class Excerpt:
    """The frames of a video from `start` to `end`, as the value of a `Frames` field.

    `video` is a file's path or its bytes. Times are seconds from its first frame, and go to the
    nearest frame. Without `end`, the excerpt runs to the video's end. HDR is tone-mapped, unless
    `keep_hdr` asks for its stored values. An `Audio` field with the codec copy takes the sound.

        writer.add("talk:1", {"video": sd.Excerpt("talk.mp4", 12.0, 15.5)})
    """

    video: Any
    start: float = 0.0
    end: float | None = None
    keep_hdr: bool = False

    def __post_init__(self) -> None:
        end = math.inf if self.end is None else self.end
        are_numbers = isinstance(self.start, numbers.Real) and isinstance(end, numbers.Real)
        if not (are_numbers and 0 <= self.start < end and self.end != math.inf):
            raise SampleError(
                f"An excerpt from {self.start!r} to {self.end!r} has no frames. Give seconds, with "
                "0 <= start < end."
            )
