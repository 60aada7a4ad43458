"""Several packs read as one, narrowed to the samples and fields that a config asks for."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata import packs
from streamdata.config import Config
from streamdata.config.batch_keys import by_own_names, narrowed, needed_partners
from streamdata.config.partners import for_partners_too
from streamdata.config.stage_entries import with_fields_by_name
from streamdata.config.windows import with_offsets_by_name
from streamdata.errors import ConfigError, suggest
from streamdata.format import Field, Frames, Schema, Timed
from streamdata.format.columns import sizes_text
from streamdata.layouts.group_table import GroupTable
from streamdata.layouts.locations import Extents, Locations, source_of
from streamdata.loading.span_table import select_rows
from streamdata.packs import Pack, Url
from streamdata.packs.reading.picture_columns import with_picture_sizes
from streamdata.planning.catalog import Catalog
from streamdata.planning.cuts import field_to_read
from streamdata.reading.files import DataFiles
from streamdata.reading.reader import RowReader
from streamdata.stages import ClassIds, Stage
from streamdata.stages.selection import Selection
from streamdata.storage.shared_copies import shared_array, shared_table

Sources = Url | Pack | Sequence[Url | Pack]


@dataclasses.dataclass(kw_only=True, eq=False)
class Corpus(Selection):
    """The catalog and the reader number the selected samples alike."""

    catalog: Catalog
    stages: list[Stage]  # those of the config's that are on, and that its `keys` need
    unserved: list[str]  # the fields that only stages read
    partners: dict[str, list[str]]  # the fields of each that is needed
    agreed: Sequence[str]  # what the chunks of a batch have in common
    known: dict[str, Field]  # every field of the packs
    options: Mapping[str, Any]  # of `sd.open`
    attrs: list[Mapping[str, Any]]  # of each pack, if `stats` are to come from there
    others: list["Corpus"] = dataclasses.field(default_factory=list)  # that stages have opened

    @property
    def config(self) -> Config:
        return self.catalog.config

    def open(self, pack: Any, fields: Any = None) -> "Corpus":
        if not isinstance(pack, Pack | str | os.PathLike):
            raise ConfigError(f"give a pack, or its path or URL, not a {type(pack).__name__}.")
        # It need not have the layout that the user chose for the corpus.
        options = {name: value for name, value in self.options.items() if name != "layout"}
        pack = pack if isinstance(pack, Pack) else packs.open(pack, **options)
        config = Config(fields=fields(pack) if callable(fields) else fields)
        self.others.append(open_corpus(pack, config, options, self.reader.files))
        return self.others[-1]

    def is_turned_off(self, key: str) -> bool:
        """Whether a preset may name this key, though the config or the samples leave it out."""
        absent = self.known.keys() - set(self.served)
        if any(key.startswith(f"{name}_") for name in self.config.partners.keys() - self.partners):
            return True
        made = {key for stage in self.stages for key in stage.sources()}
        absent |= {key for stage in self.config.stages for key in stage.sources()} - made
        absent |= set() if self.config.speed else {"speed_index"}
        absent |= set() if self.config.targets else {"targets"}
        absent |= set() if self.catalog.spacing else {"frame_times"}
        return key not in (*self.served, *made) and bool({key, key.rpartition("_")[0]} & absent)


def open_corpus(
    sources: Sources, config: Config, options: Mapping[str, Any], files: DataFiles | None = None
) -> Corpus:
    """Given another corpus's `files`, this one adds its own to those, and shares them."""
    listed = [sources] if isinstance(sources, str | os.PathLike | Pack) else list(sources)
    opened = [pack if isinstance(pack, Pack) else packs.open(pack, **options) for pack in listed]
    if not opened:
        raise ConfigError("Give at least one pack.")
    known = {name: field for pack in opened for name, field in pack.schema.items()}
    config = with_offsets_by_name(config, [n for n, f in known.items() if isinstance(f, Frames)])
    served = _served_fields(config, known, opened[0].url)
    partners = {
        name: _matching(one.fields, known, opened[0].url) if one.fields else served
        for name, one in config.partners.items()
    }
    keys = [*served, *(f"{name}_{field}" for name in partners for field in partners[name])]
    config = config.model_copy(update={"stages": with_fields_by_name(config.stages, keys)})
    served, stages = narrowed(config, served, known)
    partners = {name: partners[name] for name in needed_partners(config, stages)}
    made_from = [pair for stage in stages for pair in stage.sources().items()]
    unserved = [source for key, source in made_from if key != source and source in known]
    unserved += _matching([config.targets.source], known, opened[0].url) if config.targets else []
    unserved = [name for name in dict.fromkeys(unserved) if name not in served]
    settles = _matching([name], known, opened[0].url) if (name := field_to_read(config)) else []
    lent = [n for fields in partners.values() for n in fields if n not in (*served, *unserved)]
    schema = Schema({n: _common_field(n, opened) for n in [*served, *unserved, *settles, *lent]})

    table = _joined_index(opened, schema)
    sizes = np.array([len(pack) for pack in opened])
    spans, rows = select_rows(
        with_picture_sizes(table, opened, config.where), config, options.get("storage_options")
    )
    tables = [spans.unselected, table] if spans else [table]
    classes = {
        stage.into or stage.column: stage.found_in(*tables)
        for stage in stages
        if isinstance(stage, ClassIds)
    }
    if config.speed:  # See `planning.speeds`.
        count = len(config.speed.factors)
        rows = (np.arange(len(table)) if rows is None else rows).repeat(count)
        spans = spans and spans.repeated(count)
    if rows is not None:
        table = shared_table(table.column_names, (column.take(rows) for column in table.columns))
        sizes = np.diff(np.searchsorted(rows, np.cumsum(sizes)), prepend=0)
    in_place = [
        n for n in map(source_of, schema.columns) if any(n in p.reader.extents for p in opened)
    ]
    extents = {name: _joined_extents(name, opened, rows) for name in [*schema.columns, *in_place]}
    coded = [name for name in schema.columns if any(name in p.reader.groups for p in opened)]
    groups = {name: _joined_groups(name, opened, rows) for name in coded}
    locations = Locations([file for pack in opened for file in pack.reader.files], extents, groups)
    reader = RowReader(schema.columns, locations, table, files)
    catalog = Catalog(table, schema, config, sizes.tolist(), spans, groups, [*unserved, *lent])
    cut = catalog.cut
    samples = cut.sample_of(np.arange(len(cut.frames)))
    seconds = np.minimum(catalog.frames[samples], cut.longest * cut.steps) / catalog.fps(samples)
    cuts_samples, cuts_rows = _has_parts(catalog)
    pad_values = {
        config.aliases.get(key, key): value
        for key, value in by_own_names(config, config.pad_values).items()
        if not isinstance(value, str)
    }
    masks = ["scored", *(f"{name}_scored" for name in schema.of_kind(Timed))]
    return Corpus(
        index=table,
        schema=schema,
        served=[name for name in served if (extents[name].file >= 0).any()],
        reader=reader,
        timeline=catalog,
        longest=int(cut.estimates()[1].max()) if config.frames else cut.longest,
        longest_seconds=float(np.nanmax(seconds, initial=0)),
        crops=config.collate == "crop",
        single_frames=cut.single_frames,
        whole_samples=cut.whole_samples,
        has_parts=cuts_samples,
        cuts_spans=cuts_rows and spans is not None,
        tiles=not (cut.overlaps or cut.leaves_out),
        own_columns=cut.columns,
        pad_values=for_partners_too(partners, pad_values),
        time_axes=config.time_axes,
        masks=[*masks, *(f"{name}_valid" for name in partners)],
        classes=classes,
        catalog=catalog,
        stages=stages,
        unserved=unserved,
        partners=partners,
        agreed=config.batch_by or (),
        known=known | dict(schema),
        options=options,
        attrs=[pack.attrs for pack in opened] if config.stats == "pack" else [],
    )


