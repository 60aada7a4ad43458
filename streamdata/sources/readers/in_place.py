"""What a pack must know of a media file to read it where it lies."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from streamdata.codecs import SourceFile
from streamdata.codecs.sound.copying import CopyableSound
from streamdata.codecs.video.copying import CopyableVideo
from streamdata.errors import DamageError, SampleError
from streamdata.format.manifest import is_plain_root
from streamdata.media.files import Header
from streamdata.media.mp4_boxes import Read
from streamdata.media.mp4_headers import FIRST_BYTES, Mp4Headers
from streamdata.sources.readers.paths import SourcePath
from streamdata.storage.files import Version
from streamdata.storage.process import PerProcess
from streamdata.storage.sources import local_stamp, remote_stamp
from streamdata.storage.stamps import stamp_of

T = TypeVar("T")

# Threads are for the round trips. If they all parsed at once, they would fight over the GIL.
_TURN = PerProcess(threading.Lock)

NOT_PLAIN = "its container does not keep its packets as they are"
NO_ADDRESS = "it has no lasting address"


class Sighting(NamedTuple):
    """`origin` is None for a file that a pack can't name. The rest is what its headers alone tell.

    A stream that is None here can still be taken from the whole file, with `origin.checked()`.
    """

    origin: SourceFile | None = None
    header: Header | None = None
    video: CopyableVideo | None = None
    sound: CopyableSound | None = None
    note: str = ""  # the file's stamp, as a job notes it


def sight(
    place: SourcePath,
    name: str,
    member: tuple[int, int] | None = None,
    *,
    scan: bool,
    keep_hdr: bool = False,
    channels: Sequence[int] | None = None,
) -> Sighting:
    """Of a file, or of the `member` of a tar that has this offset and size."""
    if place.query or not is_plain_root(place.url) or not place.url.isprintable():
        return Sighting()
    offset = member[0] if member else 0
    with _opened(place, offset) as (origin, version, head, read), _TURN.value:
        size = member[1] if member else origin.size
        bare = Sighting(origin, note=stamp_of(version))
        if scan or not (version.etag or version.modified):  # Only checksums would show a change.
            return bare
        try:
            headers = Mp4Headers(name, size, head[:size], lambda at, n: read(offset + at, n))
        except SampleError:
            return bare

        def taken(kind: str, make: Callable[[], T]) -> T | None:
            with contextlib.suppress(SampleError):  # The whole file will say more.
                return make() if kind in headers.tracks else None
            return None

        with contextlib.closing(headers):
            video = taken("video", lambda: CopyableVideo(headers, origin, keep_hdr=keep_hdr))
            sound = taken("audio", lambda: CopyableSound(headers, origin, channels))
        return bare._replace(header=headers.header, video=video, sound=sound)


@contextlib.contextmanager
def _opened(place: SourcePath, offset: int) -> Iterator[tuple[SourceFile, Version, bytes, Read]]:
    """Also its first bytes from `offset` on, and a way to others."""
    if place.is_local:
        with place.open() as file:
            status = os.fstat(fd := file.fileno())
            origin = SourceFile(place.url, status.st_size, local_stamp(place.url, fd), offset)
            version, head = (
                Version(status.st_size, status.st_mtime),
                os.pread(fd, FIRST_BYTES, offset),
            )
            yield origin, version, head, lambda start, size: os.pread(fd, size, start)
        return
    head, version = place.read_range(offset, FIRST_BYTES)

    def read(start: int, size: int) -> bytes:
        _TURN.value.release()
        try:
            data, now = place.read_range(start, size)
        finally:
            _TURN.value.acquire()
        if now.content != version.content:
            raise DamageError(f"{place} was replaced while it was being read. Run again.")
        return data

    origin = SourceFile(place.url, version.size or 0, remote_stamp(place.url, version), offset)
    yield origin, version, head, read
