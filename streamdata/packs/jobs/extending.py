"""Adding fields and meta columns to the samples that a pack has."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from streamdata.errors import ConfigError, PackError, SampleError
from streamdata.format import Field, Record, Row, Sample, Schema
from streamdata.format.id_hashes import IdHashes
from streamdata.format.ledger import Ledger
from streamdata.format.manifest import Manifest
from streamdata.format.samples import encode_addition
from streamdata.format.schema import SAMPLE_COLUMNS
from streamdata.format.text import parse_size
from streamdata.layouts.base import PackFolder
from streamdata.layouts.shards import index_parts
from streamdata.packs.jobs.building import Make, records_of
from streamdata.packs.jobs.items import in_units
from streamdata.packs.jobs.job_runner import JobRunner, Summary
from streamdata.packs.jobs.kept_shards import KeepingTarget
from streamdata.packs.jobs.units import Job, Outcome
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.index_assembly import WrittenShards
from streamdata.packs.writing.shard_series import PackTarget, ShardSeries
from streamdata.packs.writing.table_spool import mapped
from streamdata.packs.writing.transaction import Transaction, json_attrs
from streamdata.storage import Store

_ROWS_AT_ONCE = 10_000


def extend(
    url: Url,
    samples: Iterable[Sample] | Callable[[str], Sample | None],
    schema: Mapping[str, Field] | None = None,
    *,
    shard_size: int | str = "1GB",
    workers: int = 1,
    ray: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Summary:
    """Add the fields in `schema`, and any meta, to the pack at `url`, without rewriting a shard.

    A field that is not optional must be given for every sample; an optional one, or a meta
    column, may be filled in over several calls. Nothing is ever replaced, and after an error the
    pack reads as it did.

        def voice(sample_id):
            return sd.Sample(sample_id, {"voice": embed(pack[sample_id]["audio"])})

        sd.extend(pack.url, voice, {"voice": sd.Array("float32", (192,))}, workers=4)

    Args:
        url: The pack.
        samples: A function from a sample id to an `sd.Sample` of its additions, or None. That job
            runs and resumes as `build` does. Or an iterable of them in any order, which is gone
            through again after a stop; the shards that come out the same are then kept.
        schema: The new fields by name.
        shard_size: As in `Writer`.
        attrs: As in `Writer`.
        storage_options: As in `Writer`.
        workers: As in `build`, where `samples` is a function.
        ray: Likewise.
        progress: Likewise.
    """
    added = dict(Schema(schema)) if schema else {}
    limit, notes = parse_size(shard_size, "shard_size"), json_attrs(attrs)
    store = Store(url, storage_options)
    runner = JobRunner(store, workers, ray, "Extending", progress, storage_options)
    if (workers > 1 or ray) and not callable(samples):
        raise ConfigError("For workers or ray, give a function from a sample id to its sd.Sample.")
    PackFolder(url, storage_options)  # The lock would make a folder of a mistyped path.
    with Transaction(store, "append") as transaction:
        if (base := transaction.base) is None:
            raise PackError(f"The pack at {store.url} has just been removed.")
        known = transaction.ledger()
        ledger = Ledger((), known.types, known.columns)  # An addition has the id of a sample.
        joined = _joined_schema(base.pack_schema, added, ledger.columns, store.url)
        form = store, joined, base.layouts, transaction.generation, limit, list(added)
        additions = _Additions(joined, added)
        if callable(samples):
            records = partial(additions.records, samples)
            job = Job(PackTarget(*form), records, ledger, skip_bad=None)
            ids = in_units(_stored_ids(store, base), None, base.samples)
            written = runner.run(transaction, job, ids, [samples, list(added), notes])[0]
            additions.require_complete(written, store, base)
        else:
            written = _write_each(samples, additions, ledger, KeepingTarget(*form), transaction)
        transaction.commit_samples(written, notes)
    return Summary(store.url, written.samples)


class _StoredId(str):
    """An item of the job: an id that brings its row along, so that no worker needs the index."""

    row: Row


def _stored_ids(store: Store, base: Manifest) -> Iterator[_StoredId]:
    for part in index_parts(store, base):
        for rows in part.table().to_batches(_ROWS_AT_ONCE):
            for row in rows.to_pylist():
                sample_id = _StoredId(row["sample_id"])
                # Of the other cells, it only matters that they are filled.
                sample_id.row = {
                    name: cell if name in SAMPLE_COLUMNS else True
                    for name, cell in row.items()
                    if cell is not None
                }
                yield sample_id


class _StoredRows:
    """The rows of the index by id, from temporary files."""

    def __init__(self, store: Store, base: Manifest) -> None:
        self._table, self._ids = mapped(p.table() for p in index_parts(store, base)), IdHashes()
        for ids in self._table["sample_id"].chunks:
            self._ids = self._ids.plus(ids.to_pylist())
        self._columns = dict(zip(self._table.column_names, self._table.columns, strict=True))

    def of(self, sample: Sample) -> Row:
        at = int(self._ids.places([sample.id])[0]) if isinstance(sample.id, str) else -1
        if at < 0:
            raise SampleError(f"Sample {sample.id!r} is not in the pack. To add it, append.")
        return {name: column[at].as_py() for name, column in self._columns.items()}


def _write_each(
    samples: Iterable[Sample],
    additions: "_Additions",
    ledger: Ledger,
    target: PackTarget,
    transaction: Transaction,
) -> WrittenShards:
    assert transaction.base
    series, stored = (
        ShardSeries(target, transaction.flusher),
        _StoredRows(target.store, transaction.base),
    )
    written = WrittenShards(target.schema, target.layouts)
    transaction.on_release(series.discard)
    try:
        for sample in samples:
            if not isinstance(sample, Sample):
                raise ConfigError(f"Got a {type(sample).__name__}. Give sd.Sample(id, fields).")
            record = additions.encode(sample, stored.of(sample))
            if ledger.has(sample.id):
                raise SampleError(
                    f"Sample {sample.id!r} is given twice. Give all its additions once."
                )
            ledger.admit(record.row, target.max_columns)
            ledger.shrink()
            series.add(record, written.add)
        series.finish(written.add)
        additions.require_complete(written, target.store, transaction.base)
    except (SampleError, ConfigError):  # The call is wrong, so it won't be run again as it is.
        series.discard()
        transaction.flusher.wait()
        transaction.discard()
        raise
    return written


def _joined_schema(base: Schema, added: Mapping[str, Field], columns: set[str], url: str) -> Schema:
    for name, field in added.items():
        if name in base and not (field.optional and field == base[name]):
            raise ConfigError(f"{url} has a field {name!r} already. Choose another name.")
        if name not in base and (taken := set(field.index_columns(name)) & columns):
            raise ConfigError(
                f"Field {name!r} needs the column {min(taken)!r}, which {url} has already. "
                "Choose another name."
            )
    return Schema({**base, **added})


class _Additions:
    """Checks what is added against the index that is there."""

    def __init__(self, schema: Schema, added: Mapping[str, Field]) -> None:
        self._schema, self._added = schema, added

    def records(self, make: Make, stored: _StoredId) -> Iterator[Outcome]:
        sample_id = str(stored)

        def encode(sample: Sample) -> Record:
            if sample.id != sample_id:
                raise ConfigError(
                    f"Asked for {sample_id!r}, the function gave {sample.id!r}. Keep the id."
                )
            return self.encode(sample, stored.row)

        return records_of(make, encode, sample_id)

    def encode(self, sample: Sample, row: Row) -> Record:
        """`row` is what the index has of the sample."""
        earlier = {name: row.get(name) for name in SAMPLE_COLUMNS}
        record = encode_addition(sample, self._schema, self._added, earlier)
        for name, cell in record.row.items():
            if cell is not None and name not in SAMPLE_COLUMNS and row.get(name) is not None:
                raise SampleError(
                    f"Sample {sample.id!r} has {name!r} already, and nothing is replaced. "
                    "Choose another name."
                )
        return record

    def require_complete(self, written: WrittenShards, store: Store, base: Manifest) -> None:
        required = [name for name, field in self._added.items() if not field.optional]
        if required and (lacking := base.samples - written.samples):
            given = IdHashes()
            for ids in written.tables.ids(written.shards):
                given = given.plus(ids.to_pylist())
            each = (part.column("sample_id").to_pylist() for part in index_parts(store, base))
            sample_id = next(
                ids[at] for ids in each for at in np.flatnonzero(given.places(ids) < 0)
            )
            raise SampleError(
                f"{lacking:,} samples, such as {sample_id!r}, were given no {required[0]!r}. "
                "Give it for all, or declare it with optional=True."
            )
