"""Scriptable servers on loopback, for the stores and the replies that MinIO can't stand for."""

import contextlib
import hashlib
import json
import re
import resource
import threading
import time
import uuid
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import numpy as np
import pytest

also_over_tls = pytest.mark.parametrize("s3_server", ["minio", "minio_tls"], indirect=True)


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


@contextlib.contextmanager
def limited(kind, value):
    """Lowers one of this process's resource limits."""
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sizes.append(len(body))
            self.wfile.write(body)
        return True

    def refuse(self, status, code, extra=""):
        """An error as AWS sends it, in chunks."""
        body = f"<Error><Code>{code}</Code><Message>No.</Message>{extra}</Error>".encode()
        chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        return self.reply(status, chunks, {"Content-Length": None, "Transfer-Encoding": "chunked"})

    def send_file(self, data, headers=None):
        if data is None:
            return self.refuse(404, "NoSuchKey")
        headers = {"ETag": hashlib.sha1(data).hexdigest()} | (headers or {})
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span is None:
            return self.reply(200, data, headers)
        start, stop = int(span[1]), min(int(span[2]) + 1, len(data))
        if start >= len(data):
            return self.reply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return self.reply(206, data[start:stop], headers)

    def send_json(self, value, status=200):
        return self.reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self.path + str(self.headers))
        if not self.server.script(self):
            parts = urlsplit(self.path)
            self.server.answer(self, unquote(parts.path), dict(parse_qsl(parts.query)))

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class FileServer(ThreadingHTTPServer):
    """Serves `files` by path. `script(request)` goes first, and is true if it has answered."""

    request_queue_size = 256

    def __init__(self, files, *, certificate=None, address=("127.0.0.1", 0)):
        super().__init__(address, _Handler)
        self.files, self.seen, self.script = files, [], lambda request: False
        self.sizes = []  # of the bodies that were sent
        self.connections = 0
        if certificate:
            self.socket = certificate.server_context().wrap_socket(self.socket, server_side=True)
        self.endpoint = f"{'https' if certificate else 'http'}://{address[0]}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        """Without the look-up of the address's name."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def process_request(self, *arguments):
        self.connections += 1
        super().process_request(*arguments)

    def put(self, name, data):
        self.files[name] = data

    def answer(self, request, path, query):
        request.send_file(self.files.get(path))

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class GoogleServer(FileServer):
    """The part of Google Cloud Storage's JSON API that gcsfs uses, for the bucket `b`."""

    TOKEN = "made-up"

    def __init__(self):
        super().__init__({})
        self.uploads, self.times = {}, {}

    def put(self, name, data):
        self.files[name], self.times[name] = data, time.time()

    def describe(self, name):
        return {"name": name, "bucket": "b", "size": str(len(self.files[name])), "generation": "1"}

    def answer(self, request, path, query):
        name = path.partition("/b/b/o/")[2]
        if request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            request.send_json({"error": {"code": 403, "message": "No access."}}, 403)
        elif path.startswith("/upload/"):
            self._upload(request, query)
        elif path == "/storage/v1/b/b":
            request.send_json({"kind": "storage#bucket", "name": "b"})
        elif path.rstrip("/") == "/storage/v1/b/b/o":
            names = sorted(name for name in self.files if name.startswith(query.get("prefix", "")))
            request.send_json({"kind": "storage#objects", "items": list(map(self.describe, names))})
        elif name not in self.files:
            request.send_json({"error": {"code": 404, "message": "No such object."}}, 404)
        elif request.command == "DELETE":
            del self.files[name]
            request.reply(204)
        elif query.get("alt") == "media":
            modified = formatdate(self.times[name], usegmt=True)
            request.send_file(self.files[name], {"Last-Modified": modified})
        else:
            request.send_json(self.describe(name))

    def _upload(self, request, query):
        """Resumable: a session, chunks, and a last chunk that gives the total."""
        if "upload_id" not in query:
            session = uuid.uuid4().hex
            self.uploads[session] = json.loads(request.body)["name"], bytearray()
            where = f"{self.endpoint}/upload/storage/v1/b/b/o?upload_id={session}"
            return request.reply(200, b"", {"Location": where})
        name, data = self.uploads[query["upload_id"]]
        if request.command == "DELETE":
            return request.reply(499)
        data += request.body
        if request.headers["Content-Range"].endswith("/*"):
            return request.reply(308, b"", {"Range": f"bytes=0-{len(data) - 1}"})
        self.put(name, bytes(data))
        return request.send_json(self.describe(name))


class HubServer(FileServer):
    """The Hugging Face Hub, with the private dataset `me/data`.

    As there, JSON files are served by the Hub itself, and others from `cdn` at signed URLs.
    """

    TOKEN = "hf_made_up"

    def __init__(self, cdn):
        super().__init__({})
        self.cdn, self.commit, self.signature = cdn, "0" * 40, "first"
        cdn.answer = self._download

    def put(self, name, data):
        self.files[name], self.commit = data, hashlib.sha1(self.commit.encode()).hexdigest()

    def answer(self, request, path, query):
        place = re.fullmatch(
            r"/(?:api/resolve-cache/)?datasets/me/data/(?:resolve/)?\w+/(.+)", path
        )
        headers = {"X-Repo-Commit": self.commit}
        if request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            request.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif re.fullmatch(r"/api/datasets/me/data(/revision/main)?", path):
            request.send_json({"id": "me/data", "sha": self.commit})
        elif not place or place[1] not in self.files:
            request.reply(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        elif path.startswith("/api/"):
            request.send_file(self.files[place[1]], headers)
        elif path.endswith(".json"):
            where = f"/api/resolve-cache/datasets/me/data/{self.commit}/{quote(place[1])}"
            request.reply(307, b"", headers | {"Location": where})
        else:
            data = self.files[place[1]]
            self.cdn.files[f"/{(digest := hashlib.sha256(data).hexdigest())}"] = data
            headers |= {"X-Linked-ETag": f'"{digest}"', "X-Linked-Size": len(data)}
            where = f"{self.cdn.endpoint}/{digest}?Signature={self.signature}"
            request.reply(302, b"", headers | {"Location": where})

    def _download(self, request, path, query):
        if query.get("Signature") != self.signature or "Authorization" in request.headers:
            return request.refuse(403, "AccessDenied")
        return request.send_file(self.cdn.files.get(path))
