"""`.npy` and `.npz` files, read without pickles and within a limit on their unpacked size."""

import contextlib
import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from streamdata.dtypes import kind_of
from streamdata.errors import DamageError, SampleError, suggest
from streamdata.format.npy import NpyHeader, read_header
from streamdata.sources.readers.paths import SourcePath

MAX_ARRAY_BYTES = 8 << 30
_WHOLE_FETCH = 32 << 20  # Below this, one request beats the several that a zip's layout needs.
_DAMAGE = (
    ValueError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def npy_header(place: SourcePath) -> NpyHeader:
    with place.open() as file, _readable(str(place)):
        return _header(file, str(place))


def read_npy(place: SourcePath) -> np.ndarray:
    """The array; mapped if it is local, so that a slice of a long recording reads only that."""
    with place.open() as file, _readable(str(place)):
        header = _header(file, str(place))
        if place.is_local and header.nbytes:
            return np.asarray(np.load(place.url, "r", allow_pickle=False)).view(header.dtype)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False).view(header.dtype)


class Npz:
    """An open `.npz`. Only the arrays that are asked for are unpacked."""

    def __init__(self, archive: zipfile.ZipFile, file: str) -> None:
        self._archive, self.file = archive, file
        self.sizes = {
            member.filename.removesuffix(".npy"): member.file_size
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        if sum(self.sizes.values()) > MAX_ARRAY_BYTES:
            raise _too_large(file)

    def __contains__(self, key: str) -> bool:
        return key in self.sizes

    def header(self, key: str) -> NpyHeader:
        if key not in self:
            raise SampleError(f"{self.file} has no array {key!r}. {suggest(key, self.sizes)}")
        with _readable(self.file), self._archive.open(f"{key}.npy") as member:
            header = _header(member, f"Array {key!r} of {self.file}")
            if header.nbytes > self.sizes[key]:
                raise EOFError(f"array {key!r} is cut short")
            return header

    def __getitem__(self, key: str) -> np.ndarray:
        dtype = self.header(key).dtype
        with _readable(self.file), self._archive.open(f"{key}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False).view(dtype)


@contextlib.contextmanager
def open_npz(place: SourcePath) -> Iterator[Npz]:
    with place.open() as file:
        small = not place.is_local and getattr(file, "size", math.inf) < _WHOLE_FETCH
        with _readable(str(place)):
            archive = zipfile.ZipFile(io.BytesIO(file.read()) if small else file)
        with archive:
            yield Npz(archive, str(place))


def _header(file: IO[bytes], name: str) -> NpyHeader:
    try:
        header = read_header(file, name)
    except DamageError:
        raise ValueError("it has no valid .npy header") from None
    dtype = header.dtype
    if kind_of(dtype) not in "biuf":
        held = "pickled objects, which are never loaded" if dtype.hasobject else f"dtype {dtype}"
        raise SampleError(f"{name} holds {held}. Save it as a plain array of numbers.")
    if header.nbytes > MAX_ARRAY_BYTES:
        raise _too_large(name)
    return header


def _too_large(name: str) -> SampleError:
    return SampleError(f"{name} unpacks to more than {MAX_ARRAY_BYTES >> 30} GiB. Split it.")


@contextlib.contextmanager
def _readable(file: str) -> Iterator[None]:
    try:
        yield
    except SampleError:
        raise
    except _DAMAGE as error:
        raise SampleError(f"{file} is damaged or not from NumPy: {error}. Save it again.") from None
