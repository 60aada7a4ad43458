"""Adding fields and meta columns to the samples that a pack has."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from streamdata.errors import ConfigError, PackError, SampleError
from streamdata.format import Field, Record, Sample, Schema, index
from streamdata.format.ledger import Ledger
from streamdata.format.samples import encode_addition
from streamdata.format.schema import SAMPLE_COLUMNS
from streamdata.format.text import parse_size
from streamdata.layouts.base import PackFolder
from streamdata.packs.jobs.building import Make, in_units, records_of
from streamdata.packs.jobs.job_runner import JobRunner, Summary
from streamdata.packs.jobs.kept_shards import KeepingTarget
from streamdata.packs.jobs.units import Job, Outcome
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.shard_series import PackTarget, ShardSeries
from streamdata.packs.writing.shard_writer import WrittenShard
from streamdata.packs.writing.transaction import Transaction, json_attrs
from streamdata.storage import Store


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
        base, table = transaction.base, transaction.base_table()
        if base is None or table is None:
            raise PackError(f"The pack at {store.url} has just been removed.")
        joined = _joined_schema(base.pack_schema, added, table, store.url)
        form = store, joined, base.layouts, transaction.generation, limit, list(added)
        additions = _Additions(index.public(table), joined, added)
        if callable(samples):
            records = partial(additions.records, samples)
            job = Job(PackTarget(*form), records, additions.ledger(), skip_bad=None)
            ids = in_units(table["sample_id"].to_pylist(), None)
            written = runner.run(transaction, job, ids, [samples, list(added), notes])[0]
            additions.require_complete(written)
        else:
            written = _write_each(samples, additions, KeepingTarget(*form), transaction)
        transaction.commit_samples(joined, base.layouts, written, notes)
    return Summary(store.url, sum(shard.shard.samples for shard in written))


def _write_each(
    samples: Iterable[Sample], additions: "_Additions", target: PackTarget, transaction: Transaction
) -> list[WrittenShard]:
    series, written = ShardSeries(target, transaction.flusher), list[WrittenShard]()
    ledger = additions.ledger()
    transaction.on_release(series.discard)
    try:
        for sample in samples:
            record = additions.encode(sample)
            if sample.id in ledger.ids:
                raise SampleError(
                    f"Sample {sample.id!r} is given twice. Give all its additions once."
                )
            ledger.admit(record.row, target.max_columns)
            series.add(record, written.append)
        series.finish(written.append)
        additions.require_complete(written)
    except (SampleError, ConfigError):  # The call is wrong, so it won't be run again as it is.
        series.discard()
        transaction.flusher.wait()
        transaction.discard()
        raise
    return written


def _joined_schema(base: Schema, added: Mapping[str, Field], table: pa.Table, url: str) -> Schema:
    for name, field in added.items():
        if name in base and not (field.optional and field == base[name]):
            raise ConfigError(f"{url} has a field {name!r} already. Choose another name.")
        if name not in base and (taken := set(field.index_columns(name)) & set(table.column_names)):
            raise ConfigError(
                f"Field {name!r} needs the column {min(taken)!r}, which {url} has already. "
                "Choose another name."
            )
    return Schema({**base, **added})


class _Additions:
    """Checks what is added against the index that is there."""

    def __init__(self, table: pa.Table, schema: Schema, added: Mapping[str, Field]) -> None:
        self._table, self._schema, self._added = table, schema, added
        self._places = {name: at for at, name in enumerate(table["sample_id"].to_pylist())}
        self._columns = dict(zip(table.column_names, table.columns, strict=True))

    def ledger(self) -> Ledger:
        """The pack's columns, which the additions must respect."""
        return Ledger(types=Ledger.of(self._table).types, columns=self._columns)

    def records(self, make: Make, sample_id: str) -> Iterator[Outcome]:
        def encode(sample: Sample) -> Record:
            if sample.id != sample_id:
                raise ConfigError(
                    f"Asked for {sample_id!r}, the function gave {sample.id!r}. Keep the id."
                )
            return self.encode(sample)

        return records_of(make, encode, sample_id)

    def encode(self, sample: Sample) -> Record:
        if not isinstance(sample, Sample):
            raise ConfigError(f"Got a {type(sample).__name__}. Give sd.Sample(id, fields).")
        at = self._places.get(sample.id) if isinstance(sample.id, str) else None
        if at is None:
            raise SampleError(f"Sample {sample.id!r} is not in the pack. To add it, append.")
        earlier = {name: self._columns[name][at].as_py() for name in SAMPLE_COLUMNS}
        record = encode_addition(sample, self._schema, self._added, earlier)
        for name, cell in record.row.items():
            new = cell is not None and name not in SAMPLE_COLUMNS
            if new and name in self._columns and self._columns[name][at].is_valid:
                raise SampleError(
                    f"Sample {sample.id!r} has {name!r} already, and nothing is replaced. "
                    "Choose another name."
                )
        return record

    def require_complete(self, written: Sequence[WrittenShard]) -> None:
        required = [name for name, field in self._added.items() if not field.optional]
        lacking = len(self._places) - sum(shard.shard.samples for shard in written)
        if required and lacking:
            given = Ledger.of(*(shard.table for shard in written)).ids
            sample_id = next(name for name in self._places if name not in given)
            raise SampleError(
                f"{lacking:,} samples, such as {sample_id!r}, were given no {required[0]!r}. "
                "Give it for all, or declare it with optional=True."
            )
