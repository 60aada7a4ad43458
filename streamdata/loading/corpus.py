"""Several packs read as one, narrowed to the samples and fields that a config asks for."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from streamdata import packs
from streamdata.config import Config
from streamdata.config.batch_keys import by_own_names, narrowed, needed_partners
from streamdata.config.partners import for_partners_too
from streamdata.config.stage_entries import with_fields_by_name
from streamdata.config.windows import with_offsets_by_name
from streamdata.errors import ConfigError, suggest
from streamdata.format import Field, Frames, Schema, Timed
from streamdata.loading.joining_packs import JoinedPacks, Sources
from streamdata.loading.span_table import select_rows
from streamdata.packs import Pack
from streamdata.packs.reading.picture_columns import with_picture_sizes
from streamdata.planning.catalog import Catalog
from streamdata.planning.cuts import field_to_read
from streamdata.reading.files import DataFiles
from streamdata.reading.reader import RowReader
from streamdata.stages import ClassIds, Stage
from streamdata.stages.selection import Selection
from streamdata.storage.shared_copies import shared_table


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
    labels: list[str]  # each pack's name, or else its number
    schemas: list[Schema]  # of each pack
    attrs: list[Mapping[str, Any]]  # of each pack, if `stats` are to come from there
    others: list["Corpus"] = dataclasses.field(default_factory=list)  # that stages have opened

    @property
    def config(self) -> Config:
        return self.catalog.config

    def open(self, pack: Any, fields: Any = None) -> "Corpus":
        if not isinstance(pack, Pack | str | os.PathLike):
            raise ConfigError(f"give a pack, or its path or URL, not a {type(pack).__name__}.")
        # It need not have the layout or the names that the user chose for the corpus.
        options = {k: v for k, v in self.options.items() if k not in ("layout", "rename")}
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
    joined = JoinedPacks(sources, options)
    opened, known = joined.packs, joined.known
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
    schema = joined.schema([*served, *unserved, *settles, *lent], config)

    table = joined.table(schema)
    sizes = np.array([len(pack) for pack in opened])
    with_sizes = with_picture_sizes(table, opened, config.where)
    spans, rows = select_rows(with_sizes, opened, config, options.get("storage_options"))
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
    locations = joined.locations(schema, rows)
    reader = RowReader(schema.columns, locations, table, files)
    catalog = Catalog(
        table,
        schema,
        config,
        sizes.tolist(),
        spans,
        locations.groups,
        [*unserved, *lent],
        joined.names,
    )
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
        served=[name for name in served if (locations.extents[name].file >= 0).any()],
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
        labels=joined.names or [f"pack {at + 1}" for at in range(len(opened))],
        schemas=[pack.schema for pack in opened],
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
