"""Which statistics a config needs, and where they come from."""

import dataclasses
import json
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from streamdata.config.batch_keys import is_opaque
from streamdata.errors import ConfigError
from streamdata.format import Frames, Timed
from streamdata.loading.corpus import Corpus
from streamdata.loading.partners.routing import stages_with_partners
from streamdata.loading.ranks import find_launch
from streamdata.loading.statistics.in_packs import stats_in_packs
from streamdata.loading.statistics.staged import Run, tally_staged
from streamdata.loading.statistics.stats import Stats
from streamdata.loading.statistics.stored import tally_stored
from streamdata.loading.statistics.tallies import FieldTally
from streamdata.planning import selection, state
from streamdata.reading.finding import Held
from streamdata.reading.source import OnDamage
from streamdata.stages import Normalize
from streamdata.stages.normalize import Scaling
from streamdata.stages.stage_list import Entry
from streamdata.storage.machine_folder import made_once


class _Wanted(NamedTuple):
    """What is to be known of one key."""

    earlier: list[Entry]  # the stages before it
    is_changed: bool  # by those
    per: str | None
    methods: set[str]


def stats_for(corpus: Corpus, on_damage: OnDamage, held: Sequence[Held], run: Run) -> Stats | None:
    """The statistics that the config asks for; None if it normalizes nothing by any."""
    given, (wanted, scalings) = corpus.config.stats, _wanted(corpus)
    if not wanted:
        return None
    if given is None:
        raise ConfigError(
            f"Normalizing {next(iter(wanted))!r} needs stats. Pass those of the training fold, as "
            "stats=train_stream.stats or a saved file; or stats='fit' to fit these samples."
        )
    if isinstance(given, Stats):
        stats = given
    elif given == "fit":
        fit = partial(_fit, corpus, wanted, on_damage, held, run)
        if name := _name_among_ranks(corpus, wanted):
            stats = Stats.of(json.loads(made_once(name, lambda: fit().to_json())), "The fit")
        else:
            stats = fit()
    elif given == "pack":
        for name in (name for name, one in wanted.items() if one.is_changed):
            raise ConfigError(
                f"stats is 'pack', whose statistics are those of the stored {name!r}, but a stage "
                "changes it before Normalize. Use stats='fit', or give a file."
            )
        stats = stats_in_packs(corpus, {name: one.per for name, one in wanted.items()})
    else:
        stats = Stats.load(str(given))
    return dataclasses.replace(stats, scalings=scalings)


def _wanted(corpus: Corpus) -> tuple[dict[str, _Wanted], dict[str, Scaling]]:
    wanted, scalings = dict[str, _Wanted](), dict[str, Scaling]()
    entries = stages_with_partners(corpus)
    for at, entry in enumerate(entries):
        if not isinstance(stage := entry.stage, Normalize):
            continue
        if stage.per:
            selection.column(corpus.catalog.cut.rows([]), stage.per, f"{entry.label}: per")
        for key, name in stage.sources().items():
            before = [one.stage for one in entries[:at]] if entry.is_listed else []
            is_changed = any(is_opaque(one) or name in one.sources() for one in before)
            if not is_changed:
                _require_stored(corpus, name, entry)
            first = wanted.setdefault(name, _Wanted(entries[:at], is_changed, stage.per, set()))
            if first.methods and (first.is_changed or is_changed or first.per != stage.per):
                raise ConfigError(
                    f"{entry.label}: {name!r} would need two sets of statistics. Normalize it once."
                )
            first.methods.add(stage.by)
            scalings[key] = Scaling(name, stage.by, stage.mask)
    for names in (corpus.config.aliases, corpus.config.keys or {}):
        scalings |= {new: scalings[key] for new, key in names.items() if key in scalings}
    return {name: wanted[name] for name in [*corpus.schema, *wanted] if name in wanted}, scalings


def _require_stored(corpus: Corpus, name: str, entry: Entry) -> None:
    try:
        if not isinstance(corpus.schema.get(name), Frames):
            corpus.field(name, Timed)  # or else it says why not
    except ConfigError as error:
        raise ConfigError(f"{entry.label}: {error}") from None
    if (column := corpus.reader.columns[name]).varies and len(column.shape) > 1:
        raise ConfigError(
            f"Normalizing needs one shape, but the sizes of {name!r} differ by sample. "
            "Standardize it with a stage."
        )


def _fit(
    corpus: Corpus, wanted: dict[str, _Wanted], on_damage: OnDamage, held: Sequence[Held], run: Run
) -> Stats:
    """Each key is fitted after those whose `Normalize` stands before its own."""
    stored = [
        FieldTally(name, _widest(corpus, name), one.methods, one.per)
        for name, one in wanted.items()
        if not (one.is_changed or one.per in corpus.own_columns.column_names)
    ]
    if stored:
        tally_stored(corpus, stored, on_damage, held)
    corpus.stats = Stats({}, {})
    for tally in stored:
        corpus.stats = corpus.stats.joined(tally.stats())
    for name, one in sorted(wanted.items(), key=lambda pair: len(pair[1].earlier)):
        if name not in corpus.stats.mean:
            new_tally = partial(FieldTally, name, methods=one.methods, per=one.per)
            tally = tally_staged(corpus, one.earlier, name, new_tally, run)
            corpus.stats = corpus.stats.joined(tally.stats())
    return corpus.stats


def _widest(corpus: Corpus, name: str) -> tuple[int, ...]:
    reader = corpus.reader
    if name in reader.shapes:
        return tuple(reader.shapes[name].max(axis=0).tolist())
    return reader.columns[name].shape


def _name_among_ranks(corpus: Corpus, wanted: dict[str, _Wanted]) -> str | None:
    """All that decides the fit, by which this machine's ranks can share it.

    None for a single process, and where a user's code has a say, since that can't be compared.
    """
    stages = [entry.stage for one in wanted.values() if one.is_changed for entry in one.earlier]
    if find_launch().world_size == 1 or any(map(is_opaque, stages)):
        return None
    rows = corpus.catalog.cut.rows(columns := [one.per for one in wanted.values() if one.per])
    files = [(data.path, data.file) for data in corpus.reader.files]
    config = state.fingerprint(corpus.catalog, None), corpus.config.on_damage
    return repr([config, files, [rows[name].to_pylist() for name in columns]])
