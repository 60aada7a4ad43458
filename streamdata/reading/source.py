"""What one batch reads through: it answers each request with rows, checked and as they lie."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamdata.batch.axes import OTHER
from streamdata.batch.field import BatchField, FieldSpec
from streamdata.batch.memory_rows import MemoryRows, PickedRows
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import Allocate, Rows, Shapes
from streamdata.codecs.base import Tally
from streamdata.errors import DamageError
from streamdata.reading.decoding import DecodedRows, FetchedGroups
from streamdata.reading.files import Ranges
from streamdata.reading.finding import Finder, Held, Located
from streamdata.reading.read_ahead import fetch_now
from streamdata.reading.reader import RowReader, Runs

# What to do about stored bytes that are wrong. Coded groups are checked even under "ignore", since
# decoders paint over many flipped bits.
OnDamage = Literal["ignore", "raise", "mask"]


def reader_for(request: RowRequest, reader: RowReader) -> RowReader:
    return reader if request.pack is None else request.pack.reader


def row_shapes(reader: RowReader, name: str, samples: np.ndarray) -> Shapes:
    if name not in reader.shapes:
        return reader.columns[name].shape
    sizes = zip(reader.columns[name].shape, reader.shapes[name][samples].T.tolist(), strict=True)
    # A sample that lacks the field has sizes of 0, but only where they are free.
    return list(zip(*([fixed] * len(own) if fixed else own for fixed, own in sizes), strict=True))


class RowSource:
    """Under "mask", damaged rows read as zeros, and `damaged` marks their chunks."""

    def __init__(
        self,
        reader: RowReader,
        finder: Finder,
        on_damage: OnDamage,
        damaged: np.ndarray,
        allocate: Allocate = np.empty,
    ) -> None:
        self._reader, self.finder, self._on_damage = reader, finder, on_damage
        self.damaged, self._allocate = damaged, allocate
        self.tally: Tally = defaultdict(float)

    def of_chunk(self, at: int) -> "RowSource":
        """For requests that concern this chunk alone."""
        source = RowSource(self._reader, self.finder, self._on_damage, self.damaged[at : at + 1])
        source.tally = self.tally
        return source

    def read(self, request: RowRequest, lead: np.ndarray | None = None) -> BatchField:
        reader, name, picks = reader_for(request, self._reader), request.column, request.picks
        shape, dtype = row_shapes(reader, name, request.samples), reader.columns[name].dtype
        if picks is not None:
            existing = reader.extents[name].rows[request.samples]
            picks = np.maximum(np.minimum(picks, existing[:, None] - 1), 0)
            request = request._replace(picks=picks)
        runs, wrong = reader.runs(request), list[int]()
        counts = runs.stops - runs.starts if picks is None else (existing > 0) * picks.shape[1]

        table, groups = reader.groups.get(name), None
        if table is None:
            addresses, owners = self._raw(reader, name, runs, wrong)
        else:
            is_coded = table.codec[runs.samples] >= 0
            addresses, owners = 0 * runs.starts, None
            if not is_coded.all():  # Packs that are read as one may differ in codec.
                addresses, owners = self._raw(reader, name, runs.only(~is_coded), wrong)
            groups = self.groups(reader, name, runs, wrong)
            if groups.are_small:  # Once they are decoded, they are like raw rows.
                decoded, memory = groups.decode_all(runs, self._allocate)
                addresses, owners = np.where(is_coded, decoded, addresses), (owners, memory)
                groups = None

        held = counts
        if wrong:
            held = counts.copy()
            held[runs.chunks[wrong]] = 0
        coded = held * (table.codec[request.samples] >= 0) if table and groups else 0 * held
        rows: Rows
        if picks is None:
            rows = MemoryRows(shape, dtype, addresses, held - coded, owners, lead)
        else:
            width = np.reshape(reader.row_bytes(name, request.samples), (-1, 1))
            addresses = addresses[runs.of_picks] + (picks - runs.starts[runs.of_picks]) * width
            rows = PickedRows(shape, dtype, addresses, held - coded, owners, lead)
        if groups:
            wanted = runs.starts if picks is None else picks
            rows = DecodedRows(groups, request.samples, wanted, coded, lead, rows)
        return BatchField(rows, FieldSpec((OTHER,) * len(rows.shape), "none"), counts)

    def arrays(self, request: RowRequest) -> list[np.ndarray]:
        """Each chunk's rows, read-only. Raw ones on local disk are not copied."""
        field = self.read(request)
        try:
            arrays = [field.chunk(at) for at in range(len(request.samples))]
        except (MemoryError, ValueError):
            sample_id = self._reader.ids[request.samples[field.lengths.argmax()]].as_py()
            raise DamageError(
                f"{request.column!r} of sample {sample_id!r} would decode to {field.dtype} "
                f"{(int(field.lengths.max()), *field.shape)}, which does not fit in memory. If the "
                "index is right, read it in parts, with a `window` or with `pack.read`."
            ) from None
        for array in arrays:
            array.flags.writeable = False
        return arrays

    def _raw(
        self, reader: RowReader, name: str, runs: Runs, wrong: list[int]
    ) -> tuple[np.ndarray, object]:
        """The address of each run, and their owners. It adds the damaged runs to `wrong`."""
        checks = self._on_damage != "ignore" and reader.checksums.covers(name)
        ranges, before = reader.raw_ranges(name, runs, checks)
        located, errors = self._find(ranges, ranges.file)
        if checks:
            ranges.stop[list(errors)] = ranges.start[list(errors)]
            errors |= reader.checksums.check(name, runs.samples, ranges, located)
        for run, error in errors.items():
            self._damage(runs.chunks[run], error)
            wrong.append(run)
        return located.addresses + before, located.owners

    def groups(self, reader: RowReader, name: str, runs: Runs, wrong: list[int]) -> FetchedGroups:
        """Those that hold these runs. It adds the damaged runs to `wrong`."""
        groups = reader.groups_of(name, runs)
        found, errors = self._find(groups.ranges, groups.ranges.file)
        located = [(groups.ranges, found)]
        if groups.spans:
            found, more = self._find(groups.spans, runs.samples[groups.runs])
            located, errors = [*located, (groups.spans, found)], errors | more

        def on_damage(number: int, error: DamageError) -> None:
            for run in groups.runs[groups.numbers == number].tolist():
                self._damage(runs.chunks[run], error)
                wrong.append(run)

        for at, error in errors.items():
            on_damage(groups.numbers[at], error)
        intact = np.delete(np.arange(len(groups.runs)), list(errors))
        return FetchedGroups(
            reader, name, groups, runs.samples, located, intact, on_damage, self.tally
        )

    def _find(self, ranges: Ranges, files: np.ndarray) -> tuple[Located, dict[int, DamageError]]:
        """Also an error for each range whose file is missing or changed, by its key in `files`."""
        try:
            return self.finder.find(ranges), {}
        except DamageError:
            if self._on_damage != "mask":
                raise
        errors, stop = dict[int, DamageError](), ranges.stop.copy()
        for file in np.unique(files).tolist():
            own = np.flatnonzero(files == file)
            try:
                self.finder.find(ranges.take(own))
            except DamageError as error:
                errors |= dict.fromkeys(own.tolist(), error)
                stop[own] = ranges.start[own]
        return self.finder.find(ranges._replace(stop=stop)), errors

    def _damage(self, chunk: int, error: DamageError) -> None:
        if self._on_damage != "mask":
            raise error
        self.damaged[chunk] = True


def source_for(
    reader: RowReader,
    requests: Sequence[RowRequest],
    on_damage: OnDamage,
    held: Sequence[Held] = (),
) -> RowSource:
    """For reading outside any batch. Unless they are `held`, the requests are fetched at once."""
    if not held and len(requests) > 1 and reader.files.remote.any():
        blocks = on_damage != "ignore"
        held = fetch_now(reader.files, (one for r in requests for one in reader.locate(r, blocks)))
    intact = np.zeros(len(requests[0].samples), bool)
    return RowSource(reader, Finder(reader.files, held), on_damage, intact)
