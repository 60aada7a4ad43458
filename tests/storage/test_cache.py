import multiprocessing
import os
import pickle
import resource
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamdata.errors import PackError
from streamdata.storage import Cache, File, cache
from tests.storage.servers import limited, noise

BLOCK = 1 << 16
SIZE = 20 * BLOCK + 123
DATA = [noise(SIZE, seed) for seed in range(3)]
FILES = [File(f"shard-{number}", SIZE, f"digest-{number}") for number in range(3)]
fork = multiprocessing.get_context("fork")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def cached(proxied, proxy, folder, monkeypatch):
    """Makes stores over three shards, each a new run with the same cache folder."""
    monkeypatch.setattr(cache, "BLOCK", BLOCK)
    writer = proxied()
    for file, data in zip(FILES, DATA, strict=True):
        writer.write_bytes(file.name, data)
    proxy.reset()
    return lambda limit=10 * SIZE: proxied(cache=Cache(folder, limit))


def epoch(store, shards=(0, 1, 2), offset=0):
    """Reads 90% of the shards in pieces, and returns how many bytes that was."""

    def read(shard, start):
        stop = min(start + 45_000, SIZE)
        assert store.read(FILES[shard], start, stop).tobytes() == DATA[shard][start:stop]
        return stop - start

    with ThreadPoolExecutor(8) as pool:
        starts = range(offset, SIZE, 50_000)
        reads = [pool.submit(read, shard, start) for shard in shards for start in starts]
    return sum(read.result() for read in reads)


def in_processes(*jobs):
    workers = [fork.Process(target=job) for job in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return [worker.exitcode for worker in workers]


def test_other_users_cannot_read_what_is_cached(cached, folder):
    before = os.umask(0)
    try:
        epoch(cached(), [0])
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o007 for path in folder.glob("*.blocks")] == [0]


def stored(folder):
    return sum(path.stat().st_size for path in folder.glob("streamdata*"))


def fetched(proxy):
    """Bytes asked for, each range once, so that a hedge on a busy machine doesn't count."""
    spans = {(request.path, request.range) for request in proxy.log if request.range}
    bounds = (map(int, span.removeprefix("bytes=").split("-")) for _, span in spans)
    return sum(last + 1 - first for first, last in bounds)


def test_processes_fetch_each_block_once_and_later_epochs_none(cached, proxy):
    store = cached()
    assert in_processes(*[lambda n=n: epoch(store, offset=n * 999) for n in range(3)]) == [0] * 3
    assert fetched(proxy) == 3 * SIZE
    assert proxy.body_bytes < 1.2 * 3 * SIZE
    proxy.reset()
    store = pickle.loads(pickle.dumps(store))
    assert epoch(store, offset=7000) == store.counters()["cache_bytes"]
    view = store.peek(FILES[0], 0, SIZE)
    assert (view.tobytes(), view.flags.writeable, proxy.requests) == (DATA[0], False, 0)


@pytest.mark.parametrize("shards_that_fit", [0, 1])
def test_a_small_cache_keeps_to_its_limit_and_adds_little_traffic(
    cached, proxy, folder, shards_that_fit
):
    limit = shards_that_fit * SIZE + SIZE // 2
    store = cached(limit)
    epoch(store)
    proxy.reset()
    used = epoch(store, offset=7000)
    assert fetched(proxy) == used * (3 - shards_that_fit) // 3
    assert stored(folder) <= limit


def test_a_new_run_evicts_only_the_caches_own_files_and_old_views_last(cached, proxy, folder):
    folder.mkdir()
    (folder / "mine.blocks").write_bytes(DATA[0])
    first = cached(SIZE + 999)
    view = first.read(FILES[0], 0, SIZE)
    second = cached(SIZE + 999)
    epoch(second, [1])
    proxy.reset()
    epoch(second, [1])
    assert proxy.requests == 0
    assert stored(folder) <= SIZE + 999
    assert view.tobytes() == (folder / "mine.blocks").read_bytes() == DATA[0]


def test_deleting_the_folder_in_mid_run_is_harmless(cached, folder):
    store = cached()
    store.read(FILES[0], 0, 9)
    for path in folder.iterdir():
        path.unlink()
    assert epoch(store) > 0


@pytest.mark.slow
def test_a_kill_while_filling_leaves_no_wrong_bytes_and_no_claim(cached):
    store = cached()

    def die_before_the_flag():
        cache._sync = lambda fd: os.kill(os.getpid(), signal.SIGKILL)
        store.read(FILES[0], 0, 9)

    assert in_processes(die_before_the_flag) == [-signal.SIGKILL]
    assert store.peek(FILES[0], 0, 9) is None
    epoch(store, [0])
    assert store.peek(FILES[0], 0, 9) is not None


def test_a_full_disk_turns_the_cache_off_with_one_warning(cached):
    store = cached()
    worker = pickle.loads(pickle.dumps(store))
    store.read(FILES[0], 0, 9)
    with limited(resource.RLIMIT_FSIZE, SIZE // 2), warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        epoch(store)
        epoch(worker)
    assert len([warning for warning in seen if "turned off" in str(warning.message)]) == 1


@pytest.mark.parametrize("digests", [("old", "new"), (None, None)])
def test_a_replaced_file_is_never_served_stale(cached, proxy, digests):
    old, new = (FILES[0]._replace(digest=digest) for digest in digests)
    cached().read(old, 0, SIZE)
    proxy.reset()
    assert cached().read(old, 5, 99).tobytes() == DATA[0][5:99]
    assert fetched(proxy) == 0
    cached().write_bytes(old.name, DATA[1])
    assert cached().read(new, 5, 99).tobytes() == DATA[1][5:99]


def test_bytes_of_a_replaced_pack_are_not_admitted(cached):
    def refuse(file):
        raise PackError("replaced")

    store = cached()
    store.read(FILES[0], 0, 9)
    store.write_bytes(FILES[0].name, DATA[1])
    store.on_change = refuse
    with pytest.raises(PackError, match="replaced"):
        store.read(FILES[0], BLOCK, BLOCK + 9)
    assert cached().peek(FILES[0], BLOCK, BLOCK + 9) is None
