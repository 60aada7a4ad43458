"""Other people's tars as a passing pack, for `convert`. Compressed ones are unzipped first."""

import bz2
import contextlib
import gzip
import lzma
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from streamdata.errors import DamageError, MissingFileError, PackError
from streamdata.layouts.tar_scan import compression_of
from streamdata.packs.jobs.fingerprint import fingerprint
from streamdata.packs.jobs.scratch import scratch_folder
from streamdata.packs.jobs.tars.indexing import index_tars
from streamdata.packs.jobs.tars.tar_listing import locate
from streamdata.packs.reading.pack import Pack, Url, open
from streamdata.storage import Store
from streamdata.storage.files import disk_errors
from streamdata.storage.spot_checks import spot_digest
from streamdata.threads import in_parallel

FREE_BYTES, MAX_EXPANSION = 256 << 20, 200

_OPENERS: dict[str | None, Callable[[Any], Any]] = {
    None: contextlib.nullcontext,
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
}
_TAR_NAME = re.compile(r"\.(tar(\.\w+)?|tgz|tbz2|txz)\}?$", re.IGNORECASE)


def names_tars(url: Url) -> bool:
    """Whether this is a tar, or a brace pattern of tars, rather than a pack."""
    return bool(_TAR_NAME.search(os.fspath(url))) and not os.path.isdir(url)


@contextlib.contextmanager
def passing_pack(
    url: Url,
    out: Url,
    *,
    fps: float | None,
    storage_options: Mapping[str, Any] | None,
    progress: bool,
) -> Iterator[Pack]:
    """A temporary pack over these tars, for a job that writes to `out`."""
    with contextlib.ExitStack() as stack:
        source, names = stack.enter_context(
            plain_tars([url], out, storage_options, progress=progress)
        )
        pack = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="streamdata-", ignore_cleanup_errors=True)
        )
        tars = [source.path(name) for name in names]
        index_tars(tars, pack, fps=fps, storage_options=storage_options, progress=progress)
        yield open(pack, storage_options=storage_options, allow_external=True)


@contextlib.contextmanager
def plain_tars(
    urls: Sequence[Url], out: Url, storage_options: Mapping[str, Any] | None, *, progress: bool
) -> Iterator[tuple[Store, list[str]]]:
    """The folder that holds these tars uncompressed during a job towards `out`, and their names."""
    source, names = locate(urls, storage_options)
    if not any(_compression(source, name) for name in names):
        yield source, names
        return
    with scratch_folder("unzipped tars", Store(out, storage_options).url, keep=True) as work:
        list(in_parallel(partial(_unzip_once, source, work), names, bar="tar" if progress else ""))
        yield Store(work.path("tars")), names


def _unzip_once(source: Store, work: Store, name: str) -> None:
    """Unzip a tar into `tars/`, unless a note in `done/` says that this version of it is there."""
    version, note = source.version(name), f"done/{name}"
    with source.open(name) as file:
        origin = [source.path(name), version, spot_digest(file, version.size or 0)]
    wanted = fingerprint(origin).encode()
    with contextlib.suppress(MissingFileError):
        if work.read_bytes(note, limit=len(wanted)) == wanted and work.size(f"tars/{name}"):
            return
        work.write_bytes(note, b"")  # It must not vouch for the tar that comes now.
    _unzip(source, name, Store(work.path("tars")))
    work.write_bytes(note, wanted)


def _compression(store: Store, name: str) -> str | None:
    with store.open(name) as file:
        return compression_of(file)


def _unzip(source: Store, name: str, target: Store) -> None:
    path, room = source.path(name), FREE_BYTES + MAX_EXPANSION * source.size(name)
    with source.open(name) as file, target.create(name) as upload:
        if (compression := compression_of(file)) not in _OPENERS:
            raise PackError(f"{path} is compressed with {compression}. Decompress it first.")
        file.seek(0)
        with _OPENERS[compression](file) as plain:
            while piece := _read(plain, path):
                if (room := room - len(piece)) < 0:
                    raise PackError(
                        f"{path} unzips to over {MAX_EXPANSION} times its size. If you trust it, "
                        "decompress it yourself first."
                    )
                with disk_errors("write", f"{target.path(name)} (TMPDIR moves it)"):
                    upload.file.write(piece)


def _read(plain: Any, path: str) -> bytes:
    try:
        return plain.read(1 << 20)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DamageError(f"{path} can't be unzipped: {error}. Copy it again.") from None
