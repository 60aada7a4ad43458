"""What each corpus module returns, and the two things to do with it: pack it, or survey it."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from streamdata.errors import SampleError
from streamdata.format import Field, Schema
from streamdata.format.samples import encode_meta
from streamdata.format.text import parse_size
from streamdata.packs import Summary, build
from streamdata.packs.jobs.building import Made as Made
from streamdata.packs.writing.transaction import Transaction, mode_of
from streamdata.sources.estimates import bytes_a_second
from streamdata.sources.readers.paths import abridged
from streamdata.storage import Store
from streamdata.threads import in_parallel

# Units are large enough to make good shards, yet a modest corpus has enough to share out.
_UNIT_BYTES = (8 << 20, 512 << 20)
_WANTED_UNITS = 16
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("valid", "val", "dev", "validation"), "valid")

T = TypeVar("T")
Codecs = Mapping[str, str | None]


class BadItem(NamedTuple):
    """Stands among the items for a sample that its table already shows to be bad."""

    reason: str


class Foreseen(NamedTuple):
    """A sample, as far as its table and its files' headers show it."""

    id: str
    size: int  # estimated bytes
    meta: Mapping[str, Any] = {}


class Survey(NamedTuple):
    samples: int
    size: int  # estimated bytes of one layout
    problems: list[str]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A corpus, ready for `build`.

    Items hold only what the tables say, never what was found on disk. So a run that stopped at a
    missing file still resumes once the file is restored.
    """

    schema: Mapping[str, Field]
    items: Iterable[Any]  # If they are still being listed, their length hint sizes the units.
    make: Callable[[Any], Iterable[Made]]
    check: Callable[[Any], Iterable[Foreseen | SampleError]]  # one for each sample
    item_bytes: float  # roughly, on average
    attrs: Mapping[str, Any]
    account: Sequence[str] = ()  # lines on what was read and what wasn't, for the end of a job
    unused: Callable[[], Iterable[str]] = list  # gives the URLs of the files that it passes over

    def pack(
        self, url: str, *, codec: Codecs | None = None, skip_bad: bool = False, **options: Any
    ) -> Summary:
        """Write the pack. `codec` is that of `convert`; the rest are those of `build`."""
        schema = Schema(self.schema).with_codecs(codec or {})
        listed = self.items if isinstance(self.items, Sequence) else ()
        refused = [item.reason for item in listed if isinstance(item, BadItem)]
        if refused and not skip_bad:  # Say so now, rather than hours into the job.
            more = f" ({len(refused) - 1:,} more: see --dry-run.)" if refused[1:] else ""
            raise SampleError(f"{refused[0]}{more} To pack the rest, add --skip-bad.")
        least, most = _UNIT_BYTES
        size = self.item_bytes * operator.length_hint(self.items)
        unit_bytes = min(max(size / _WANTED_UNITS, least), most)
        return build(
            self.items,
            partial(_unless_refused, self.make),
            schema,
            url,
            files=lambda item: (),  # A `SourcePath` notes each as it is read.
            skip_bad=skip_bad,
            attrs={"source": dict(self.attrs)},
            unit_size=math.ceil(unit_bytes / max(self.item_bytes, 1)),
            **options,
        )

    def survey(
        self,
        url: str,
        *,
        codec: Codecs | None = None,
        layout: str | None = None,
        shard_size: int | str = "1GB",
        overwrite: bool = False,
        append: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> Survey:
        """Find what `pack` would refuse, and estimate the size. Nothing is written."""
        own, limit = Schema(self.schema), parse_size(shard_size, "shard_size")
        schema, mode = own.with_codecs(codec or {}), mode_of(overwrite=overwrite, append=append)
        transaction = Transaction(Store(url, storage_options), mode, dry_run=True)
        layouts, ledger = transaction.target(schema, layout, limit).layouts, transaction.ledger()
        sizes, problems = [], []
        for found in in_parallel(self._check, list(self.items), bar="item"):
            for one in found:
                try:
                    if isinstance(one, SampleError):
                        raise one
                    with naming(one.id):
                        meta = encode_meta(one.meta, schema)
                    ledger.admit({"sample_id": one.id} | meta)
                    sizes.append(one.size)
                except SampleError as error:
                    problems.append(str(error))
        scale = len(layouts) * bytes_a_second(schema) / bytes_a_second(own)
        return Survey(len(sizes), round(sum(sizes) * scale), problems)

    def _check(self, item: Any) -> list[Foreseen | SampleError]:
        try:
            return list(_unless_refused(self.check, item))
        except SampleError as error:
            return [error]


def _unless_refused(function: Callable[[Any], Iterable[T]], item: Any) -> Iterable[T]:
    if isinstance(item, BadItem):
        raise SampleError(item.reason)
    return function(item)


def about(sample_id: str, problem: object) -> SampleError:
    return SampleError(f"Sample {abridged(sample_id)!r}: {problem}")


@contextlib.contextmanager
def naming(sample_id: str) -> Iterator[None]:
    """Put the sample's id before any SampleError."""
    try:
        yield
    except SampleError as error:
        raise about(sample_id, error) from None


def items_of_rows(
    rows: Iterable[tuple[str, str, Callable[[], T]]],
) -> list[T | BadItem]:
    """An item from each (id, place in the table, maker). Bad rows and repeated ids are refused."""
    items: list[T | BadItem] = []
    seen: dict[str, str] = {}
    for sample_id, where, make_item in rows:
        try:
            if sample_id in seen:
                raise SampleError(f"this id is also in {seen[sample_id]}. Remove or rename one.")
            seen[sample_id] = where
            items.append(make_item())
        except SampleError as error:
            items.append(BadItem(str(about(sample_id, f"{where}: {error}"))))
    return items


def split_name(spelling: str) -> str | None:
    """train, valid or test, however it is spelled; None for any other word."""
    return _SPLITS.get(spelling.lower())


def same_split(one: str, other: str) -> bool:
    return (split_name(one) or one.lower()) == (split_name(other) or other.lower())
