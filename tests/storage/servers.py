"""A scriptable file server on loopback, for replies that MinIO can't be made to give."""

import contextlib
import hashlib
import re
import resource
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np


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
            self.wfile.write(body)
        return True

    def refuse(self, status, code, extra=""):
        """An error as AWS sends it, in chunks."""
        body = f"<Error><Code>{code}</Code><Message>No.</Message>{extra}</Error>".encode()
        chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        return self.reply(status, chunks, {"Content-Length": None, "Transfer-Encoding": "chunked"})

    def do_GET(self):
        self.server.seen.append(self.path + str(self.headers))
        if self.server.script(self):
            return None
        data = self.server.files.get(unquote(urlsplit(self.path).path))
        if data is None:
            return self.refuse(404, "NoSuchKey")
        headers = {"ETag": hashlib.sha1(data).hexdigest()}
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span is None:
            return self.reply(200, data, headers)
        start, stop = int(span[1]), min(int(span[2]) + 1, len(data))
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return self.reply(206, data[start:stop], headers)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class FileServer(ThreadingHTTPServer):
    """Serves `files` by path. `script(request)` goes first, and is true if it has answered."""

    def __init__(self, files, *, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.seen, self.script = files, [], lambda request: False
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
