"""A folder of files, on disk or behind any fsspec URL."""

import builtins
import contextlib
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, cast

import fsspec
import numpy as np

from streamdata.errors import DamageError, MissingFileError, PackError, StorageError
from streamdata.storage.cache import Cache
from streamdata.storage.files import File, Upload
from streamdata.storage.maps import map_descriptor


class Store:
    def __init__(
        self,
        url: str | os.PathLike[str],
        options: Mapping[str, Any] | None = None,
        *,
        cache: Cache | None = None,
        timeout: float = 900.0,
    ) -> None:
        url = os.fspath(url).removeprefix("file://")
        self.is_local = "://" not in url
        self.url = os.path.abspath(os.path.expanduser(url)) if self.is_local else url.rstrip("/")
        self.on_change: Callable[[File], None] | None = None
        self._options = dict(options or {})
        self._maps: dict[File, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_maps": {}}

    @property
    def _fs(self) -> Any:
        return fsspec.url_to_fs(self.url, **self._options)[0]

    @contextlib.contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise MissingFileError(f"{self.path(name)} does not exist.") from None
        except OSError as error:
            raise StorageError(f"{self.path(name)}: {error}") from None

    def path(self, name: str) -> str:
        return f"{self.url}/{name}"

    def counters(self) -> dict[str, int]:
        return dict.fromkeys(("requests", "retries", "hedges", "bytes_fetched", "cache_bytes"), 0)

    def read_bytes(self, name: str, *, limit: int) -> bytes:
        if self.size(name) > limit:
            raise PackError(f"{self.path(name)} is larger than the limit of {limit:,} bytes.")
        with self._errors(name):
            return self._fs.cat_file(self.path(name))

    def read_anchor(self, name: str, *, limit: int) -> bytes:
        return self.read_bytes(name, limit=limit)

    def size(self, name: str) -> int:
        with self._errors(name):
            self._fs.invalidate_cache()
            return self._fs.size(self.path(name))

    def peek(self, file: File, start: int, stop: int) -> np.ndarray | None:
        if not self.is_local:
            return None
        if file not in self._maps:
            if self.size(file.name) != file.size:
                raise DamageError(f"{self.path(file.name)} should hold {file.size:,} bytes.")
            with self.open(file.name) as stream:
                self._maps[file] = map_descriptor(stream.fileno(), file.size)
        return self._maps[file][start:stop]

    def read(
        self,
        file: File,
        start: int,
        stop: int,
        out: np.ndarray | None = None,
        cancel: threading.Event | None = None,
    ) -> np.ndarray:
        data = self.peek(file, start, stop)
        if data is None:
            with self._errors(file.name):
                path = self.path(file.name)
                body = self._fs.cat_file(path, start=start, end=stop) if stop > start else b""
            data = np.frombuffer(body, np.uint8)
        if out is None:
            return data
        out[:] = data
        return out

    def will_need(self, file: File, start: int, stop: int) -> None:
        self.peek(file, start, stop)

    def open(self, name: str) -> BinaryIO:
        with self._errors(name):
            return self._fs.open(self.path(name), "rb")

    def list(self) -> dict[str, int]:
        self._fs.invalidate_cache()
        root = self._fs._strip_protocol(self.url)
        found = self._fs.find(root, detail=True)
        return {path[len(root) + 1 :]: info["size"] for path, info in found.items()}

    def create(self, name: str) -> Upload:
        target = self.path(name)
        folder = os.path.dirname(target) if self.is_local else tempfile.gettempdir()
        os.makedirs(folder, exist_ok=True)
        spool = os.path.join(folder, f".streamdata-{uuid.uuid4().hex}")
        file = cast(BinaryIO, builtins.open(spool, "w+b"))  # noqa: SIM115

        def publish() -> None:
            with self._errors(name):
                if self.is_local:
                    shutil.move(spool, target)
                else:
                    self._fs.put_file(spool, target)

        def clean_up() -> None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(spool)

        return Upload(file, publish, clean_up)

    def write_bytes(self, name: str, data: bytes) -> None:
        with self.create(name) as upload:
            upload.file.write(data)

    def replace(self, name: str, data: bytes, *, expected: bytes | None) -> bool:
        try:
            current = self.read_bytes(name, limit=1 << 40)
        except MissingFileError:
            current = None
        if current == expected:
            self.write_bytes(name, data)
        return current == expected

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(self.path(name))

    def clear_debris(self) -> None:
        self.remove(name for name in self.list() if ".streamdata-" in name)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        if self.is_local:
            os.makedirs(self.url, exist_ok=True)
        yield
