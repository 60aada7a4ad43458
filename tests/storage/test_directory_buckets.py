"""Directory buckets of S3 Express, on a server of ours that refuses what they do."""

import base64
import hashlib
import re
import uuid
import zlib

import numpy as np
import pytest

import streamdata as sd
from streamdata.storage import Store
from tests.storage.servers import FileServer, noise
from tools.services.minio import KEY, SECRET

BUCKET = "packs--use1-az4--x-s3"
SESSION = dict.fromkeys(["SessionToken", "SecretAccessKey", "AccessKeyId"], "made-up")
SESSION["Expiration"] = "2099-01-01T00:00:00Z"


def xml(**elements):
    return "".join(f"<{name}>{text}</{name}>" for name, text in elements.items())


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()


class DirectoryBucket(FileServer):
    """`uploads` holds the key and the parts of each open upload. It lists one to a page."""

    def __init__(self):
        super().__init__({})
        self.uploads, self.refused = {}, []

    def answer(self, request, path, query):
        key = path.removeprefix(f"/{BUCKET}").removeprefix("/")
        action = re.search(r"[?&](session|uploads|uploadId|delete|list-type)|$", request.path)[1]
        if action == "session":
            return self._reply(request, xml(Credentials=xml(**SESSION)))
        if reason := self._objection(request, query):
            self.refused.append(reason)
            return request.refuse(501, "NotImplemented")
        if action == "list-type":
            sizes = {k: len(v) for k, v in self.files.items() if k.startswith(query["prefix"])}
            entries = (xml(Contents=xml(Key=name, Size=size)) for name, size in sizes.items())
            return self._reply(request, *entries)
        if action == "delete":
            for name in re.findall("<Key>(.*?)</Key>", request.body.decode()):
                self.files.pop(name, None)
            return self._reply(request)
        if action == "uploads":
            return self._begin(request, key) if key else self._list_uploads(request, query)
        return self._upload(request, query) if action else self._object(request, key)

    def _objection(self, request, query):
        headers = request.headers
        if "x-amz-s3session-token" not in headers:
            return "no session"
        if "Content-MD5" in headers:
            return "Content-MD5"
        if request.command == "PUT" and headers["x-amz-checksum-crc32"] != crc32(request.body):
            return "a body without its checksum"
        if not query.get("prefix", "/").endswith("/"):
            return "a prefix that is no folder"
        return "upload-id-marker" in request.path and "a second marker"

    def _reply(self, request, *parts):
        return request.reply(200, xml(Result="".join(parts)).encode())

    def _object(self, request, key):
        held, headers = self.files.get(key), request.headers
        etag = f'"{hashlib.sha1(held or b"").hexdigest()}"'
        if request.command in ("GET", "HEAD"):
            return request.send_file(held, {"ETag": etag})
        if request.command == "DELETE":
            self.files.pop(key, None)
            return request.reply(204)
        if ("If-None-Match" in headers and held is not None) or headers.get(
            "If-Match", etag
        ) != etag:
            return request.refuse(412, "PreconditionFailed")
        self.files[key] = request.body
        return request.reply(200, b"", {"ETag": "e"})

    def _begin(self, request, key):
        if request.headers["x-amz-checksum-algorithm"] != "CRC32":
            return request.refuse(400, "InvalidRequest")
        self.uploads[name := uuid.uuid4().hex] = key, {}
        return self._reply(request, xml(UploadId=name))

    def _list_uploads(self, request, query):
        prefix, after = query.get("prefix", ""), query.get("key-marker", "")
        for name, (key, _) in sorted(self.uploads.items()):
            if name > after and key.startswith(prefix):
                upload = xml(Key=key, UploadId=name)
                page = xml(Upload=upload, IsTruncated="true", NextKeyMarker=name)
                return self._reply(request, page)
        return self._reply(request)

    def _upload(self, request, query):
        if request.command == "PUT":
            self.uploads[query["uploadId"]][1][int(query["partNumber"])] = request.body
            return request.reply(200, b"", {"ETag": "e"})
        key, parts = self.uploads.pop(query["uploadId"])
        if request.command == "DELETE":
            return request.reply(204)
        parts = [parts[number] for number in range(1, len(parts) + 1)]
        if re.findall("<ChecksumCRC32>(.*?)<", request.body.decode()) != list(map(crc32, parts)):
            return request.refuse(400, "InvalidPart")
        self.files[key] = b"".join(parts)
        return self._reply(request, xml(ETag="e"))


@pytest.fixture
def server():
    with DirectoryBucket() as server:
        server.options = {"endpoint_url": server.endpoint, "key": KEY, "secret": SECRET}
        yield server
        assert server.refused == []


@pytest.mark.slow
def test_a_pack_is_written_replaced_and_read(server):
    url, options = f"s3://{BUCKET}/pack", {"storage_options": server.options}
    for frames in (9 << 20, 5):  # in parts, and then in one piece
        rows = np.frombuffer(noise(frames), np.uint8)
        with sd.Writer(url, {"x": sd.Frames("uint8")}, overwrite=True, **options) as writer:
            writer.add("a", {"x": rows}, fps=1)
        np.testing.assert_array_equal(sd.open(url, **options)[0]["x"], rows)
    assert sum(map(len, server.files.values())) < 1 << 20
    assert server.uploads == {}


def test_a_killed_writers_uploads_are_cleared_and_other_programs_are_not(server):
    server.files = {"pack/sub/.streamdata-upload-x": b"", "pack/kept": b"1"}
    server.uploads = {"1": ("pack/sub/x", {}), "2": ("pack/y", {}), "3": ("pack2/x", {})}
    Store(f"s3://{BUCKET}/pack", server.options).clear_debris()
    assert (list(server.files), list(server.uploads)) == (["pack/kept"], ["2", "3"])


def test_an_upload_that_was_begun_twice_leaves_only_other_files_open(server):
    def begin_and_fail_once(request):
        if request.command == "POST" and request.path.endswith("?uploads") and not tries:
            server.uploads["lost"] = "pack/x", {}
            tries.append(request.refuse(500, "InternalError"))
            return True
        return False

    tries, server.uploads, server.script = [], {"other": ("pack/x2", {})}, begin_and_fail_once
    Store(f"s3://{BUCKET}/pack", server.options).write_bytes("x", data := noise(9 << 20))
    assert (server.files, list(server.uploads)) == ({"pack/x": data}, ["other"])
