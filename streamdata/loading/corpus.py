"""Several packs read as one, narrowed to the samples and fields that a config asks for."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any, cast

import numpy as np

from streamdata import packs, rng
from streamdata.config import Config
from streamdata.config.batch_keys import by_own_names, narrowed, needed_partners
from streamdata.config.partners import for_partners_too
from streamdata.config.stage_entries import with_fields_by_name
from streamdata.config.windows import with_offsets_by_name
from streamdata.errors import ConfigError, suggest
from streamdata.format import Field, Frames, Schema, Timed
from streamdata.loading.joining_packs import JoinedPacks, Sources
from streamdata.loading.selecting import select
from streamdata.packs import Pack
from streamdata.planning.catalog import Catalog
from streamdata.planning.cuts import field_to_read
from streamdata.reading.files import DataFiles
from streamdata.reading.reader import RowReader
from streamdata.stages import ClassIds, Stage
from streamdata.stages.selection import Selection


@dataclasses.dataclass(kw_only=True, eq=False)
class Corpus(Selection):
    """The catalog and the reader number the selected samples alike."""

    catalog: Catalog
    example_rows: np.ndarray  # those of the cut whose samples are the `examples`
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

    selected = select(joined, schema, config, options.get("storage_options"))
    table, locations, spans = selected.table, selected.locations, selected.spans
    classes = {
        stage.into or stage.column: stage.found_in(selected.unselected, selected.unselected_kept)
        for stage in stages
        if isinstance(stage, ClassIds)
    }
    reader = RowReader(schema.columns, locations, table, files, selected.kept)
    catalog = Catalog(
        table,
        schema,
        config,
        selected.pack_sizes,
        spans,
        locations.groups,
        [*unserved, *lent],
        joined.names,
        selected.kept,
    )
    cut, example_rows = catalog.cut, _example_rows(catalog, reader)
    examples = cut.sample_of(example_rows)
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
        served=[name for name in served if (reader.extents[name].file[examples] >= 0).any()],
        reader=reader,
        timeline=catalog,
        longest=cut.totals.most_served if config.frames else cut.longest,
        longest_seconds=_longest_seconds(catalog),
        examples=examples,
        example_rows=example_rows,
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


def _example_rows(catalog: Catalog, reader: RowReader) -> np.ndarray:
    """The first row of each kind that `Selection.examples` tells apart."""
    cut, table = catalog.cut, catalog.table
    rates = [name for name in catalog.schema.index_columns if name.endswith("_rate")]
    rates_of = [reader.kept.numbers(name, table[name]) for name in rates]

    def firsts(rows: np.ndarray) -> np.ndarray:
        samples = cut.sample_of(rows)
        traits = [
            cut.frames[rows] > 0,
            catalog.framed[samples],
            catalog.source_fps[samples].view(np.int64),
            samples % catalog.speeds.count,
            *(column[samples] for column in rates_of),
            *(extents.file[samples] >= 0 for extents in reader.extents.values()),
            *(extents.rows[samples] > 0 for extents in reader.extents.values()),
            *(axis for shapes in reader.shapes.values() for axis in shapes[samples].T),
        ]
        varying = (one for one in traits if (one != one[0]).any())
        kinds = reduce(rng.fold, varying, cast(np.ndarray, np.uint64(0)))
        return rows[np.sort(np.unique(kinds, return_index=True)[1])]

    return firsts(cut.kept.array("examples", lambda at: firsts(np.arange(at.start, at.stop))))


def _longest_seconds(catalog: Catalog) -> float:
    def longest(at: slice) -> float:
        cut = catalog.cut
        samples = cut.sample_of(np.arange(at.start, at.stop))
        frames = np.minimum(catalog.frames[samples], cut.longest * cut.steps[at])
        return np.nanmax(frames / catalog.fps(samples), initial=0)

    return float(catalog.cut.kept.array("longest seconds", longest).max())


def _has_parts(catalog: Catalog) -> tuple[bool, bool]:
    """Whether the first chunk of some row is less than its whole sample; and than its whole row."""
    cut = catalog.cut

    def has_parts(at: slice) -> np.ndarray:
        # Among samples, the longest is the first to be cut.
        tries_all, frames = len(cut.columns) or catalog.config.lengths, cut.frames[at]
        rows = at.start + (np.flatnonzero(frames) if tries_all else np.array([frames.argmax()]))
        rows = rows[cut.frames[rows] > 0]
        chunks = cut.chunks(rows, 0 * rows, 0 * rows, 0)
        # Less than a step is no part.
        ends = chunks["end"] + cut.steps[rows] - 1
        of_sample = ends - chunks["start"] < catalog.frames[chunks["sample"]]
        return np.array([[of_sample.any(), (ends - chunks["begin"] < cut.extents[rows]).any()]])

    of_samples, of_rows = cut.kept.array(("parts", catalog.config.seed), has_parts).T
    return bool(of_samples.any()), bool(of_rows.any())
