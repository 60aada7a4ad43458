"""Which of the listed stages run on the partners' own batches."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from streamdata import stages as st
from streamdata.batch.batch import Batch
from streamdata.config.batch_keys import is_opaque
from streamdata.errors import ConfigError
from streamdata.loading.batching.metadata import Metadata
from streamdata.loading.batching.stage_order import place_of, stages_in_order
from streamdata.loading.corpus import Corpus
from streamdata.loading.partners.stages import OnPartners, Partners, ReadPartners
from streamdata.stages.base import FieldStage, Stage
from streamdata.stages.chance import Gate
from streamdata.stages.picture_stage import PictureStage
from streamdata.stages.stage_list import Entry

# They don't ask which stretch of which sample their rows are.
_ROW_BY_ROW = PictureStage | st.Cast | st.ChannelsFirst | st.NameAxes | st.Gain | st.Transpose


def stages_with_partners(corpus: Corpus) -> list[Entry]:
    """`stages_in_order`, with the partners in their places."""
    entries = stages_in_order(corpus)
    if not corpus.partners:
        return entries
    router, first = _Router(corpus, entries), place_of(entries, Metadata) + 1
    reading = [Entry(ReadPartners(one), one.name) for one in router.partners]
    entries[first:] = [*reading, *(new for old in entries[first:] for new in router.route(old))]
    router.require_statistics(entries)
    return entries


@dataclass(frozen=True)
class _OneSize(Stage):
    """Side by side, partners are padded to one size. A stage would take that for their picture."""

    keys: tuple[str, ...]
    closed_by: str

    def apply(self, batch: Batch) -> None:
        for key in (key for key in self.keys if f"{key}_sizes" in batch):
            raise ConfigError(
                f"the pictures of {key!r} differ in size. Move it, or a stage that gives them one "
                f"size, before {self.closed_by}."
            )


class _Router:
    def __init__(self, corpus: Corpus, entries: list[Entry]) -> None:
        self.partners = [Partners(corpus, name) for name in corpus.partners]
        self._own = {*corpus.known, *corpus.config.columns, *corpus.index.column_names}
        # What has changed a partner's keys in the real batch, so that its own batches are stale.
        self._closed_by: dict[Partners, str] = {}
        self._groups: dict[str | None, set[Partners | None]] = defaultdict(set)
        for entry in entries:
            self._groups[_group(entry.stage)] |= set(map(self._owner, entry.stage.sources()))

    def _owner(self, key: str) -> Partners | None:
        for one in self.partners:
            if key in one.keys or (key.startswith(f"{one.name}_") and key not in self._own):
                return one
        return None

    def route(self, entry: Entry) -> Iterator[Entry]:
        """In place of a stage: itself for the chunks' keys, and a copy for each partner's."""
        stage, name = entry.stage, type(entry.stage).__name__
        if is_opaque(stage) or isinstance(stage, st.ToDevice | st.Trim):
            self._closed_by = dict.fromkeys(self.partners, name) | self._closed_by
        # `dtypes` may also name what only the real batch has, such as `<name>_valid`.
        is_field = any(one.keys.keys() & stage.sources().values() for one in self.partners)
        shares: dict[Partners | None, dict[str, str]] = defaultdict(dict)
        for key, source in stage.sources().items():
            shares[owner := self._owner(source)][key] = source
            if owner:
                owner.keys[key] = None
            else:
                self._own.add(key)
        owners = [owner for owner in shares if owner]
        if is_opaque(stage) or not owners or not (entry.is_listed or is_field):
            yield entry
        elif isinstance(stage, st.Add | st.Subtract):  # They need the other key beside theirs.
            if any(owner.given.count for owner in owners):
                raise ConfigError(f"{entry.label}: it can't change several partners. Remove count.")
            self._closed_by = dict.fromkeys(owners, name) | self._closed_by
            yield entry
        elif not isinstance(stage, FieldStage | st.Tokenize):
            raise ConfigError(f"{entry.label}: it can't take a partner's key. Name another.")
        else:
            yield from self._split(entry, shares)

    def _split(
        self, entry: Entry, shares: dict[Partners | None, dict[str, str]]
    ) -> Iterator[Entry]:
        stage, group = entry.stage, _group(entry.stage)
        in_step = len(shares) > 1 or (group is not None and len(self._groups[group]) > 1)
        for owner, pairs in shares.items():
            if owner in self._closed_by and not _is_row_by_row(stage):
                raise ConfigError(
                    f"{entry.label}: it must know which stretch of its sample {min(pairs)!r} is. "
                    f"Move it before {self._closed_by[owner]}."
                )
            if owner in self._closed_by and isinstance(stage, PictureStage):
                check = _OneSize(tuple(pairs.values()), self._closed_by[owner])
                yield Entry(check, label=entry.label)
            if owner is None or owner in self._closed_by:
                yield replace(entry, stage=_for_keys(stage, pairs))
                continue
            inner = {owner.inner(key): owner.inner(source) for key, source in pairs.items()}
            owner.stages.append(replace(entry, stage=_for_keys(stage, inner)))
            place = slice(len(owner.stages) - 1, len(owner.stages))
            yield Entry(
                OnPartners(owner, place, in_step), timer=entry.timer, is_listed=entry.is_listed
            )

    def require_statistics(self, entries: list[Entry]) -> None:
        """A partner is normalized by the statistics of the chunks' own field."""

        def normalized(some: list[Entry]) -> set[str]:
            stages = (entry.stage for entry in some if isinstance(entry.stage, st.Normalize))
            return {key for stage in stages for key in stage.sources().values()}

        for one in self.partners:
            for key in normalized(one.stages) - normalized(entries):
                raise ConfigError(
                    f"{one.outer(key)!r} is normalized by the statistics of {key!r}, which has "
                    f"none. Serve and normalize {key!r} too."
                )


def _group(stage: Stage) -> str | None:
    """The name of the outermost group that it stands in."""
    gate = stage._gate
    while isinstance(gate, Gate) and gate.outer:
        gate = gate.outer
    return gate.name if isinstance(gate, Gate) else None


def _is_row_by_row(stage: Stage) -> bool:
    if isinstance(stage, st.Standardize):
        return not stage.uses_whole_chunk
    return isinstance(stage, _ROW_BY_ROW) and not isinstance(stage, st.Fit)


def _for_keys(stage: Stage, pairs: dict[str, str]) -> Stage:
    """A copy that makes each of these keys from its source."""
    stage, sources, keys = copy.copy(stage), tuple(pairs.values()), tuple(pairs)
    if isinstance(stage, st.Tokenize):
        vars(stage).update(column=sources[0], into=keys[0])
    else:
        vars(stage).update(field=sources, into=None if keys == sources else keys)
    return stage
