"""Telling whether files have changed, by their size and their ETag or time, without reading them.

A stamp is a short text that changes with its file. That of a folder covers every file below it.
"""

import bisect
import contextlib
import itertools
import os
import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from streamdata.errors import MissingFileError, StorageError
from streamdata.format.checksums import digest
from streamdata.storage.files import Version
from streamdata.storage.store import Store
from streamdata.threads import in_parallel

ABSENT = ""

_S3_BUCKET = re.compile(r"s3a?://[^/]+")
_FEW_FILES = 4  # are asked for one by one
_LISTED_FOR_EACH = 200  # A listing that is longer than this for each wanted file does not pay.


def stamp_of(version: Version) -> str:
    etag = version.etag and version.etag.strip('"')
    return f"{version.size} {etag or version.modified}"


def local_stamp(path: str) -> str:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return folder_stamp(Store(path))
    except (OSError, ValueError, StorageError):
        return ABSENT
    return stamp_of(Version(status.st_size, status.st_mtime))


def folder_stamp(store: Store, folder: str = "") -> str:
    listed = sorted(store.versions(folder))
    # A disk's ETag is the inode, which two machines may number differently.
    return _joined((n, v._replace(etag=None) if store.is_local else v) for n, v in listed)


def _joined(listed: Iterable[tuple[str, Version]]) -> str:
    text = "".join(f"{name!r} {stamp_of(version)}\n" for name, version in listed)
    return digest(text.encode()) if text else ABSENT


def stamps(
    urls: Iterable[str], options: Mapping[str, Any] | None, **settings: Any
) -> dict[str, str]:
    """The stamp of each absolute path or URL. `options` and `settings` are those of a `Store`."""
    found, by_place = {}, defaultdict(list)
    for url in dict.fromkeys(urls):
        if "://" not in url:
            found[url] = local_stamp(url)
        else:
            bucket = _S3_BUCKET.match(url)
            by_place[bucket[0] if bucket else posixpath.dirname(url)].append(url)
    for together in by_place.values():
        folder = os.path.commonprefix(together).rpartition("/")[0]  # noqa: RUF071
        names = [url[len(folder) + 1 :] for url in together]
        found |= zip(together, stamps_in(Store(folder, options, **settings), names), strict=True)
    return found


def stamps_in(store: Store, names: Sequence[str]) -> list[str]:
    """The stamps of these names in a store. On S3, one listing tells a thousand."""
    if store.is_local:
        return [local_stamp(store.path(name)) for name in names]
    if _S3_BUCKET.match(store.url) and len(names) > _FEW_FILES:
        most = _LISTED_FOR_EACH * len(names)
        with contextlib.suppress(StorageError):  # Some keys may read, but not list.
            if len(listed := sorted(itertools.islice(store.versions(), most))) < most:
                return [_stamp_in_listing(listed, name) for name in names]
    return list(in_parallel(partial(_asked_stamp, store), names, threads=32))


def _stamp_in_listing(listed: Sequence[tuple[str, Version]], name: str) -> str:
    at = bisect.bisect_left(listed, (name,))
    if at < len(listed) and listed[at][0] == name:
        return stamp_of(listed[at][1])
    # "0" is the character after "/".
    first, stop = (bisect.bisect_left(listed, (name + end,)) for end in "/0")
    return _joined((path[len(name) + 1 :], version) for path, version in listed[first:stop])


def _asked_stamp(store: Store, name: str) -> str:
    with contextlib.suppress(MissingFileError):
        return stamp_of(store.version(name))
    with contextlib.suppress(StorageError):  # HTTP has no folders.
        return folder_stamp(store, name)
    return ABSENT
