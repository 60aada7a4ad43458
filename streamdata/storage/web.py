"""A read-only folder behind http:// or https://."""

from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import quote, urlsplit

import numpy as np

from streamdata.errors import StorageError
from streamdata.storage.attempts import Attempt
from streamdata.storage.connections import origin_of
from streamdata.storage.downloader import Downloader
from streamdata.storage.remote import Remote
from streamdata.storage.replies import RangeRequest, Reply

_URL_SYNTAX = "/%:@!$&'()*+,;=?"


class Web(Remote):
    """The root is a URL as a browser takes it: `%20` is a space, and a query goes to each file."""

    def __init__(self, url: str, options: Mapping[str, Any], timeout: float) -> None:
        super().__init__(url, options, timeout)
        try:
            parts = urlsplit(url)
            origin_of(parts)
        except ValueError:
            raise StorageError(f"{self.url} is not a valid URL. Check its host and port.") from None
        self.url = self.url.rstrip("/")
        self._folder = (
            f"{parts.scheme}://{parts.netloc}{quote(parts.path.rstrip('/'), _URL_SYNTAX)}"
        )
        self._query = f"?{quote(parts.query, _URL_SYNTAX)}" if parts.query else ""
        self._downloader = Downloader(options)

    def _get(self, want: RangeRequest, out: np.ndarray | None) -> Attempt[Reply]:
        url = f"{self._folder}/{quote(want.name)}{self._query}"
        with self._translated():
            return (yield from self._downloader.get(url, {}, want, out))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise StorageError(
            f"{self.url} can't be listed or written over HTTP. Use a disk or an object store."
        )

    versions = check_writable = _upload = remove = _refuse
