"""What a store hands out and takes in."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple, Self


class File(NamedTuple):
    """A file as its manifest describes it."""

    name: str
    size: int
    digest: str | None = None


class Upload:
    """A file being written. Nothing shows under its name until `commit`."""

    def __init__(
        self, file: BinaryIO, publish: Callable[[], None], clean_up: Callable[[], None]
    ) -> None:
        self.file = file
        self._publish = publish
        self._clean_up = clean_up

    def commit(self) -> None:
        try:
            self.file.flush()
            self._publish()
        finally:
            self.discard()

    def discard(self) -> None:
        self.file.close()
        self._clean_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.commit()
        else:
            self.discard()
