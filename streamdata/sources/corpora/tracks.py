"""What all face-track corpora share: the schema, the labels and the form of a sample."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdata.errors import SampleError
from streamdata.format import Array, Audio, Field, Frames, Sample
from streamdata.format.values import check_rates
from streamdata.sources.corpora import timing
from streamdata.sources.readers.faces import FaceFormat
from streamdata.sources.readers.paths import SourcePath, abridged
from streamdata.sources.readers.tables import shorten

_SILENT = ("0", "0.0", "false", "not_speaking", "speaking_not_audible", "speaking_but_not_audible")
_SPEAKING = ("1", "1.0", "true", "speaking_audible", "speaking_and_audible")
LABELS = dict.fromkeys(_SILENT, 0) | dict.fromkeys(_SPEAKING, 1)


@dataclass(frozen=True, kw_only=True)
class TrackFormat(FaceFormat):
    """How a face track is stored."""

    sample_rate: int = 16_000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rates(None, self.sample_rate)

    def schema(self, *, boxes: bool = False) -> dict[str, Field]:
        fields: dict[str, Field] = {
            "faces": Frames("uint8", self.shape),
            "labels": Frames("uint8"),
            "audio": Audio(self.sample_rate),
        }
        return fields | ({"boxes": Array("float64", (None, 6))} if boxes else {})

    def attrs(self) -> dict[str, Any]:
        options = dataclasses.asdict(self)
        return {"face_size": options.pop("size")} | options

    def audio_samples(self, frames: int, fps: float) -> int:
        return round(frames / fps * self.sample_rate)

    def track_bytes(self, frames: int, fps: float) -> int:
        return frames * (math.prod(self.shape) + 1) + 2 * self.audio_samples(frames, fps)


def track_sample(
    track_id: str, fields: Mapping[str, np.ndarray], fps: float, meta: Mapping[str, Any]
) -> Sample:
    """Tracks are named `<recording>:<entity>`, and those of one recording form a group."""
    meta = {**meta, "speaking_ratio": float(fields["labels"].mean())}
    return Sample(track_id, fields, fps=fps, group=track_id.rsplit(":", 1)[0] or None, meta=meta)


def parse_labels(cell: str, known: Mapping[str, int] = LABELS) -> np.ndarray:
    """A list of labels in one cell: `[0, 1, 1]`, `0 1 1` or `011`."""
    words = re.sub(r"""[][(),;|'"]""", " ", cell.lower()).split()
    if len(words) == 1 and words[0].isdecimal():
        words = list(words[0])
    if not words:
        raise SampleError("it has no labels. Give one for each frame, as in [0, 1, 1].")
    try:
        return np.array([known[word] for word in words], np.uint8)
    except KeyError as error:
        raise SampleError(
            f"{shorten(error.args[0])} is not a label. Give 0 or 1 for each frame, as in [0, 1, 1]."
        ) from None


def check_fps(fps: float) -> float:
    if not 0.1 <= fps <= 1000:
        raise SampleError(f"its frame rate is {fps:g}. Give frames a second, 0.1 to 1000.")
    return float(fps)


@dataclass(frozen=True)
class ImageTrack:
    """A folder with one numbered image for each label. Gaps in the numbers are gaps in time."""

    folder: SourcePath
    names: list[str]
    start: float
    rows: np.ndarray  # for each stored frame, the image and the label that it shows

    @classmethod
    def pair(
        cls, folder: SourcePath, names: list[str], numbers: np.ndarray, *, labels: int, fps: float
    ) -> "ImageTrack":
        if not names:
            raise SampleError(
                f"{abridged(str(folder))} is missing or has no images. Correct the path."
            )
        if len(names) != labels:
            raise SampleError(
                f"{folder} has {len(names)} images for {labels} labels, so they can't be paired. "
                "Restore the missing images, or correct the labels."
            )
        steps, start = np.diff(numbers), 0.0
        if not steps.all():
            raise SampleError(f"{folder / names[steps.argmin()]} has a twin. Remove one of them.")
        if (numbers % 1).any() and (len(names) == 1 or abs(steps.min() - 1 / fps) < 0.011):
            times, start = numbers, float(numbers[0])
        elif len(names) > 1 and steps.min() == 1:
            times = numbers / fps
        else:  # Neither seconds nor frame numbers, so they tell only the order.
            times = np.arange(labels) / fps
        for late in np.flatnonzero(np.diff(times) > timing.MAX_GAP_SECONDS)[:1]:
            raise SampleError(f"{folder / names[late + 1]}: {timing.LONG_GAP}")
        return cls(folder, names, start, timing.nearest_rows(timing.frame_numbers(times, fps)))

    def faces(self, form: FaceFormat) -> np.ndarray:
        faces = form.read_images(self.folder, self.names)
        return faces if np.array_equal(self.rows, np.arange(len(faces))) else faces[self.rows]
