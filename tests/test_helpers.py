"""The cache and the thread mapper that the whole package shares."""

import os
import pickle
import threading

import pytest

from streamdata.lru import Lru
from streamdata.threads import in_parallel


def test_a_cache_drops_the_least_recently_used_until_the_sizes_fit():
    evicted = []
    cache = Lru(6, len, evicted.append)
    for key in "abc":
        cache.keep(key, key * 2)
    assert cache.find("a") == "aa"
    assert cache.get("d", lambda: "ddd") == "ddd" and evicted == ["b", "c"]
    assert cache.keep("d", "other") == "ddd"
    cache.drop("a")
    assert cache.keep("e", "eee") and evicted == ["b", "c"]
    assert cache.keep("large", "x" * 9) == cache.find("large") and cache.find("e") is None


def test_a_fork_keeps_the_values_and_a_pickle_does_not():
    cache = Lru(2)
    cache.keep("a", 1)
    if not (child := os.fork()):
        os._exit(cache.find("a") + sum(in_parallel(lambda key: cache.keep(key, 2), "b")))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    copy = pickle.loads(pickle.dumps(cache))
    assert (copy.limit, copy.find("a")) == (2, None)


def test_threads_keep_a_cache_within_its_limit():
    cache = Lru(10)
    found = in_parallel(lambda n: cache.get(n % 50, lambda: n % 50 + 1), range(2000))
    assert list(found) == [n % 50 + 1 for n in range(2000)]
    assert sum(cache.find(key) is not None for key in range(50)) == 10


def test_items_are_worked_on_together_and_an_error_ends_the_work():
    together, begun = threading.Barrier(3), []

    def work(item):
        begun.append(item)
        if item < 3:
            together.wait(20)
        return 1 / (item - 4)

    with pytest.raises(ZeroDivisionError):
        list(in_parallel(work, range(1000), threads=3))
    assert len(begun) <= 4 + 2 * 3
