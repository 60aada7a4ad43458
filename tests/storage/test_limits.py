"""What is shared by all the packs of a process, and what must not be."""

import gc
import resource
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import psutil
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import streamdata as sd
from streamdata.storage import Cache, File, Store, connections, maps
from streamdata.storage.process import PerProcess
from tests.storage.places import Archive
from tests.storage.servers import FileServer, limited, noise
from tools.services.proxy import Proxy

DATA = noise(20_000)
FILE = File("x", len(DATA), "d")


def read_all_at_once(stores, each):
    def read(store, start):
        assert store.read(FILE, start, start + 999).tobytes() == DATA[start : start + 999]

    with ThreadPoolExecutor(len(stores) * each) as pool:
        list(pool.map(read, stores * each, range(0, len(DATA) - 999, 7)))


@pytest.mark.slow
@pytest.mark.parametrize("extra", [{}, {"requester_pays": True}], ids=["presigned", "s3fs"])
def test_fifty_packs_share_their_connections(minio, s3_url, tmp_path, extra):
    Store(s3_url).write_bytes(FILE.name, DATA)
    with Proxy(minio.endpoint, delay=0.1, process=True) as proxy:
        options = minio.options(proxy.endpoint) | extra
        stores = [Store(s3_url, options, cache=Cache(tmp_path, 0), timeout=60) for _ in range(50)]
        before = psutil.Process().num_fds()
        with limited(resource.RLIMIT_NOFILE, 4 * before // 3 + 100):
            read_all_at_once(stores, 6)
    assert psutil.Process().num_fds() <= before + 70


def test_no_more_connections_are_open_than_the_limit(monkeypatch):
    monkeypatch.setattr(connections, "_MAX_OPEN", 3)
    monkeypatch.setattr(connections, "pool", PerProcess(connections.ConnectionPool))
    with FileServer({"/x": DATA}) as server:
        ports = set()
        server.script = lambda request: ports.add(request.client_address) or time.sleep(0.005)
        stores = [Store(server.endpoint) for _ in range(8)]
        read_all_at_once(stores, 2)
    assert 0 < len(ports) <= 3 + sum(store.counters()["hedges"] for store in stores)
    assert connections.pool.value._in_use == 0


def test_cached_packs_hold_no_descriptor_each(s3_url, tmp_path):
    stores = [Store(f"{s3_url}/{number}", cache=Cache(tmp_path, 1 << 30)) for number in range(20)]
    for store in stores:
        store.write_bytes(FILE.name, DATA)
    before = psutil.Process().num_fds()
    for store in stores:
        assert store.read(FILE, 0, 9).tobytes() == store.peek(FILE, 0, 9).tobytes()
    assert psutil.Process().num_fds() < before + 9


@pytest.mark.slow
def test_packs_share_one_allowance_of_maps(tmp_path, monkeypatch):
    monkeypatch.setattr(maps._uses, "limit", 10)
    with sd.Writer(tmp_path, {"x": sd.Frames("uint8")}, shard_size=1) as writer:
        for number in range(5):
            writer.add(str(number), {"x": np.full(9, number, "uint8")})
    packs = [sd.open(tmp_path) for _ in range(20)]
    for pack in packs:
        assert [sample["x"][0] for sample in pack] == list(range(5))
    gc.collect()
    mapped = psutil.Process().memory_maps(grouped=False)
    assert 0 < sum(entry.path.startswith(str(tmp_path)) for entry in mapped) <= 10


class OneConnection(fsspec.AbstractFileSystem):
    """Like FTP, it has one conversation with its server, which a second thread would garble."""

    def info(self, path, **_):
        return {"name": path, "size": len(DATA), "type": "file"}

    def cat_file(self, path, start=None, end=None, **_):
        self.asked = start, end
        time.sleep(0.001)
        return DATA[self.asked[0] : self.asked[1]]


def test_a_filesystem_is_not_assumed_to_be_thread_safe():
    fsspec.register_implementation("one-connection", OneConnection, clobber=True)
    read_all_at_once([Store("one-connection://a"), Store("one-connection://b")], 32)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_archives_that_share_a_file_position_take_turns(tmp_path, kind):
    Archive(kind, tmp_path).put({FILE.name: DATA})
    name = f"{uuid.uuid4().hex}.{kind}"
    MemoryFileSystem().pipe(name, (tmp_path / f"packs.{kind}").read_bytes())
    read_all_at_once([Store(f"{kind}://pack::memory://{name}") for _ in range(4)], 16)
    with open(tmp_path / f"packs.{kind}", "rb") as file:
        read_all_at_once([Store(f"{kind}://pack", {"fo": file})], 16)
