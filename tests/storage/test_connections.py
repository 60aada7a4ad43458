"""Which connection a request takes, where a name has several addresses."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamdata.errors import StorageError
from streamdata.storage import File, Store, connections
from streamdata.storage.process import PerProcess
from tests.storage.servers import FileServer, noise
from tools.services.minio import KEY, SECRET, Certificate

DATA = noise(1000)
FILE = File("x", len(DATA), "d")
NAME, ADDRESSES = "store.test", ("127.0.0.1", "127.0.0.2", "127.0.0.3")
BUSY = {
    "chunked": lambda request: request.refuse(503, "SlowDown"),
    "sized": lambda request: request.reply(503, b"<html>" + bytes(9000)),
    "empty": lambda request: request.reply(503),
}


@pytest.fixture
def serve(monkeypatch):
    """Makes a store whose name has all addresses, and a server at the first `count` of them."""
    monkeypatch.setattr(connections, "pool", PerProcess(connections.ConnectionPool))
    monkeypatch.setenv("no_proxy", NAME)

    def make(count, certificate=None, addresses=ADDRESSES):
        servers, port = [], 0
        for address in addresses[:count]:
            server = FileServer({"/b/x": DATA}, certificate=certificate, address=(address, port))
            servers.append(stack.enter_context(server))
            port = server.server_port
        entries = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (at, port)) for at in addresses]
        monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: {NAME: entries}[host])
        options = {
            "endpoint_url": f"{'https' if certificate else 'http'}://{NAME}:{port}",
            "key": KEY,
            "secret": SECRET,
            "client_kwargs": {"verify": certificate and certificate.public},
        }
        return Store("s3://b", options), servers

    with contextlib.ExitStack() as stack:
        yield make


def read(store, _=None):
    assert store.read(FILE, 0, len(DATA)).tobytes() == DATA


@pytest.mark.parametrize("busy", BUSY)
@pytest.mark.parametrize("addresses", [ADDRESSES[:1], ADDRESSES], ids=["alone", "others down"])
def test_a_503_keeps_its_connection(serve, busy, addresses):
    store, (server,) = serve(1, addresses=addresses)
    server.script = lambda request: len(server.seen) % 3 and BUSY[busy](request)
    read(store)
    assert store.size(FILE.name) == len(DATA)
    read(store)
    assert len(server.seen) >= 9
    assert server.connections <= 1 + store.counters()["hedges"]


def test_connections_are_spread_over_the_addresses(serve):
    (store, servers), together = serve(3), threading.Barrier(6)
    for server in servers:
        server.script = lambda request: together.wait(10) < 0
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read, [store] * 6))
    assert min(server.connections for server in servers) >= 2


@pytest.mark.parametrize("fail", [BUSY["chunked"], lambda request: request.connection.shutdown(2)])
def test_a_retry_takes_another_address(serve, fail):
    (store, servers), asked = serve(3), []

    def script(request):
        asked.append(request.server.server_address[0])
        return len(asked) % 3 and (fail(request) or True)

    for server in servers:
        server.script = script
    for first in range(0, 9, 3):  # The later ones find idle connections.
        read(store)
        assert sorted(asked[first:]) == list(ADDRESSES)


def test_tls_checks_the_name_at_every_address(serve, tmp_path):
    store, servers = serve(3, Certificate(tmp_path / "name", f"DNS:{NAME}"))
    for server in servers:
        server.script = lambda r: not all(one.seen for one in servers) and r.reply(503)
    read(store)
    assert all(server.seen for server in servers)

    of_addresses = Certificate(tmp_path / "addresses", ",".join(f"IP:{at}" for at in ADDRESSES))
    store, servers = serve(3, of_addresses)
    with pytest.raises(StorageError, match=f"not valid for '{NAME}'"):
        read(store)
    assert not any(server.seen for server in servers)
