"""Copying a remote pack's files to disk, where a shuffle would read them in small pieces."""

import shutil
from collections.abc import Iterable

import numpy as np

from streamdata.layouts.locations import DataFile
from streamdata.packs.reading.pack import Pack
from streamdata.storage import File, Store
from streamdata.storage.files import disk_errors
from streamdata.threads import in_parallel

_REQUEST_BYTES = 256 << 10  # A request takes about as long as fetching this much more.
_PIECE_BYTES = 8 << 20


def local_copies(
    pack: Pack, columns: Iterable[str], samples: np.ndarray, work: Store, *, progress: bool
) -> dict[int, DataFile]:
    """Copies in `work`, by file number. The smallest pieces come first, in half the free room."""
    files = pack.reader.files
    requests = np.zeros(len(files), np.int64)  # one for each sample that a file holds
    for name in columns:
        numbers = pack.reader.extents[name].file[samples]
        requests = np.maximum(requests, np.bincount(numbers[numbers >= 0], minlength=len(files)))
    wanted = [
        number
        for number, data in enumerate(files)
        if not data.store.is_local and data.file.size < _REQUEST_BYTES * requests[number]
    ]
    wanted.sort(key=lambda number: files[number].file.size / requests[number])
    totals = np.cumsum([files[number].file.size for number in wanted])
    wanted = wanted[: np.searchsorted(totals, shutil.disk_usage(work.url).free // 2)]

    def copy(number: int) -> DataFile:
        store, file, name = *files[number][:2], str(number)
        with work.create(name) as upload:
            for start in range(0, file.size, _PIECE_BYTES):
                piece = store.read(file, start, min(start + _PIECE_BYTES, file.size))
                with disk_errors("write", f"{work.path(name)} (TMPDIR moves it)"):
                    upload.file.write(piece.data)
        return DataFile(work, File(name, file.size))

    copies = in_parallel(copy, wanted, bar="file" if progress else "")
    return dict(zip(wanted, copies, strict=True))
