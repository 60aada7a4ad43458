"""Other people's tars, read where they lie. Shards that were added later are tars of our own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash

from streamdata.errors import DamageError, MissingFileError
from streamdata.format import Encoded, Row, Schema, index
from streamdata.format.manifest import Shard
from streamdata.format.npy import MAX_HEADER_BYTES
from streamdata.layouts import npy_column, tar_scan
from streamdata.layouts.base import Inspection, PackFolder
from streamdata.layouts.blueprint import MISSING, Blueprint, Damage, Parts, wrong_size
from streamdata.layouts.locations import DataFile, listed
from streamdata.layouts.shards import columns_of
from streamdata.layouts.tar import Tar
from streamdata.storage import File
from streamdata.storage.spot_checks import spot_digest
from streamdata.threads import in_parallel

# Enough for a class label and an npy header, from which the index takes its cells.
_HEAD_BYTES = 256
_SPOT_DIGITS = 16
_CHANGED = "has changed since it was indexed"


class ForeignTars(Tar):
    unchecked = "Other people's tars have no checksums"

    @classmethod
    def holds(cls, document: Mapping[str, Any]) -> bool:
        return super().holds(document) and document.get("external_root") is not None

    @staticmethod
    def data_files(shard: Shard, schema: Schema) -> list[str]:
        return [] if shard.external else Tar.data_files(shard, schema)

    def __init__(self, folder: PackFolder) -> None:
        super().__init__(folder)
        self._tars = folder.outside.store_at(self.manifest.external_root or ".")

    def column_files(self, shard: Shard) -> dict[str, DataFile]:
        if not shard.external:
            return super().column_files(shard)
        name, size, digest, _ = listed(self.manifest.external_files, shard.external, self.store)
        # Packs of release 0.1.0 know only the size.
        data = DataFile(self._tars, File(name, size, spot_digest=digest and digest[:_SPOT_DIGITS]))
        return {column.name: data for column in columns_of(shard, self.schema)}

    def lay_out(self, shard: Shard, rows: list[Row]) -> tuple[list[Row], Parts]:
        return (rows, {}) if shard.external else super().lay_out(shard, rows)

    def recover_rows(self, shard: Shard, indexed: list[Row] | None) -> list[Row] | None:
        return indexed if shard.external else super().recover_rows(shard, indexed)

    def verify(self, inspection: Inspection) -> Iterator[Damage]:
        tables: dict[str, pa.Table] = {}

        def blueprint(shard: Shard) -> Blueprint | None:
            if plan := inspection.blueprint(shard):
                tables[shard.name] = plan.table
            return plan

        yield from super().verify(inspection._replace(blueprint=blueprint))
        by_tar = defaultdict(list)
        for shard in self.manifest.shards:
            if shard.name in tables:
                by_tar[shard.external].append(tables[shard.name])
        names, bar = list(self.manifest.external_files), "tar" if inspection.progress else ""
        yield from filter(None, in_parallel(lambda n: self._check(n, by_tar[n]), names, bar=bar))

    def _check(self, name: str, tables: Sequence[pa.Table]) -> Damage | None:
        """Each array must still end a member, after the header that it was indexed with."""
        file = listed(self.manifest.external_files, name, self.store)
        awaited, cause = self._arrays_by_end(tables), ""
        try:
            if (size := self._tars.size(name)) != file.size:
                cause = wrong_size(size, file)
            with self._tars.open(name) as stream:
                digest = TarDigest(stream, size)
                for member in tar_scan.members(stream, size, "it"):
                    digest.add(member)
                    _, start, length = member
                    if start is not None and (arrays := awaited.get(start + length)):
                        arrays[:] = [a for a in arrays if not self._begins(stream, start, *a[1:])]
                if file.digest not in (None, digest.finish()):
                    cause = cause or _CHANGED
        except MissingFileError:
            cause = MISSING
        except DamageError as error:
            cause = cause or str(error).removeprefix("it ").rstrip(".")
        lost = list(dict.fromkeys(array[0] for arrays in awaited.values() for array in arrays))
        return Damage(name, cause or _CHANGED, lost) if cause or lost else None

    def _arrays_by_end(self, tables: Sequence[pa.Table]) -> dict[int, list[tuple[str, str, int]]]:
        """The sample, column and offset of each array, by the byte at which it ends."""
        arrays = defaultdict(list)
        for table in tables:
            for name, column in self.schema.columns.items():
                if (offsets := index.offset_column(self.name, name)) in table.column_names:
                    cells = (table[c].to_pylist() for c in ("sample_id", offsets, column.count))
                    for sample_id, at, rows in zip(*cells, strict=True):
                        if at is not None and rows is not None:
                            arrays[at + rows * column.row_bytes].append((sample_id, name, at))
        return arrays

    def _begins(self, stream: BinaryIO, start: int, name: str, offset: int) -> bool:
        """Whether the member at `start` holds rows of this column from `offset` on."""
        column = self.schema.columns[name]
        if isinstance(self.schema[column.field], Encoded):
            return start == offset
        stream.seek(start)
        try:
            _, header_size = npy_column.check_header(stream.read(MAX_HEADER_BYTES), column, name)
        except DamageError:
            return False
        return start + header_size == offset


class TarDigest:
    """The digest of a tar, which is taken without reading its large members.

    The first half is what a reader spot-checks. The second, for `verify`, covers each member.
    """

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size, self._members = stream, size, xxhash.xxh3_64()

    def add(self, member: tar_scan.Member) -> None:
        if member.offset is not None:
            self._members.update(f"{member.name}\0{member.offset}\0{member.size}\0".encode())
            self._stream.seek(member.offset)
            self._members.update(self._stream.read(min(member.size, _HEAD_BYTES)))

    def finish(self) -> str:
        return spot_digest(self._stream, self._size) + self._members.hexdigest()
