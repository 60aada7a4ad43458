"""Face pictures in their stored form, from video frames, image files and arrays."""

import itertools
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from streamdata.errors import ConfigError, SampleError
from streamdata.media import Picture
from streamdata.sources.readers.paths import SourcePath

MAX_IMAGE_BYTES = 64 << 20
_BATCH, _MAX_THREADS = 12, 8
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)\.[A-Za-z]+$", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class FaceFormat:
    """Square, grey or RGB, with `margin` times the box's width and height added on each side."""

    size: int = 112
    color: bool = False
    margin: float = 0.0

    def __post_init__(self) -> None:
        if not 1 <= self.size <= 4096:
            raise ConfigError(f"The face size is {self.size}. Give 1 to 4096 pixels.")
        if not 0 <= self.margin <= 2:
            raise ConfigError(f"The margin is {self.margin}. Give a share of the box, 0 to 2.")

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3) if self.color else (self.size, self.size)

    def empty(self, frames: int) -> np.ndarray:
        return np.empty((frames, *self.shape), np.uint8)

    def fit(self, image: np.ndarray, out: np.ndarray) -> None:
        """Turn a grey or RGB image to the stored colour, then resize it bilinearly."""
        if self.color != (image.ndim == 3):
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if self.color else cv2.COLOR_RGB2GRAY)
        cv2.resize(image, (self.size, self.size), dst=out, interpolation=cv2.INTER_LINEAR)

    def crop(self, picture: Picture, box: Sequence[float], out: np.ndarray) -> None:
        """Fit the part of a frame within corners in 0..1, truncated to pixels."""
        x1, y1, x2, y2 = box
        rows = self._pixels(y1, y2, picture.converter.height)
        columns = self._pixels(x1, x2, picture.converter.width)
        self.fit(picture.crop(rows, columns), out)

    def _pixels(self, low: float, high: float, extent: int) -> slice:
        margin = self.margin * (high - low)
        first = min(max(int((low - margin) * extent), 0), extent - 1)
        return slice(first, max(int((high + margin) * extent), first + 1))

    def read_images(self, folder: SourcePath, names: Sequence[str]) -> np.ndarray:
        """Decodes on as many threads as OpenCV may use, which is one in a job's busy workers."""
        faces, files = self.empty(len(names)), folder.read_each(names, limit=MAX_IMAGE_BYTES)

        def decode(first: int, batch: list[bytes]) -> None:
            for position, data in enumerate(batch, first):
                if (image := self._decode(data)) is None:
                    file = folder / names[position]
                    raise SampleError(f"{file} is truncated, or is no image. Replace it.")
                self.fit(image, faces[position])

        starts = range(0, len(names), _BATCH)
        batches = (list(itertools.islice(files, _BATCH)) for _ in starts)
        threads = min(cv2.getNumThreads(), len(starts), _MAX_THREADS)
        with ThreadPoolExecutor(max(threads, 1)) as pool:
            list((pool.map if threads > 1 else map)(decode, starts, batches))
        return faces

    def _decode(self, data: bytes) -> np.ndarray | None:
        # Some builds paint the missing part of a truncated JPEG grey, and say nothing.
        if data.startswith(b"\xff\xd8") and data.rfind(b"\xff\xd9") < 0:
            return None
        mode = cv2.IMREAD_COLOR if self.color else cv2.IMREAD_GRAYSCALE
        try:
            image = cv2.imdecode(np.frombuffer(data, np.uint8), mode)
        except cv2.error:
            return None
        if image is None or not self.color:
            return image
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

    def convert(self, array: np.ndarray, file: str) -> np.ndarray:
        if array.ndim == 4 and array.shape[3] == 1:
            array = array[..., 0]
        is_frames = array.ndim == 3 or (array.ndim == 4 and array.shape[3] == 3)
        if array.dtype != np.uint8 or not is_frames or not array.size:
            raise SampleError(
                f"{file} is {array.dtype} of shape {array.shape}. Faces are uint8, "
                "[T, H, W] or RGB [T, H, W, 3]."
            )
        if array.shape[1:] == self.shape:
            return array
        faces = self.empty(len(array))
        for image, face in zip(array, faces, strict=True):
            self.fit(np.ascontiguousarray(image), face)
        return faces


def numbered_images(folder: SourcePath) -> tuple[list[str], np.ndarray]:
    """The images in a folder, in order of the number that ends each name, and those numbers."""
    folder.note_folder()
    found = []
    for name in folder.names():
        if name.lower().endswith(_IMAGE_SUFFIXES):
            if (number := _NUMBER.search(name)) is None:
                raise SampleError(
                    f"{folder / name} has no number in its name. Rename or remove it."
                )
            found.append((float(number[1]), name))
    found.sort()
    return [name for _, name in found], np.array([number for number, _ in found])
