"""What the machine can do with no loader. Bytes count as the face frames that they would hold."""

import http.client
import json
import os
import ssl
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import botocore.config
import botocore.session
import numpy as np
import torch

from benchmarks.loaders import BUDGET, FRAME_BYTES, Work, array_files

_REQUEST_BYTES = 8 << 20


def _in_parallel(move: Callable[[Any], int], jobs: Sequence[Any], threads: int) -> Work:
    with ThreadPoolExecutor(threads) as pool:
        while True:
            for size in pool.map(move, jobs):
                yield round(size / FRAME_BYTES)
            yield {}


class _Buffer(threading.local):
    def __init__(self, size: int) -> None:
        self.data = np.empty(size, np.uint8)


def _parts(size: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def memcpy(pack: str, threads: int, frames_a_copy: int) -> Work:
    """Each thread fills its one buffer, the size of a batch, over and over."""
    buffer = _Buffer(BUDGET * FRAME_BYTES)
    maps = [np.asarray(np.memmap(path, mode="r")) for path in array_files(pack)]

    def copy(source: np.ndarray) -> int:
        for start, stop in _parts(len(source), frames_a_copy * FRAME_BYTES):
            buffer.data[start:stop] = source[start:stop]
        return len(source)

    jobs = [data[a:b] for data in maps for a, b in _parts(len(data), len(buffer.data))]
    yield from _in_parallel(copy, jobs, threads)


class _Link(_Buffer):
    def __init__(self, endpoint: str, context: ssl.SSLContext | None) -> None:
        super().__init__(_REQUEST_BYTES)
        host = urlsplit(endpoint).netloc
        self.connection = (
            http.client.HTTPSConnection(host, timeout=60, context=context)
            if context
            else http.client.HTTPConnection(host)
        )

    def get(self, job: tuple[str, int, int]) -> int:
        target, start, stop = job
        for retries_left in (1, 0):  # The server closes connections that were idle for long.
            try:
                self.connection.request("GET", target, None, {"Range": f"bytes={start}-{stop - 1}"})
                reply = self.connection.getresponse()
                break
            except ConnectionError:
                self.connection.close()
                if not retries_left:
                    raise
        if reply.status != 206 or reply.readinto(self.data[: stop - start].data) != stop - start:
            raise OSError(f"A ranged request ended early, with status {reply.status}.")
        return stop - start


def link(pack: str, threads: int) -> Work:
    """Presigned requests of 8 MiB for all the tars, on connections that stay open."""
    endpoint, (_, bucket, folder, *_) = os.environ["AWS_ENDPOINT_URL"], urlsplit(pack)
    client = botocore.session.get_session().create_client(
        "s3", endpoint_url=endpoint, config=botocore.config.Config(signature_version="s3v4")
    )
    manifest = client.get_object(Bucket=bucket, Key=f"{folder[1:]}/dataset.json")["Body"]
    jobs = []
    for name, file in json.load(manifest)["files"].items():
        if name.endswith(".tar"):
            place = {"Bucket": bucket, "Key": f"{folder[1:]}/{name}"}
            target = client.generate_presigned_url("get_object", place).removeprefix(endpoint)
            jobs += [(target, *part) for part in _parts(file["size"], _REQUEST_BYTES)]
    context = None
    if endpoint.startswith("https:"):
        context = ssl.create_default_context(cafile=os.environ["AWS_CA_BUNDLE"])
    yield from _in_parallel(_Link(endpoint, context).get, jobs, threads)


def stft(threads: int, per: float) -> Work:
    """The transform of sound that is in memory, with nothing after it. `per` seconds count 1."""
    torch.set_num_threads(1)
    sound, window = torch.randn(2, 160_000), torch.hann_window(400)

    def transform(_: int) -> float:
        torch.stft(sound, 512, 160, 400, window, return_complex=True)
        return 20 / per

    with ThreadPoolExecutor(threads) as pool:
        while True:
            yield from pool.map(transform, range(64 * threads))
            yield {}