def _served_fields(config: Config, known: Mapping[str, Field], url: str) -> list[str]:
    """`exclude` leaves a field out, unless `fields` names it in full."""
    excluded = set(_matching(config.exclude, known, url)) - set(config.fields or ())
    served = [
        name for name in _matching(config.fields or ["*"], known, url) if name not in excluded
    ]
    if not served:
        raise ConfigError("exclude leaves no field to serve. Remove a name from it.")
    return served


def _matching(patterns: Iterable[str], known: Mapping[str, Field], url: str) -> list[str]:
    names: list[str] = []
    for pattern in patterns:
        if not (found := [name for name in known if fnmatchcase(name, pattern)]):
            raise ConfigError(
                f"The config names the field {pattern!r}, which {url} lacks. "
                + suggest(pattern, known)
            )
        names += found
    return list(dict.fromkeys(names))


def _has_parts(catalog: Catalog) -> tuple[bool, bool]:
    """Whether the first chunk of some row is less than its whole sample; and than its whole row."""
    cut = catalog.cut
    # Among samples, the longest is the first to be cut.
    tries_all = len(cut.columns) or catalog.config.lengths
    rows = np.flatnonzero(cut.frames) if tries_all else np.array([cut.frames.argmax()])
    chunks = cut.chunks(rows, 0 * rows, 0 * rows, 0)
    # Less than a step is no part.
    ends = chunks["end"] + cut.steps[rows] - 1
    of_sample = ends - chunks["start"] < catalog.frames[chunks["sample"]]
    return bool(of_sample.any()), bool((ends - chunks["begin"] < cut.extents[rows]).any())


