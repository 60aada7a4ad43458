"""Packing a corpus of your own."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from streamdata.errors import Concern, ConfigError, MissingFileError, SampleError, StorageError
from streamdata.format import Field, Record, Sample, Schema
from streamdata.format.samples import encode_sample
from streamdata.format.text import parse_size
from streamdata.packs.jobs.items import in_units
from streamdata.packs.jobs.job_runner import JobRunner, Summary
from streamdata.packs.jobs.units import Job, Outcome
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.transaction import Transaction, json_attrs, mode_of
from streamdata.storage import Store
from streamdata.storage.files import LOCAL_ADVICE

Made = Sample | SampleError | Concern
Make = Callable[[Any], Made | Iterable[Made] | None]

# These say nothing about an item, so they stop a job that skips bad samples too.
_FATAL = (ConfigError, StorageError, ImportError, MemoryError, NameError)
_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENOMEM)


def build(
    items: Iterable[Any],
    make: Make,
    schema: Mapping[str, Field],
    url: Url,
    *,
    layout: str | None = None,
    shard_size: int | str = "1GB",
    workers: int = 1,
    ray: str | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    append: bool = False,
    attrs: Mapping[str, Any] | None = None,
    unit_size: int | None = None,
    files: Callable[[Any], Iterable[Url]] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Summary:
    """Pack the samples that `make(item)` returns or yields, for each of `items`, in order.

    `make` may raise, or yield a `SampleError` in place of one sample. That stops the job, or with
    `skip_bad` goes into a report. A job that stopped or was killed goes on from its finished
    shards when it is run again, and the pack is the same whatever the workers.

        def make(path):
            return sd.Sample(path.stem, {"audio": soundfile.read(path, dtype="int16")[0]})

        sd.build(sorted(folder.glob("*.wav")), make, {"audio": sd.Audio(16_000)}, "pack", workers=4)

    Args:
        items: Plain data, such as paths, in a fixed order. A generator is read as the work goes on.
        make: A function of one item. It is pickled for the workers.
        schema: The fields by name.
        url: Where the pack goes.
        workers: How many processes work at once. With 0 or 1, the calling one does.
        ray: The address of a Ray cluster to work on.
        skip_bad: Leave bad samples out, and list them in a report in the pack.
        unit_size: How many items a worker takes at a time; by default, about the square root of
            their number. No shard spans two units.
        files: A function from an item to a list of the files and folders that it is made from. A
            resumed job packs it again if one has changed. By default, they are the paths and
            object URLs that the item holds, and the files that `make` opens through Python.
        progress: Show a bar with the time left.
        layout: As in `Writer`.
        shard_size: As in `Writer`.
        overwrite: As in `Writer`.
        append: As in `Writer`.
        attrs: As in `Writer`.
        storage_options: As in `Writer`.

    Returns:
        The pack's `url`, the counts of `samples` written and `skipped`, and the `report`'s path.
    """
    fields, limit = Schema(schema), parse_size(shard_size, "shard_size")
    notes, mode = json_attrs(attrs), mode_of(overwrite=overwrite, append=append)
    if not callable(make):
        raise ConfigError(f"make is a {type(make).__name__}. Give a function of one item.")
    groups, store = in_units(items, unit_size), Store(url, storage_options)
    runner = JobRunner(store, workers, ray, "Packing", progress, storage_options)
    with Transaction(store, mode) as transaction:
        target = transaction.target(fields, layout, limit)
        encode = partial(encode_sample, schema=target.schema)
        job = Job(target, partial(records_of, make, encode), transaction.ledger(), skip_bad, files)
        written, summary = runner.run(transaction, job, groups, [make, notes])
        transaction.commit_samples(written, notes)
    return summary


def records_of(make: Make, encode: Callable[[Sample], Record], item: Any) -> Iterator[Outcome]:
    """What `make` gives for an item, encoded, with each bad sample's error in its place."""
    for made in _made(make, item):
        if not isinstance(made, Made):
            raise ConfigError(
                f"make gave a {type(made).__name__}. It must return or yield sd.Sample(id, fields)."
            )
        try:
            yield encode(made) if isinstance(made, Sample) else made
        except SampleError as error:
            yield error


def _made(make: Make, item: Any) -> Iterator[Any]:
    try:
        made = make(item)
        if isinstance(made, Iterable) and not isinstance(made, Mapping | Concern):
            yield from made
        elif made is not None:
            yield made
    except SampleError as error:
        yield error
    except Exception as error:
        if isinstance(error, _FATAL) and not isinstance(error, MissingFileError):
            raise
        if isinstance(error, OSError) and error.errno in _EXHAUSTED:
            advice = LOCAL_ADVICE[error.errno]
            raise StorageError(f"`make` failed: {error}. {advice}") from error
        bad = SampleError(f"{type(error).__name__}: {error}")
        bad.__cause__ = error
        yield bad
