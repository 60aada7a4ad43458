"""From the fetched groups of a coded column to rows. Each group is decoded once for a batch."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamdata.batch import memory
from streamdata.batch.rows import Allocate, Part, Rows, Target, block_rows
from streamdata.codecs import PictureCodec, in_place
from streamdata.codecs.base import Tally, group_checksum
from streamdata.errors import DamageError
from streamdata.reading.files import Ranges
from streamdata.reading.finding import Located
from streamdata.reading.reader import Groups, RowReader, Runs
from streamdata.storage.sources import changed

_WORTH_LEAVING_OUT = 50_000  # pixels, beyond the quarter that copying a part costs


class FetchedGroups:
    """The bytes of the groups at the `intact` places, once they have matched their checksums.

    `located` has the pack's own ranges, and then any spans of source files.
    `on_damage(number, error)` hears of each group that is wrong, now or when it is decoded.
    """

    def __init__(
        self,
        reader: RowReader,
        name: str,
        groups: Groups,
        samples: np.ndarray,
        located: Sequence[tuple[Ranges, Located]],
        intact: np.ndarray,
        on_damage: Callable[[int, DamageError], None],
        tally: Tally,
    ) -> None:
        self._reader, self._column, self.table = reader, reader.columns[name], reader.groups[name]
        self._on_damage, self._tally = on_damage, tally
        self.are_small = not (
            self._column.varies
            or self._column.row_bytes > memory.MAX_PIECE_BYTES
            or any(isinstance(codec, PictureCodec) for codec in self.table.codecs)
        )
        numbers, firsts = np.unique(groups.numbers[intact], return_index=True)
        places, everything = intact[firsts], memory.all_bytes([at.owners for _, at in located]).data

        def views(ranges: Ranges, found: Located) -> list[memoryview]:
            starts = found.addresses[places]
            stops = starts + (ranges.stop - ranges.start)[places]
            return list(map(everything.__getitem__, map(slice, starts.tolist(), stops.tolist())))

        self._groups: dict[int, tuple[int, memoryview]] = {}  # each one's sample and bytes
        self._spans: dict[int, memoryview] = {}
        if groups.spans:
            pairs = zip(numbers.tolist(), views(*located[1]), strict=True)
            self._spans = dict(itertools.compress(pairs, groups.spans.file[places] >= 0))
        each = np.transpose([numbers, samples[groups.runs[places]], self.table.checksums[numbers]])
        for (number, sample, checksum), data in zip(each.tolist(), views(*located[0]), strict=True):
            if group_checksum(data) == checksum:
                self._groups[number] = sample, data
            else:
                self._damaged(number, sample, "does not match its checksum")

    def whole(self, number: int) -> memoryview:
        """A group with its packets, as a codec takes it."""
        sample, data = self._groups[number]
        if number not in self._spans:
            return data
        if (group := in_place.joined(data, self._spans[number])) is None:
            raise _SourceChanged(
                *changed(self._reader.source_url(self._column.name, sample) or "").args
            )
        return group

    def decode_all(self, runs: Runs, allocate: Allocate) -> tuple[np.ndarray, np.ndarray]:
        """The address of each run, and the array that holds the rows of all groups."""
        edges, numbers, column = self.table.row_edges, np.array([*self._groups], int), self._column
        ends = np.append(0, np.cumsum(edges[numbers + 1] - edges[numbers]))
        rows = allocate((int(ends[-1]), *column.shape), column.dtype)
        places = itertools.pairwise(ends.tolist())
        for (number, (sample, _)), (start, stop) in zip(self._groups.items(), places, strict=True):
            codec, shape = (
                self.table.codecs[self.table.codec[sample]],
                (stop - start, *column.shape),
            )
            try:
                rows[start:stop] = codec.decode(
                    self.whole(number), column.dtype, shape, self._tally
                )
            except DamageError as cause:
                self._damaged(number, sample, cause)
        first_rows = edges[self.table.first[runs.samples]] + runs.starts
        first_groups = edges.searchsorted(first_rows, "right") - 1
        within = ends[numbers.searchsorted(first_groups)] + first_rows - edges[first_groups]
        return memory.address_of(rows) + within * column.row_bytes, rows

    def decode(
        self, sample: int, rows: list[int], failed: list[int], part: Part | None
    ) -> Iterator[np.ndarray]:
        """These rising rows, numbered through all samples, in pieces. Bad ones join `failed`."""
        edges, codec = self.table.row_edges, self.table.codecs[self.table.codec[sample]]
        decode: Any = partial(codec.decode_some, part=part) if part else codec.decode_some
        row_shape, at = self._reader.row_shape(self._column.name, sample), 0
        while at < len(rows):
            number = int(edges.searchsorted(rows[at], "right")) - 1
            first, stop = edges[number : number + 2].tolist()
            wanted = [row - first for row in rows[at : bisect.bisect_left(rows, stop, at)]]
            at, done, shape = at + len(wanted), 0, (stop - first, *row_shape)
            try:
                data = self.whole(number)
                for piece in decode(data, self._column.dtype, shape, wanted, self._tally):
                    done += len(piece)
                    yield piece
            except DamageError as cause:
                self._damaged(number, sample, cause)
                failed += [first + row for row in wanted]
                yield np.zeros((len(wanted) - done, *[1] * len(row_shape)), self._column.dtype)

    def _damaged(self, number: int, sample: int, cause: object) -> None:
        self._on_damage(number, group_error(self._reader, self._column.name, sample, number, cause))


class _SourceChanged(DamageError):
    """Its text says all, where that of a codec continues "the group ..."."""


def group_error(
    reader: RowReader, name: str, sample: int, group: int, cause: object
) -> DamageError:
    if isinstance(cause, _SourceChanged):
        return DamageError(f"{name!r} of sample {reader.ids[sample].as_py()!r}: {cause}")
    table, path = reader.groups[name], reader.files[reader.extents[name].file[sample]].path
    first_row = table.row_edges[group] - table.row_edges[table.first[sample]]
    return DamageError(
        f"{name!r} of sample {reader.ids[sample].as_py()!r} in {path} is damaged: the group from "
        f"row {first_row} {cause}. Run `streamdata verify --repair`, or restore the shard."
    )


class DecodedRows(Rows):
    """Large rows, which are decoded only as they are written, a few at a time.

    Each chunk has `counts` of its sample's rows: from `wanted[at]` on, or if that is a list, those.
    A chunk with none is left to `others`.
    """

    def __init__(
        self,
        groups: FetchedGroups,
        samples: np.ndarray,
        wanted: np.ndarray,
        counts: np.ndarray,
        origins: np.ndarray | None,
        others: Rows,
    ) -> None:
        super().__init__(others.shapes or others.shape, others.dtype)
        self._groups, self._samples, self._wanted, self._counts = groups, samples, wanted, counts
        self._origins, self._others = 0 * counts if origins is None else origins, others

    def copy_into(self, targets: Sequence[Target]) -> None:
        by_sample = defaultdict(list)
        for target in targets:
            if self._counts[target.at]:
                by_sample[self._samples.item(target.at)].append(target)
        self._others.copy_into([target for target in targets if not self._counts[target.at]])
        for sample, own in by_sample.items():
            self._decode(sample, own)

    def _rows_for(self, target: Target, sample_row: int) -> Sequence[int]:
        """Numbered through all samples, of which the target's own begins at `sample_row`."""
        at, start = target.at, target.start + self._origins.item(target.at)
        count = max(min(len(target.out), self._counts.item(at) - start), 0)
        if count < len(target.out):  # Rows that a sample lacks are zeros.
            rest = target._replace(start=target.start + count, out=target.out[count:])
            self._others.copy_into([rest])
        if self._wanted.ndim == 1:
            first = sample_row + self._wanted.item(at) + start
            return range(first, first + count)
        return [sample_row + row for row in self._wanted[at, start : start + count].tolist()]

    def _part(self, sample: int, targets: list[Target]) -> Part | None:
        """Of a video's pictures, if no more is wanted and the rest is worth leaving in YUV."""
        table, shape, part = self._groups.table, self.shape_of(targets[0].at), targets[0].part
        if not part or shape[2:] != (3,) or any(target.part != part for target in targets):
            return None
        left_out = shape[0] * shape[1] - math.prod(side.stop - side.start for side in part)
        is_video = isinstance(table.codecs[table.codec[sample]], PictureCodec)
        return (
            part if is_video and left_out > _WORTH_LEAVING_OUT + shape[0] * shape[1] / 4 else None
        )

    def _decode(self, sample: int, targets: list[Target]) -> None:
        table, shape = self._groups.table, self.shape_of(targets[0].at)
        sample_row = table.row_edges.item(table.first[sample])
        rows = [self._rows_for(target, sample_row) for target in targets]
        wanted, failed = sorted(set().union(*rows)), list[int]()
        if part := self._part(sample, targets):
            shape = (*(side.stop - side.start for side in part), *shape[2:])
        # Parts are copied anyway, and in larger blocks they interrupt the decoder less.
        size = block_rows(self.dtype.itemsize * math.prod(shape) // (4 if part else 1))
        room = np.empty((min(size, len(wanted)), *shape), self.dtype)
        deliveries = _deliveries(wanted, size, rows)
        pieces = self._groups.decode(sample, wanted, failed, part)
        for number, block in enumerate(_in_blocks(pieces, room)):
            for target, done, places in deliveries[number]:
                targets[target].put(done, block[places])
        for one, own in zip(targets, rows, strict=True) if failed else ():
            if not set(failed).isdisjoint(own):
                one.out[...] = 0


def _in_blocks(pieces: Iterator[np.ndarray], room: np.ndarray) -> Iterator[np.ndarray]:
    """The same rows, in blocks as long as `room`. Each is valid until the next is asked for."""
    filled = 0
    for piece in pieces:
        if not filled and piece.shape == room.shape and piece.flags.c_contiguous:
            yield piece  # A large picture is not worth another copy.
            continue
        while count := min(len(piece), len(room) - filled):
            room[filled : filled + count] = piece[:count]
            piece, filled = piece[count:], (filled + count) % len(room)
            if not filled:
                yield room
    if filled:
        yield room[:filled]


class _Delivery(NamedTuple):
    """The rows at these `places` of a block belong `done` rows into a target."""

    target: int
    done: int
    places: slice | list[int]


def _deliveries(
    wanted: list[int], size: int, rows: Sequence[Sequence[int]]
) -> dict[int, list[_Delivery]]:
    """For each block of `size` of the `wanted` rows, given each target's `rows`, which may repeat.

    No delivery is longer than a block.
    """
    deliveries = defaultdict(list)
    for target, own in enumerate(rows):
        done = 0
        while done < len(own):
            number, first = divmod(bisect.bisect_left(wanted, own[done]), size)
            block = wanted[number * size : (number + 1) * size]
            places: slice | list[int]
            count = min(len(own) - done, len(block) - first)
            if list(own[done : done + count]) == block[first : first + count]:
                places = slice(first, first + count)
            else:
                inside = itertools.takewhile(set(block).__contains__, own[done : done + size])
                places = [bisect.bisect_left(block, row) for row in inside]
                count = len(places)
            deliveries[number].append(_Delivery(target, done, places))
            done += count
    return deliveries