def _common_field(name: str, opened: Sequence[Pack]) -> Field:
    """The field as all packs hold it. It has no codec: the reader knows that of each sample."""
    first, *_ = holders = [pack for pack in opened if name in pack.schema]
    fields = [pack.schema[name] for pack in holders]
    optional = any(field.optional for field in fields)
    shapes = [field.shape for field in fields if isinstance(field, Frames)]
    free = {axis for shape in shapes for axis, size in enumerate(shape) if size is None}

    def general(field: Field) -> Field:
        field = dataclasses.replace(field, optional=optional, codec=None)
        if not isinstance(field, Frames):
            return field
        shape = [None if axis in free else size for axis, size in enumerate(field.shape)]
        return dataclasses.replace(field, shape=shape)

    field = general(fields[0])
    for pack in opened:
        other = pack.schema.get(name)
        if other is None and field.optional:
            continue
        if other is None or general(other) != field:
            raise ConfigError(
                f"Field {name!r} is {first.schema[name]} in {first.url}, but {other or 'missing'} "
                f"in {pack.url}. Choose `fields` that the packs share."
            )
    return field


def _joined_index(opened: Sequence[Pack], schema: Schema) -> pa.Table:
    if len(opened) == 1:
        return opened[0].index
    tables = [pack.index for pack in opened]
    optional = {n for pack in opened for n, field in pack.schema.items() if field.optional}
    for at, pack in enumerate(opened):  # A field that is optional elsewhere needs its own count.
        for name in optional & pack.schema.keys():
            if pack.schema.columns[name].count == "source_frames":
                tables[at] = tables[at].append_column(f"{name}_rows", pack.index["source_frames"])
        for name, column in schema.columns.items():  # So do sizes that differ elsewhere.
            if column.varies and (own := pack.schema.columns.get(name)) and not own.varies:
                absent = pack.reader.extents[name].file < 0
                sizes = pc.if_else(absent, None, sizes_text(own.shape))
                tables[at] = tables[at].append_column(column.sizes_column, sizes)
    try:
        joined = pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise ConfigError(
            f"These packs can't be read as one, since a meta column has two types: {error}"
        ) from None
    return shared_table(joined.column_names, joined.columns)


def _joined_extents(column: str, opened: Sequence[Pack], rows: np.ndarray | None) -> Extents:
    parts, files_before = [], 0
    for pack in opened:
        part = pack.reader.extents.get(column)
        if part is None:
            part = Extents(np.full(len(pack), -1, np.int32), *np.zeros((2, len(pack)), np.int64))
        elif files_before:
            part = part._replace(file=np.where(part.file < 0, -1, part.file + files_before))
        parts.append(part)
        files_before += len(pack.reader.files)
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Extents(*(shared_array(array if rows is None else array[rows]) for array in joined))


def _joined_groups(column: str, opened: Sequence[Pack], rows: np.ndarray | None) -> GroupTable:
    parts = [pack.reader.groups.get(column) or GroupTable.of_raw(len(pack)) for pack in opened]
    joined = GroupTable.joined(parts)
    return joined if rows is None else joined.take(rows)
