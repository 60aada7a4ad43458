"""What a listing says of a clip, before any media file is opened."""

import contextlib
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, cast

from streamdata.errors import SampleError
from streamdata.format.intervals import Interval
from streamdata.media import MediaFile
from streamdata.sources.readers.media_cells import Cell, read_cell
from streamdata.sources.readers.media_files import IMAGE_SUFFIXES, open_media
from streamdata.sources.readers.paths import SourcePath, suffix, without_query

_HELD_BYTES = 16 << 20  # A larger member of a tar waits on disk while it is read.
_MOST_CELL_BYTES = 2 << 30
NAMELESS = "<"  # A cell whose table gives it no name goes by its column, as in <audio>.


class ClipFile(NamedTuple):
    """A file, a member of a tar, or a table's cell. A relative `path` starts at the root."""

    path: str
    member: str = ""
    offset: int = 0  # or the number of the cell's row
    size: int = 0  # of the member
    cell: Cell | None = None

    @property
    def suffix(self) -> str:
        return suffix(self.member or self.path)

    @property
    def base(self) -> str:
        return posixpath.basename(self.member or without_query(self.path))

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.member or without_query(self.path))

    @property
    def is_still(self) -> bool:
        return self.suffix in IMAGE_SUFFIXES

    def name(self, root: SourcePath) -> str:
        if self.cell:
            return f"{self.member} in {root / self.path}, row {self.offset},"
        return f"{self.member} in {self.path}" if self.member else str(root / self.path)

    def byte_count(self, root: SourcePath) -> int:
        if self.cell:
            return len(self.read(root, limit=_MOST_CELL_BYTES))
        return self.size if self.member else (root / self.path).size()

    def read(self, root: SourcePath, *, limit: int) -> bytes:
        if self.cell:  # One that holds no bytes names a file.
            data = read_cell(table := root / self.path, self.cell)
            if data is None and self.member.startswith(NAMELESS):
                return b""
            return (table.parent / self.member).read(limit=limit) if data is None else data
        if not self.member:
            return (root / self.path).read(limit=limit)
        if self.size > limit:
            raise SampleError(f"{self.name(root)} is larger than the limit of {limit:,} bytes.")
        with (root / self.path).open() as tar:
            tar.seek(self.offset)
            return tar.read(self.size)

    @contextlib.contextmanager
    def open(self, root: SourcePath, *, by_range: bool = False) -> Iterator[MediaFile]:
        """A remote file is downloaded first, unless `by_range` says that little will be read."""
        if self.cell:
            with MediaFile(self.read(root, limit=_MOST_CELL_BYTES), self.name(root)) as file:
                yield file
        elif self.member:
            with tempfile.SpooledTemporaryFile(_HELD_BYTES) as copy:
                with (root / self.path).open() as tar:
                    tar.seek(self.offset)
                    for done in range(0, self.size, _HELD_BYTES):
                        copy.write(tar.read(min(_HELD_BYTES, self.size - done)))
                with MediaFile(cast(BinaryIO, copy), self.name(root)) as file:
                    yield file
        elif by_range:
            with (root / self.path).open() as stream, MediaFile(stream, self.name(root)) as file:
                yield file
        else:
            with open_media(root / self.path) as file:
                yield file


class Recording(NamedTuple):
    """The files that a clip is, or is cut from."""

    media: ClipFile
    sound: ClipFile | None = None  # takes the place of the media's own
    channels: tuple[int, ...] | None = None  # whose mean is taken; None for all


class Clip(NamedTuple):
    """With an `end` but no `start`, the end is a rounded length and may mean the whole file."""

    id: str
    recording: Recording
    meta: dict[str, Any]  # with `text`, which may be None, and `folder`
    notes: tuple[ClipFile, ...] = ()  # transcripts, and files of meta or of intervals
    start: float | None = None
    end: float | None = None
    group: str | None = None
    intervals: tuple[tuple[str, Sequence[Interval]], ...] = ()  # by field, on the file's clock
    lists: tuple[ClipFile, ...] = ()  # that gave its text or intervals, among those of other clips


ClipRow = tuple[str, str, Callable[[], Clip]]  # as `items_of_rows` takes them


class ClipList(NamedTuple):
    root: SourcePath
    rows: list[ClipRow]
    lasting: bool = True  # Unzipped tars go with the job.
    seen: Sequence[ClipFile] = ()  # the files and members that the listing came across
    read: Sequence[ClipFile] = ()  # the lists and manifests that it read
    paired: bool = False  # Its clips already have all their side files.
    account: Sequence[str] = ()  # what was made of its columns
    # Where it is a stretch of a long listing: the paths just outside it, and the other stretches.
    edges: Sequence[str] = ()
    later: "Iterator[ClipList] | None" = None


def without_suffix(path: str) -> str:
    return posixpath.splitext(path)[0]


def shortenings(name: str) -> Iterator[str]:
    """`a.en`, then `a`. But `a.1` is another clip than `a`."""
    yield name
    stem, ending = posixpath.splitext(name)
    if ending[1:2].isalpha():
        yield from shortenings(stem)
