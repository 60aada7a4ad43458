import gc
import multiprocessing
import os
import pickle
import resource
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest

from streamdata.errors import ConfigError, DamageError, MissingFileError, PackError, StorageError
from streamdata.storage import File, Store, map_descriptor, maps
from tests.storage.servers import limited, noise

DATA = noise(100_000)
FILE = File("shard/x.npy", len(DATA), "d")


def test_files_round_trip_under_literal_names(store):
    assert store.list() == {}
    names = ["a/b c+d", "*", "[0]", "100%25", "q?versionId=1#x", "né/日本", "x::y", "~"]
    for name in names:
        store.write_bytes(name, name.encode())
    store.write_bytes("empty", b"")
    assert store.list() == {name: len(name.encode()) for name in names} | {"empty": 0}
    for name in names:
        size = store.size(name)
        assert store.read_bytes(name, limit=size) == name.encode()
        assert store.read(File(name, size), 0, size).tobytes() == name.encode()
    assert (store.size("empty"), store.read_bytes("empty", limit=9)) == (0, b"")
    store.remove(["*", "[0]", "absent"])
    assert set(store.list()) == {*names, "empty"} - {"*", "[0]"}


def test_ranges_and_streams(store):
    store.write_bytes(FILE.name, DATA)
    for start, stop in [(0, 1), (7, 7), (5, 70_000), (0, len(DATA)), (len(DATA), len(DATA))]:
        out = np.zeros(stop - start, np.uint8)
        store.will_need(FILE, start, stop)
        assert store.read(FILE, start, stop, out) is out
        assert out.tobytes() == store.read(FILE, start, stop).tobytes() == DATA[start:stop]
    assert (store.peek(FILE, 0, 9) is not None) == store.is_local
    with store.open(FILE.name) as stream:
        assert stream.read(10) + stream.read() == DATA
        stream.seek(-5, os.SEEK_END)
        assert stream.read(99) == DATA[-5:]


def test_skipping_through_a_stream_fetches_little(proxied, proxy):
    store = proxied()
    store.write_bytes("x", DATA * 40)
    with store.open("x") as stream:
        for start in range(0, 40 * len(DATA), 10 * len(DATA)):
            stream.seek(start)
            assert stream.read(512) == DATA[:512]
    assert proxy.body_bytes < 5 * len(DATA)


def test_bad_files_are_named(store):
    store.write_bytes(FILE.name, DATA)
    for call in (store.size, store.open, lambda name: store.read(File(name, 9), 0, 9)):
        with pytest.raises(MissingFileError, match="absent"):
            call("absent")
    with pytest.raises(PackError, match=r"x\.npy is larger"):
        store.read_bytes(FILE.name, limit=len(DATA) - 1)
    for size, start in [(99_999, 0), (100_001, 0), (100_005, 99_996), (200_000, 150_000)]:
        with pytest.raises(DamageError, match=rf"x\.npy should have {size:,}"):
            store.read(FILE._replace(size=size), start, start + 9)
    with pytest.raises(DamageError, match="outside"):
        store.read(FILE, 5, len(DATA) + 1)


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "/etc/x", "s3://b/x", "z::file://x", "", "\0"]
)
def test_names_stay_inside_the_root(tmp_path, name):
    store = Store(tmp_path / "root")
    for call in (store.size, store.open, store.create, lambda name: store.remove([name])):
        with pytest.raises(PackError, match="inside"):
            call(name)
    with pytest.raises(PackError, match="inside"):
        store.peek(File(name, 1), 0, 1)


def test_locations(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for url in ("p", "./p/", "~/p", tmp_path / "p", f"file://{tmp_path}/p"):
        assert Store(url).url == str(tmp_path / "p")
    with zipfile.ZipFile("packs.zip", "w") as archive:
        archive.writestr(f"p/{FILE.name}", DATA)
    assert Store(f"zip://p::file://{tmp_path}/packs.zip").read(FILE, 3, 9).tobytes() == DATA[3:9]
    with pytest.raises(StorageError, match="nonesuch"):
        Store("nonesuch://p").size("x")
    with pytest.raises(ConfigError, match="timeout"):
        Store("p", timeout=0)


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StorageError, match="not a regular file"):
        Store(tmp_path).read_bytes("pipe", limit=9)


