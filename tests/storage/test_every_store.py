"""One suite for every kind of store. gcsfs and huggingface_hub are real; their servers are ours."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamdata as sd
from streamdata.errors import DamageError, MissingFileError, PackError, StorageError
from streamdata.packs.integrity.repairing import repair
from streamdata.storage import File, Store
from tests.storage.places import KINDS, SERVED, open_place
from tests.storage.servers import noise

DATA = noise(3_000_000)
FILE = File("a b/100%#1?.bin", len(DATA), "d")
SCHEMA = {"x": sd.Frames("uint8", (1024,))}
CONFIG = sd.Config(batch_size=8, shuffle=True, shuffle_window=None)


def only(*kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)


@pytest.fixture(params=KINDS)
def place(request):
    with open_place(request.param, request) as place:
        yield place


def write(url, numbers, **options):
    with sd.Writer(url, SCHEMA, layout="tar", shard_size="400kB", **options) as writer:
        for number in numbers:
            writer.add(str(number), {"x": np.full((20, 1024), number, "uint8")}, fps=25)


def files_of(folder):
    """The manifest comes last, as it does when a pack is written."""
    paths = sorted(folder.iterdir(), key=lambda path: path.name == "dataset.json")
    return {path.name: path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("pack"), range(48))
    return files_of(folder)


def served(batches):
    """The ids in an epoch, each of which has the bytes that were written for it."""
    ids = []
    for batch in batches:
        for sample_id, x in zip(batch["sample_id"], batch["x"], strict=True):
            assert (x == int(sample_id)).all()
            ids.append(int(sample_id))
    return sorted(ids)


def read(store, start, size=50_000):
    assert store.read(FILE, start, start + size).tobytes() == DATA[start : start + size]


@pytest.mark.slow
def test_an_epoch_is_whole_here_and_in_forked_workers(place, pack):
    place.put(pack)
    stream = sd.Stream(place.url, CONFIG, storage_options=place.options, timeout=30)
    assert served(stream) == list(range(48))
    loader = sd.Loader(stream, num_workers=2, multiprocessing_context="fork")
    assert served(loader) == list(range(48))


@pytest.mark.slow
def test_many_threads_of_several_stores_get_the_right_bytes(place):
    place.put({FILE.name: DATA})
    stores = [Store(place.url, place.options) for _ in range(2)]
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(read, stores * 48, range(0, 96 * 30_000, 30_000)))


@pytest.mark.slow
def test_a_read_is_one_request_for_its_bytes(place, request):
    place.put({FILE.name: DATA})
    store, (requests_before, _) = Store(place.url, place.options), place.traffic()
    read(store, 0)
    before, counted = place.traffic(), store.counters()
    assert before[0] - requests_before <= 3  # The Hub is asked for the repository and the file.
    for start in range(100_000, 2_600_000, 250_000):
        read(store, start)
    used = {name: count - counted[name] for name, count in store.counters().items()}
    reads = 0 if store.is_local else 10
    assert (used["requests"] - used["hedges"], used["bytes_fetched"]) == (reads, reads * 50_000)
    if request.node.callspec.params["place"] in SERVED:
        requests, size = np.subtract(place.traffic(), before)
        assert 10 <= requests <= used["requests"]
        assert 500_000 <= size <= requests * 50_000


def test_whole_files_streams_and_bad_files(place):
    place.put({FILE.name: DATA, "empty": b"", "small.json": b"{}"})
    store = Store(place.url, place.options)
    assert [store.read_bytes(name, limit=9) for name in ("empty", "small.json")] == [b"", b"{}"]
    assert (store.size("empty"), store.size(FILE.name)) == (0, len(DATA))
    with store.open(FILE.name) as stream:
        stream.seek(2_000_000)
        assert stream.read() == DATA[2_000_000:]
    with pytest.raises(PackError, match="larger than the limit"):
        store.read_bytes(FILE.name, limit=99)
    with pytest.raises(MissingFileError, match="absent"):
        store.read(File("absent", 9), 0, 9)
    with pytest.raises(DamageError, match="should have 4,000,000"):
        store.read(FILE._replace(size=4_000_000), 3_500_000, 3_500_009)
    with pytest.raises(PackError, match="There is no pack"):
        sd.open(place.url, storage_options=place.options)


@pytest.mark.slow
def test_writing_works_or_is_refused_before_any_sample(place):
    if not place.writable:
        with pytest.raises(StorageError, match=r"hf upload|to a folder|Use a disk"):
            sd.Writer(place.url, SCHEMA, storage_options=place.options)
        assert place.traffic() == (0, 0)
        return
    write(place.url, range(20), storage_options=place.options)
    write(place.url, range(20, 24), storage_options=place.options, append=True)
    assert served(sd.Stream(place.url, CONFIG, storage_options=place.options)) == list(range(24))
    store, large = Store(place.url, place.options), DATA * 3
    store.write_bytes("large", large)
    assert store.read_bytes("large", limit=len(large)) == large


@only("s3", "s3-tls", "gs", "hf")
def test_a_refusal_is_not_taken_for_an_outage(place):
    place.put({FILE.name: DATA})
    store = Store(place.url, place.denied, timeout=20)
    with pytest.raises(StorageError, match=r"access is denied|hf auth login"):
        read(store, 0)
    with pytest.raises(StorageError, match=r"access is denied|hf upload"):
        store.write_bytes("x", b"1")
    assert store.counters()["retries"] <= 2  # MinIO may drop the connection that it refuses.


@only(*SERVED)
def test_an_outage_is_waited_out(place):
    place.put({FILE.name: DATA})
    store = Store(place.url, place.options)
    place.break_down()
    for start in range(6):
        read(store, start)
    assert store.counters()["retries"] > 0


@pytest.mark.slow
@only("folder", "memory", *SERVED)  # An archive that is open goes on showing the old files.
def test_an_old_index_never_meets_new_bytes(place, pack, request):
    place.put(pack)
    opened = sd.open(place.url, storage_options=place.options)
    write(other := request.getfixturevalue("tmp_path") / "other", range(50, 98))
    place.put(files_of(other))
    with pytest.raises(PackError, match="was replaced"):
        opened[0]


@only(*KINDS[1:])
def test_the_cache_serves_later_runs_and_notices_a_mended_file(place, pack, tmp_path):
    def first_sample():
        opened = sd.open(place.url, storage_options=place.options, cache=tmp_path / "cache")
        sample = opened.read(0, verify=False)["x"]
        # The manifest is always fetched, perhaps several times.
        return sample, opened.store.counters()["bytes_fetched"] % len(pack["dataset.json"])

    shard = min(name for name in pack if name.endswith(".tar"))
    place.put(pack | {shard: pack[shard][:9999] + b"!" + pack[shard][10_000:]})
    assert all(np.any(found) for found in first_sample())
    assert first_sample()[1] == 0
    place.put({shard: pack[shard]})
    assert not first_sample()[0].any()
    assert first_sample()[1] == 0


def test_the_cache_notices_a_repair(s3_url, tmp_path):
    with sd.Writer(s3_url, SCHEMA, layout="both") as writer:
        writer.add("7", {"x": np.full((20, 1024), 7, "uint8")}, fps=25)
    store, checked = Store(s3_url), sd.Config(verify=True)
    (shard,) = (name for name in store.list() if name.endswith(".tar"))
    store.write_bytes(shard, store.read_bytes(shard, limit=1 << 20).replace(b"\7\7", b"\7\0", 1))
    with pytest.raises(DamageError, match="checksum"):
        list(sd.Stream(s3_url, checked, cache=tmp_path))
    assert repair(s3_url).repaired == [shard]
    assert served(sd.Stream(s3_url, checked, cache=tmp_path)) == [7]


@only("gs")
def test_stores_share_one_login(place):
    place.put({f"{number}/x": b"1" for number in range(9)})
    for number in range(9):
        assert Store(f"{place.url}/{number}", place.options).read_bytes("x", limit=9) == b"1"
    assert (place.logins, place.traffic()[0]) == (1, 9)


@only("gs")
def test_google_is_told_who_pays(place):
    place.put({"x": b"1"})
    store = Store(place.url, place.options | {"requester_pays": "my-project"})
    assert store.read_bytes("x", limit=9) == b"1"
    (request,) = place.servers[0].seen
    assert "userProject=my-project" in request


@only("hf")
def test_the_hub_is_asked_again_only_when_a_link_expires(place):
    place.put({FILE.name: DATA})
    store, (hub, _) = Store(place.url, place.options), place.servers
    for calls in (2, 3):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(read, [store] * 32, range(32)))
        assert len(hub.seen) == calls
        hub.signature = "second"
