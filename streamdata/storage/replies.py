"""What a read asks for, and what HTTP replies to it mean, whichever client made it."""

import functools
import re
import tarfile
import zipfile
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

import numpy as np

from streamdata.storage.attempts import Refused, Suspect, Transient, Unreachable
from streamdata.storage.files import LOCAL_ADVICE, Version

IGNORED_RANGE = (
    "the server ignores the Range header. Serve the files from one that honours it, "
    "or copy them to disk"
)
DENIED = "Check the credentials, their permissions, the region and this machine's clock."
# With these codes, a status below 500 is worth another try. They include all that botocore retries.
_BUSY_CODES = {
    "BadDigest",
    "BandwidthLimitExceeded",
    "ConditionalRequestConflict",
    "EC2ThrottledException",
    "IncompleteBody",
    "InternalError",
    "LimitExceededException",
    "OperationAborted",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "RequestTimeoutException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
    "XAmzContentSHA256Mismatch",
}
_MISTAKES = (
    AttributeError,
    ImportError,
    IsADirectoryError,
    NotADirectoryError,
    NotImplementedError,
    TypeError,
    ValueError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


class RangeRequest(NamedTuple):
    """Bytes `start` to `stop` of a file. An empty range asks for its version alone.

    With `whole`, it asks for all of the file unless that is longer than `stop`.
    """

    name: str
    start: int = 0
    stop: int = 0
    whole: bool = False
    tried: list[str] | None = None  # the addresses that its tries have gone to, in order

    @property
    def range(self) -> str | None:
        return None if self.whole else f"bytes={self.start}-{max(self.stop - 1, 0)}"

    @property
    def headers(self) -> dict[str, str]:
        return {"Accept-Encoding": "identity"} | ({"Range": self.range} if self.range else {})

    def length(self, size: int | None) -> int:
        """How many bytes answer this, of a file of `size` bytes."""
        if size is None or (self.whole and size > self.stop):
            return 0
        return max(0, min(self.stop, size) - self.start)


class Reply(NamedTuple):
    """`data` is shorter than asked only where `version.size` explains it."""

    data: np.ndarray
    version: Version


@functools.lru_cache(4096)
def _timestamp(date: str) -> float | None:
    parts = parsedate_tz(date)
    return mktime_tz(parts) if parts else None


def version_of(want: RangeRequest, status: int, headers: Mapping[str, str]) -> Version:
    """Checks that a reply with status 200, 206 or 416 holds the range that was asked for."""
    length = headers.get("content-length", "")
    size = int(length) if length.isdecimal() else None
    if status == 416:  # The file ends before the range begins.
        total = headers.get("content-range", "").rpartition("/")[2]
        size = int(total) if total.isdecimal() else (None if want.start else 0)
    elif status == 206:
        span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("content-range", ""))
        if span is None:
            raise Suspect("the server sent a range without saying which")
        first, last, size = map(int, span.groups())
        if want.stop and (first, last + 1 - first) != (want.start, want.length(size)):
            raise Suspect("the server sent another range than the one asked for")
    elif not want.whole and (size is None or (want.stop and want.length(size) != size)):
        raise Suspect(IGNORED_RANGE)
    return Version(size, _timestamp(headers.get("last-modified", "")), headers.get("etag"))


def failure(status: int, code: str = "", message: str = "") -> Exception:
    """The exception for an HTTP status, given S3's error code and message if there are any."""
    detail = ": ".join(filter(None, (code, message.rstrip("."))))
    said = f"the server answered {status}" + (f" ({detail})" if detail else "")
    if status == 507 or code == "XMinioStorageFull":
        return Refused(f"{said}. The store is full: free some space and run again.")
    if (status >= 500 and status != 501) or status in (408, 429) or code in _BUSY_CODES:
        return Transient(said)
    if code == "NoSuchBucket":
        return Refused(f"{said}. Check the bucket's name and the endpoint.")
    if status == 404:
        return FileNotFoundError()
    if status in (401, 403):
        return Refused(f"access is denied: {said}. {DENIED}")
    return Refused(f"{said}. Check the URL and storage_options.")


def classify(error: Exception) -> Exception:
    """Whether an exception from a filesystem is worth another try."""
    said = f"{type(error).__name__}: {error}".rstrip(": .")
    if status := _status_of(error):
        return failure(status)
    # gcsfs has only that word for a 403.
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        return Refused(f"access is denied ({said.splitlines()[0]}). {DENIED}")
    if advice := LOCAL_ADVICE.get(getattr(error, "errno", None) or 0):
        return Refused(f"{said}. {advice}")
    if isinstance(error, _MISTAKES):
        return Refused(f"{said}. Check the URL and storage_options.")
    return Unreachable(said)


def _status_of(error: Exception) -> int | None:
    """The HTTP status behind an exception, wherever its library keeps that."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None
