"""Every byte of a shard's files, as its rows dictate. Verifying compares it; repair rewrites it.

The rows fix all headers and each layout's index exactly, and the arrays by their checksums.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamdata.errors import MissingFileError
from streamdata.format import Column, Row, checksums
from streamdata.storage import File, Store

MISSING = "is missing"


class Damage(NamedTuple):
    file: str  # its name in the manifest
    cause: str  # continues a sentence that begins with the file
    samples: Sequence[str] = ()


class Literal(NamedTuple):
    data: bytes
    sample: str | None = None


class Payload(NamedTuple):
    sample: str
    column: str
    size: int
    checksums: str

    @classmethod
    def of(cls, row: Row, column: Column) -> Self:
        """By a row of a shard's own index. Raises ValueError if that contradicts itself."""
        for count in (column.count, column.bytes_column) if column.codec else (column.count,):
            if type(row[count]) is not int or row[count] < 0:
                raise ValueError(f"{count} is not a count")
        sums, size = row["@checksums"][column.name], column.stored_bytes(row)
        if not isinstance(sums, str) or len(sums) != -(-size // checksums.BLOCK) * checksums.DIGITS:
            raise ValueError(f"the checksums of {column.name} do not fit its size")
        return cls(row["sample_id"], column.name, size, sums)

    def blocks(self) -> Iterator[tuple[int, int, str]]:
        """The start, size and checksum of each block."""
        for number, start in enumerate(range(0, self.size, checksums.BLOCK)):
            expected = self.checksums[number * checksums.DIGITS : (number + 1) * checksums.DIGITS]
            yield start, min(checksums.BLOCK, self.size - start), expected


Part = Literal | Payload
Parts = dict[str, list[Part]]  # by the name of their file


class Blueprint(NamedTuple):
    files: Parts
    table: pa.Table  # the shard's part of the pack's index


def placed(parts: Sequence[Part]) -> Iterator[tuple[int, Part]]:
    """Each part with the byte at which it begins."""
    at = 0
    for part in parts:
        yield at, part
        at += part.size if isinstance(part, Payload) else len(part.data)


def check_file(store: Store, file: File, parts: Sequence[Part] = ()) -> Iterator[Damage]:
    """Compare a file with its parts and its digest, reading it once, a block at a time."""
    try:
        size, stream = store.size(file.name), store.open(file.name)
    except MissingFileError:
        yield Damage(file.name, MISSING, _samples(parts))
        return
    state = xxhash.xxh3_128()

    def read(count: int) -> bytes:
        state.update(data := stream.read(count))
        return data

    def is_intact(part: Part) -> bool:
        if isinstance(part, Literal):
            return read(len(part.data)) == part.data
        found = "".join(checksums.block_checksums(read(size)) for _, size, _ in part.blocks())
        return found == part.checksums

    with stream:
        try:
            wrong = [part for part in parts if not is_intact(part)]
            surplus = sum(map(len, iter(lambda: read(1 << 20), b"")))
        except OSError as error:
            yield Damage(file.name, f"can't be read ({error.strerror})", _samples(parts))
            return
    if size != file.size:
        yield Damage(file.name, wrong_size(size, file), _samples(wrong))
    elif state.hexdigest() != file.digest:
        yield Damage(file.name, "does not match its digest", _samples(wrong))
    elif wrong or (parts and surplus):
        yield Damage(file.name, "disagrees with the shard's own index", _samples(wrong))


def wrong_size(size: int, file: File) -> str:
    return f"has {size:,} bytes, but should have {file.size:,}"


def _samples(parts: Sequence[Part]) -> list[str]:
    return list(dict.fromkeys(part.sample for part in parts if part.sample is not None))


def repeated_ids(ids: pa.ChunkedArray, name: str) -> Iterator[Damage]:
    counts = pc.value_counts(ids)
    if len(counts) < len(ids):
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        yield Damage(name, "holds an id twice", repeated.to_pylist())
