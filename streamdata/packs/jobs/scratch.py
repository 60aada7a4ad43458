"""A job's folder in TMPDIR."""

import contextlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator

from streamdata.errors import PackError
from streamdata.format.checksums import digest
from streamdata.storage import Store
from streamdata.storage.files import disk_errors


@contextlib.contextmanager
def scratch_folder(kind: str, out: str, *, keep: bool = False) -> Iterator[Store]:
    """A folder that is the same for each run towards `out`, so a killed one leaves no litter.

    `kind` says what it holds. With `keep`, that stays until a run succeeds.
    """
    name = f"streamdata-{digest(repr([kind, os.getuid(), out]).encode())[:16]}"
    path = os.path.join(tempfile.gettempdir(), name)
    with disk_errors("write", f"{path} (TMPDIR moves it)"):
        os.makedirs(path, 0o700, exist_ok=True)
        if os.lstat(path).st_uid != os.getuid():
            raise PackError(f"{path} belongs to another user. Set TMPDIR to a folder of yours.")
    work = Store(path)
    with work.lock():
        work.clear_debris()
        try:
            yield work
            keep = False
        finally:
            if keep and work.list():
                warnings.warn(f"The {kind} stay in {path} for the next run.", stacklevel=1)
            else:
                shutil.rmtree(path, ignore_errors=True)