@pytest.mark.slow
def test_views_hold_no_descriptor_and_outlive_their_store(tmp_path, monkeypatch):
    monkeypatch.setattr(maps._uses, "limit", 50)
    for number in range(500):
        (tmp_path / str(number)).write_bytes(b"%03d" % number)
    store = Store(tmp_path)
    with limited(resource.RLIMIT_NOFILE, psutil.Process().num_fds() + 50):
        views = [store.peek(File(str(number), 3), 0, 3) for number in range(500)]
    assert np.shares_memory(views[-1], store.peek(File("499", 3), 0, 3))
    assert not np.shares_memory(views[0], store.peek(File("0", 3), 0, 3))
    del store
    gc.collect()
    assert [int(view.tobytes()) for view in views] == list(range(500))
    assert not views[0].flags.writeable


def test_a_writable_map_at_any_offset(tmp_path):
    with open(tmp_path / "x", "w+b", buffering=0) as file:
        file.write(bytes(10_000))
        array = map_descriptor(file.fileno(), 3, offset=5000, writable=True)
    array[:] = 7
    assert (tmp_path / "x").read_bytes()[4999:5004] == b"\0\7\7\7\0"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_after_the_parent_has(s3_url, minio, method):
    store = Store(s3_url, minio.options())
    store.write_bytes(FILE.name, DATA)
    store.read(FILE, 0, 9)
    context = multiprocessing.get_context(method)
    if method == "fork":  # Inherited, with its connections, rather than pickled.
        worker = context.Process(target=lambda: store.write_bytes("child", store.read(FILE, 0, 1)))
        worker.start()
        worker.join()
        assert store.read_bytes("child", limit=1) == DATA[:1]
    with ProcessPoolExecutor(1, context) as pool:
        assert pool.submit(store.read, FILE, 5, 50).result().tobytes() == DATA[5:50]
    assert store.read(FILE, 9, 99).tobytes() == DATA[9:99]


def test_a_pickle_carries_no_mapped_bytes(tmp_path):
    store = Store(tmp_path)
    store.write_bytes(FILE.name, DATA)
    store.peek(FILE, 0, 9)
    assert len(pickle.dumps(store)) < 2000


def test_a_file_newer_than_the_anchor_is_checked_before_its_bytes_are_used(store):
    def refuse(file):
        raise PackError(f"replaced: {file.name}")

    store.write_bytes("anchor", b"1")
    store.read_anchor("anchor", limit=9)
    store.write_bytes(FILE.name, DATA)
    store.on_change = refuse
    for file in (FILE, FILE, File("absent", 9), FILE._replace(size=9)):
        with pytest.raises(PackError, match="replaced"):
            store.read(file, 0, 9)
    calls = []
    store.on_change = calls.append
    store.read(FILE, 0, 9)
    store.read(FILE, 9, 99)
    assert calls == [FILE]


def test_an_older_file_is_trusted_until_its_etag_changes(proxied, proxy):
    store, calls = proxied(), []
    store.write_bytes(FILE.name, DATA)
    time.sleep(1.01 - time.time() % 1)  # Last-Modified counts whole seconds.
    store.write_bytes("anchor", b"1")
    store.read_anchor("anchor", limit=9)
    store.on_change = calls.append
    proxy.reset()
    store.read(FILE, 0, 9)
    assert (calls, proxy.requests) == ([], 1)
    store.write_bytes(FILE.name, DATA[::-1])
    store.read(FILE, 0, 9)
    assert calls == [FILE]


def test_an_older_folder_moved_into_place_is_noticed(tmp_path):
    for name in ("older", "pack"):
        Store(tmp_path / name).write_bytes(FILE.name, DATA)
        Store(tmp_path / name).write_bytes("anchor", name.encode())
    os.utime(tmp_path / "older" / FILE.name, (0, 0))
    store, calls = Store(tmp_path / "pack"), []
    store.read_anchor("anchor", limit=9)
    store.on_change = calls.append
    (tmp_path / "pack").rename(tmp_path / "gone")
    (tmp_path / "older").rename(tmp_path / "pack")
    store.peek(FILE, 0, 9)
    assert calls == [FILE]
