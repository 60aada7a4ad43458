"""Still images, each of which is a clip of one frame; and the pictures that are no clips."""

import contextlib
import io
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from PIL import Image, ImageOps

from streamdata.codecs import H264, CodedFile, Copy, PictureCodec
from streamdata.errors import SampleError
from streamdata.format import Column
from streamdata.format.fields import STILL_FPS
from streamdata.format.members import MAX_PIXELS
from streamdata.media.files import Header
from streamdata.sources.corpora.clips.clip import ClipFile
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.readers.paths import SourcePath

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_MOST_BYTES = 256 << 20
_ART = r"thumb(nail)?s?|posters?|previews?|covers?|fanart|banner|artwork"
_ART_NAME = re.compile(rf"({_ART}|folder|front|back|logo|teaser|albumart.*)")
_ART_FOLDER = re.compile(rf"{_ART}|scans|assets|(raw|key)?_?frames")
_ART_ENDING = re.compile(rf"([-_. ]({_ART})[-_ ]?\d*|\.[^./]*)$")


def stands_alone(clips: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a picture is a clip among these videos and sounds. All go by folded keys."""
    keys = set(clips)
    names = set(map(posixpath.basename, keys))
    has_top_level = any("/" not in key for key in keys)

    def is_clip(key: str) -> bool:
        *folders, name = key.split("/")
        return not keys or not (
            {key, _ART_ENDING.sub("", key)} & keys
            or _ART_NAME.fullmatch(name)
            or any(map(_ART_FOLDER.fullmatch, folders))
            or (folders[-1] in names if folders else not has_top_level)
        )

    return is_clip


class Still:
    """An image file, which is decoded only when its frame is asked for."""

    def __init__(self, place: ClipFile, root: SourcePath, form: ClipFormat) -> None:
        self.name, self._form = place.name(root), form
        data = place.read(root, limit=_MOST_BYTES)
        with self._readable():
            self._image = Image.open(io.BytesIO(data), formats=_FORMATS)
            width, height = self._image.size
            if width * height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
        self.header = Header({"video"}, 1 / STILL_FPS, "", height, width, STILL_FPS, 0, "", 0)
        self.size = len(data)

    def frame(self, column: Column) -> CodedFile | np.ndarray:
        """Upright, and on white where it is transparent."""
        with self._readable():
            image = ImageOps.exif_transpose(self._image)
            if image.mode.startswith("I"):  # Pillow would clip its 16 bits.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            pixels = np.asarray(image.convert("L" if self._form.grey else "RGB"))
        frames = (self._form.size.resize(pixels) if self._form.size else pixels)[None]
        codec = H264() if isinstance(column.codec, Copy) else column.codec
        # With no rate, since x264 spends few bits on a frame that is shown briefly.
        return codec.encode(frames, None) if isinstance(codec, PictureCodec) else frames

    @contextlib.contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except Image.UnidentifiedImageError:
            raise SampleError(
                f"{self.name} is none of {', '.join(_FORMATS)}. Replace it."
            ) from None
        except Exception as error:  # Each of Pillow's formats fails in its own way.
            raise SampleError(f"{self.name} can't be read: {error}. Replace it.") from None
