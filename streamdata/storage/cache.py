"""A local cache of remote files."""

import os


class Cache:
    def __init__(self, folder: str | os.PathLike[str], limit_bytes: int) -> None:
        self.folder = os.fspath(folder)
        self.limit_bytes = limit_bytes
