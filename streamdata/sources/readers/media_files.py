"""Opening a corpus's video and sound files, wherever they lie."""

import contextlib
from collections.abc import Iterator

from streamdata.errors import SampleError
from streamdata.media import MediaFile
from streamdata.sources.readers.paths import SourcePath

# These only help to find files. What a file holds is told by its content.
VIDEO_SUFFIXES = (
    *(".mp4", ".mkv", ".webm", ".mov", ".m4v", ".avi", ".flv", ".f4v", ".wmv", ".asf", ".3gp"),
    *(".3g2", ".ogv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob", ".mxf", ".dv", ".nut"),
    *(".rm", ".rmvb", ".y4m", ".h264", ".hevc"),
)
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".aac", ".oga", ".mka", ".m4b", ".wma"),
    *(".aif", ".aiff", ".au", ".caf", ".sph", ".amr", ".ac3", ".mp2", ".w64", ".wv", ".ape"),
)
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
ALL_SUFFIXES = (*VIDEO_SUFFIXES, *SOUND_SUFFIXES, *IMAGE_SUFFIXES)
_NPY_MAGIC = b"\x93NUMPY"


@contextlib.contextmanager
def open_media(place: SourcePath) -> Iterator[MediaFile]:
    with place.on_disk() as path, MediaFile(path, str(place)) as file:
        yield file


def sure_seconds(place: SourcePath, *kinds: str) -> float:
    """The length in its header, if that can be read and lists these streams; else 0."""
    with contextlib.suppress(SampleError), place.open() as stream, MediaFile(stream) as file:
        header = file.header()
        return header.seconds if header.kinds.issuperset(kinds) else 0.0
    return 0.0


def is_npy(file: MediaFile) -> bool:
    return file.read(0, len(_NPY_MAGIC)) == _NPY_MAGIC
