"""Giving the samples of a pack other codecs, on their way into another pack."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from streamdata.codecs import PictureCodec
from streamdata.errors import ConfigError, DamageError, SampleError
from streamdata.format import Column, Record, Schema
from streamdata.format.samples import add_column
from streamdata.packs.reading.pack import Pack
from streamdata.packs.reading.scanning import Scanner
from streamdata.reading.decoding import decode_file


def recoded_schema(schema: Schema, codecs: Mapping[str, str | None]) -> Schema:
    recoded = schema.with_codecs(codecs)
    for name, field in recoded.items():
        if field.codec == "copy" != schema[name].codec:
            raise ConfigError(
                f"Field {name!r} can't be converted to the codec copy, which takes the packets of "
                "a video file. Use h264, or pack the video files again."
            )
    return recoded


class Recoder:
    """Reads the fields of `schema` from a pack. A column that keeps its codec is not decoded."""

    def __init__(self, pack: Pack, schema: Schema, scanner: Scanner) -> None:
        self._scanner, self._reader, self._schema = scanner, pack.reader, schema
        self._changed = [
            name
            for name, column in schema.columns.items()
            if column.codec != pack.schema.columns[name].codec
        ]

    def records(self, samples: np.ndarray) -> Iterator[Record | DamageError | SampleError]:
        for sample, record in zip(samples.tolist(), self._scanner.records(samples), strict=True):
            if isinstance(record, DamageError) or not self._changed:
                yield record
                continue
            try:
                yield self._recoded(sample, record)
            except DamageError as error:
                yield error
            except SampleError as error:
                yield SampleError(f"Sample {record.row['sample_id']!r}: {error}.")

    def _recoded(self, sample: int, old: Record) -> Record:
        new = Record({name: cell for name, cell in old.row.items() if name[:1] != "@"}, {})
        for name, stored in old.arrays.items():
            column = self._schema.columns[name]
            if name not in self._changed:
                new.arrays[name] = stored
                new.row.update({cell: old.row[cell] for cell in column.coded_columns()})
            elif name in self._reader.groups:
                add_column(new, column, self._decoded(sample, column, stored), self._schema)
            else:
                add_column(new, column, stored, self._schema)
        return new

    def _decoded(
        self, sample: int, column: Column, file: np.ndarray
    ) -> np.ndarray | Iterator[np.ndarray]:
        """The rows in `file`. A picture codec gets them group by group, so a long video fits."""
        groups = decode_file(self._reader, column.name, sample, file)
        if isinstance(column.codec, PictureCodec):
            return itertools.chain.from_iterable(groups)
        shape = self._reader.row_shape(column.name, sample)
        return np.concatenate([np.empty((0, *shape), column.dtype), *groups])
