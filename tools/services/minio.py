"""A private MinIO server on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any, Self

KEY, SECRET, BUCKET = "streamdata", "streamdata-secret", "packs"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Certificate:
    """A new self-signed certificate for `host`, in `folder` under the names that MinIO wants."""

    def __init__(self, folder: Path, host: str = "IP:127.0.0.1") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.public, self.private = str(folder / "public.crt"), str(folder / "private.key")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        command += f" -subj /CN=streamdata -addext subjectAltName={host}"
        command += " -addext basicConstraints=critical,CA:FALSE"  # Rust's TLS refuses a CA's.
        files = ["-keyout", self.private, "-out", self.public]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)

    def client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.public)

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.public, self.private)
        return context


class Minio:
    """Serves `folder`, with one bucket. `stop` and `start` keep the port and the data.

    Given a `certificate`, it speaks TLS.
    """

    def __init__(self, folder: Path, certificate: Certificate | None = None) -> None:
        self.folder, self.certificate = folder, certificate
        self.port = free_port()
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"

    def options(self, endpoint: str | None = None) -> dict[str, Any]:
        """`storage_options` for this server, or for a proxy in front of it."""
        options = {"endpoint_url": endpoint or self.endpoint, "key": KEY, "secret": SECRET}
        trust = {"client_kwargs": {"verify": self.certificate.public}} if self.certificate else {}
        return {**options, **trust}

    def environment(self, endpoint: str | None = None) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        } | ({"AWS_CA_BUNDLE": self.certificate.public} if self.certificate else {})

    def start(self) -> None:
        program = shutil.which("minio") or shutil.which("minio", path=Path(sys.prefix, "bin"))
        if program is None:
            raise RuntimeError("MinIO is not installed. Run tools/setup dev.")
        (self.folder / BUCKET).mkdir(parents=True, exist_ok=True)
        settings = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        flags = ["--quiet", "--address", f"127.0.0.1:{self.port}"]
        flags += ["--certs-dir", str(self.certificate.folder)] if self.certificate else []
        self.process = subprocess.Popen(
            [program, "server", *flags, str(self.folder)],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        if self.certificate:
            trusting = urllib.request.HTTPSHandler(context=self.certificate.client_context())
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                direct.open(f"{self.endpoint}/minio/health/cluster", timeout=2).close()
                return
            except OSError:
                time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"MinIO did not start on {self.endpoint}.")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
