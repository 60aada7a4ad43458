"""A folder on Google Cloud Storage, through gcsfs."""

import contextlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import numpy as np

from streamdata.storage.attempts import Attempt, Refused
from streamdata.storage.downloader import Downloader
from streamdata.storage.filesystem import Filesystem
from streamdata.storage.replies import RangeRequest, Reply


class GoogleStorage(Filesystem):
    """A read is one request with gcsfs's login, since the reply's headers give the version too."""

    def __init__(self, url: str, options: Mapping[str, Any], timeout: float) -> None:
        super().__init__(url, options, timeout)
        session = options.get("session_kwargs")
        self._downloader = Downloader({"client_kwargs": session} if session else {})
        self._direct = True

    def _get(self, want: RangeRequest, out: np.ndarray | None) -> Attempt[Reply]:
        if self._direct:
            url, headers = yield from self._blocking(lambda fs: self._request(fs, want.name))
            with contextlib.suppress(Refused), self._translated():
                return (yield from self._downloader.get(url, headers, want, out))
        # gcsfs has the last word: it knows other ways to read, and explains a missing setting.
        reply = yield from super()._get(want, out)
        self._direct = False
        return reply

    def _request(self, fs: Any, name: str) -> tuple[str, dict[str, str]]:
        """The file's URL, and the headers of a login that is renewed if it is due."""
        url, headers = fs.url(self._locate(name)), dict[str, str]()
        if payer := fs.requester_pays:
            url += f"&userProject={quote(payer if isinstance(payer, str) else fs.project)}"
        fs.credentials.apply(headers)
        return url, headers
