"""Checking the media files that a pack reads in place."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streamdata.errors import DamageError
from streamdata.layouts.blueprint import Damage
from streamdata.layouts.locations import source_of
from streamdata.packs.reading.stored_sample import groups_in_place
from streamdata.reading.reader import RowReader
from streamdata.storage.sources import MissingSourceError, SourceFiles
from streamdata.threads import in_parallel

UNCHECKED = "Sources that were packed without --scan have no checksums"


def verify_sources(reader: RowReader, progress: bool) -> tuple[list[Damage], str]:
    """The damage, and what has no checksums, if anything."""
    unchecked = set[str]()

    def check(sample: int) -> list[tuple[str, str]]:
        return list(_changes(reader, sample, unchecked))

    lost: dict[tuple[str, str], list[str]] = defaultdict(list)
    found = in_parallel(check, range(len(reader.ids)), threads=32, bar="sample" * progress)
    for sample, changes in enumerate(found):
        for change in dict.fromkeys(changes):
            lost[change].append(reader.ids[sample].as_py())
    return [Damage(*change, samples) for change, samples in lost.items()], "".join(unchecked)


def _changes(reader: RowReader, sample: int, unchecked: set[str]) -> Iterator[tuple[str, str]]:
    for name in reader.columns:
        if (url := reader.source_url(name, sample)) is None:
            continue
        number, start, _ = (int(part[sample]) for part in reader.extents[source_of(name)])
        store, volume = reader.files[number][:2]
        assert isinstance(store, SourceFiles)
        try:
            store.read(volume, start, start + 1, np.empty(1, np.uint8))
            if store.stamps[file := store.number_at(volume, start)] > 0:
                unchecked.add(UNCHECKED)
            if store.have_checksums[file]:
                for _ in groups_in_place(reader, name, sample):
                    pass
        except MissingSourceError:
            yield url, "is missing"
        except DamageError:
            yield url, "has changed since it was packed"
