"""More ids than fit in memory: their hashes, in sorted runs that lie in temporary files."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128_digest

from streamdata.spool import Spool

# With 128 bits, two of a billion ids share a hash once in 10**21 packs.
_ENTRY = np.dtype([("hash", "S16"), ("place", ">i8")])
_SORTABLE = np.dtype("S24")  # NumPy compares bytes much sooner than records.
_MERGED_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class IdHashes:
    """Tells the place of each id, in the order in which they were added."""

    runs: tuple[np.ndarray, ...] = ()  # each less than half as long as the one before

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    def plus(self, ids: Iterable[str]) -> "IdHashes":
        entries = _entries(ids)
        if not len(entries):
            return self
        entries["place"] = np.arange(len(self), len(self) + len(entries))
        merged, runs = [np.sort(entries.view(_SORTABLE))], list(self.runs)
        while runs and len(runs[-1]) <= 2 * sum(map(len, merged)):
            merged.append(runs.pop())
        return IdHashes((*runs, _merged(merged)))

    def places(self, ids: Sequence[str]) -> np.ndarray:
        """-1 for an id that was not added."""
        places = np.full(len(ids), -1)
        if not self.runs:
            return places
        entries = _entries(ids)
        order = np.argsort(entries.view(_SORTABLE))  # so that each run is read from start to end
        entries = entries[order]
        for run in self.runs:
            at = np.minimum(run.searchsorted(entries.view(_SORTABLE)), len(run) - 1)
            found = run[at].view(_ENTRY)
            same = found["hash"] == entries["hash"]
            places[order[same]] = found["place"][same]
        return places

    def among(self, ids: Iterable[str]) -> list[str]:
        """Those of `ids` that were added."""
        listed = list(ids)
        return list(itertools.compress(listed, self.places(listed) >= 0))

    def __contains__(self, sample_id: str) -> bool:
        key = _hash(sample_id)
        for run in self.runs:
            at = run.searchsorted(key)
            if run[at : at + 1].tobytes().startswith(key):
                return True
        return False


def _hash(sample_id: str) -> bytes:
    return xxh3_128_digest(sample_id.encode(errors="surrogatepass"))


def _entries(ids: Iterable[str]) -> np.ndarray:
    hashes = np.frombuffer(b"".join(map(_hash, ids)), _ENTRY["hash"])
    entries = np.zeros(len(hashes), _ENTRY)
    entries["hash"] = hashes
    return entries


def _merged(runs: Sequence[np.ndarray]) -> np.ndarray:
    """Hashes are spread evenly, so the longest run tells where to cut them all."""
    cuts, spool = max(runs, key=len)[_MERGED_AT_ONCE::_MERGED_AT_ONCE], Spool()
    for pieces in zip(*(np.split(run, run.searchsorted(cuts)) for run in runs), strict=True):
        spool.add(np.sort(np.concatenate(pieces), kind="stable").tobytes())
    return spool.array().view(_SORTABLE)
