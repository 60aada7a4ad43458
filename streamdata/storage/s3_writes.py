"""Writing to S3: uploads in parts, conditional puts, and clearing up after a killed writer."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from streamdata.errors import MissingFileError, StorageError
from streamdata.storage.attempts import Attempt, Transient
from streamdata.storage.files import HIDDEN, Version, is_hidden
from streamdata.storage.lease import LEASE
from streamdata.storage.parts import Part, side_by_side
from streamdata.storage.remote import PIECE_BYTES, ReadPiece
from streamdata.storage.replies import failure
from streamdata.storage.s3_reads import S3Reader, error_details
from streamdata.storage.signing import is_directory_bucket

# An empty object records each key in use, which tells our open uploads from other programs'.
_MARKER = f"{HIDDEN}upload-"
_MAX_PARTS = 10_000
_CLEAN_UP_SECONDS = 0.7


class _Outcome(NamedTuple):
    """`status` is set when the server gave one of the refusals that the caller expected.

    If `repeated`, an earlier try may have taken effect although its reply was lost.
    """

    response: dict[str, Any]
    status: int | None
    repeated: bool


class S3(S3Reader):
    _quotes_etags = True

    def _call(
        self,
        action: str,
        name: str,
        method: str,
        *,
        expect: tuple[int, ...] = (),
        timeout: float | None = None,
        cancel: threading.Event | None = None,
        body: Part | None = None,
        **arguments: Any,
    ) -> _Outcome:
        tries = 0
        # Directory buckets refuse the one checksum that all other S3 servers take.
        if body is not None and is_directory_bucket(self._bucket):
            arguments["ChecksumCRC32"] = body.crc32()
        elif body is not None:
            arguments["ContentMD5"] = body.md5()

        async def request(fs: Any) -> _Outcome:
            stream = {} if body is None else {"Body": body.open()}
            try:
                response = await self._request(fs, method, **arguments, **stream)
            except OSError as error:
                status, code, message = error_details(error)
                if code == "NotImplemented":  # Some servers say so with a 400.
                    status = 501
                passing = isinstance(self._verdict(status, code, message), Transient)
                if status not in expect or passing or code == "NoSuchBucket":
                    raise
                return _Outcome({}, status, tries > 1)
            for refusal in response.get("Errors", ()):  # Of single keys in a bulk delete.
                if refusal["Code"] != "NoSuchKey":
                    raise failure(403, refusal["Code"], refusal.get("Message", ""))
            return _Outcome(response, None, tries > 1)

        def begin(_: bool) -> Attempt[_Outcome]:
            nonlocal tries
            tries += 1
            return self._session(request)

        return self.retrier.run(action, self.path(name), begin, timeout=timeout, cancel=cancel)

    def _write(self, name: str, method: str, **arguments: Any) -> _Outcome:
        return self._call("write", name, method, Key=self._prefix + name, **arguments)

    def _pages(self, method: str, markers: dict[str, str], **arguments: Any) -> Iterator[Any]:
        asked = set()
        while True:
            page = self._call("list", "", method, **arguments).response
            yield page
            if not page.get("IsTruncated"):
                return
            following = {argument: page.get(field, "") for argument, field in markers.items()}
            place = tuple(following.values())
            if place in asked or not any(place):
                raise StorageError(
                    f"Can't list {self.url}: the server's listing never reaches its end. "
                    "Check that the endpoint is an S3 server."
                )
            asked.add(place)
            arguments |= following

    def versions(self, folder: str = "") -> Iterator[tuple[str, Version]]:
        markers, prefix = {"ContinuationToken": "NextContinuationToken"}, self._prefix + folder
        for page in self._pages("list_objects_v2", markers, Prefix=prefix):
            for entry in page.get("Contents", ()):
                if not entry["Key"].endswith("/"):
                    version = Version(entry["Size"], etag=entry.get("ETag"))
                    yield entry["Key"].removeprefix(prefix), version

    def _upload(self, name: str, size: int, piece: ReadPiece) -> None:
        if size <= PIECE_BYTES:
            self._write(name, "put_object", body=Part(piece, 0, size))
            return
        folder, slash, base = name.rpartition("/")
        marker = f"{folder}{slash}{_MARKER}{base}"
        upload_id = None
        try:
            self._write(marker, "put_object", body=Part.of(b""))
            checksum = {"ChecksumAlgorithm": "CRC32"} if is_directory_bucket(self._bucket) else {}
            created = self._write(name, "create_multipart_upload", **checksum)
            upload_id = created.response["UploadId"]
            self._send_parts(name, upload_id, size, piece)
        except BaseException:
            if upload_id:
                with contextlib.suppress(StorageError):  # The marker stays for `clear_debris`.
                    self._abort(name, upload_id, _CLEAN_UP_SECONDS)
                    if not created.repeated:
                        self._write(marker, "delete_object", timeout=_CLEAN_UP_SECONDS)
            raise
        if created.repeated:
            self._abort_all(name)
        self._write(marker, "delete_object", expect=(403,))

    def _send_parts(self, name: str, upload_id: str, size: int, piece: ReadPiece) -> None:
        def send(number: int, part: Part, cancel: threading.Event) -> dict[str, Any]:
            sent = self._write(
                name, "upload_part", cancel=cancel, body=part, UploadId=upload_id, PartNumber=number
            )
            receipt = {"PartNumber": number, "ETag": sent.response["ETag"]}
            if is_directory_bucket(self._bucket):
                receipt["ChecksumCRC32"] = part.crc32()
            return receipt

        step = max(PIECE_BYTES, -(-size // _MAX_PARTS))
        try:
            parts = side_by_side(
                send, [Part(piece, at, min(step, size - at)) for at in range(0, size, step)]
            )
            ended = self._write(
                name,
                "complete_multipart_upload",
                expect=(404,),
                UploadId=upload_id,
                MultipartUpload={"Parts": parts},
            )
            if ended.status is None or (ended.repeated and self.version(name).size == size):
                return
        except MissingFileError:
            pass
        raise StorageError(
            f"The upload of {self.path(name)} was aborted by another writer or a bucket rule. "
            "Run again."
        )

    def _abort(self, name: str, upload_id: str, timeout: float | None = None) -> None:
        self._write(
            name, "abort_multipart_upload", expect=(404,), timeout=timeout, UploadId=upload_id
        )

    def _abort_all(self, name: str) -> None:
        """Aborts a file's open uploads. Credentials that may not list them leave that to a rule."""
        markers = {"KeyMarker": "NextKeyMarker", "UploadIdMarker": "NextUploadIdMarker"}
        key = listed = self._prefix + name
        if is_directory_bucket(self._bucket):  # It lists only whole folders, and by one marker.
            listed = key[: key.rfind("/") + 1]
            del markers["UploadIdMarker"]
        pages = self._pages("list_multipart_uploads", markers, Prefix=listed, expect=(403, 501))
        for page in pages:
            for upload in page.get("Uploads", ()):
                if upload["Key"] == key:
                    self._abort(name, upload["UploadId"])

    def _put_if(self, name: str, data: bytes, version: Version) -> bool:
        if version.size is None:
            return self._put_on_condition(name, data, version, IfNoneMatch="*")
        # HTTP wants the ETag in quotes, but some Ceph gateways match it only without them.
        for quoted in (self._quotes_etags, not self._quotes_etags):
            etag = version.etag or "*"
            if self._put_on_condition(
                name, data, version, IfMatch=etag if quoted else etag.strip('"')
            ):
                self._quotes_etags = quoted
                return True
            if self._has_left(name, version):
                return False
        raise StorageError(
            f"Can't write {self.path(name)}: the server answers 412 to If-Match with the file's "
            "own ETag. Write the pack to a disk, and copy it to this store."
        )

    def _put_on_condition(self, name: str, data: bytes, version: Version, **condition: Any) -> bool:
        outcome = self._write(
            name, "put_object", expect=(404, 412, 501), body=Part.of(data), **condition
        )
        if outcome.status == 501:  # This server has no conditional writes.
            return super()._put_if(name, data, version)
        # A refusal may be of a second try, which aiohttp makes by itself if a reply is lost.
        return outcome.status is None or self.holds(name, data) is not None

    def _has_left(self, name: str, version: Version) -> bool:
        try:
            return self.version(name) != version
        except MissingFileError:
            return True

    def remove(self, names: Iterable[str]) -> None:
        self.check_writable()
        names = list(names)
        for start in range(0, len(names), 1000):
            batch = names[start : start + 1000]
            request = {"Objects": [{"Key": self._prefix + name} for name in batch], "Quiet": True}
            # Some servers lack bulk deletes, or want a checksum that botocore no longer sends.
            if self._call(
                "remove", batch[0], "delete_objects", expect=(400, 501), Delete=request
            ).status:
                for name in batch:
                    self._call("remove", name, "delete_object", Key=self._prefix + name)

    def clear_debris(self) -> None:
        debris = [name for name, _ in self.versions() if is_hidden(name) and name != LEASE]
        for name in debris:
            folder, marker, base = name.rpartition(_MARKER)
            if marker:
                self._abort_all(folder + base)
        self.remove(debris)
