"""Partners in the list of stages.

Each slot of a partner has a batch of its own, with a chunk for each of the real batch. The readers
and the stages run on those under the fields' plain names, so every stage treats a partner exactly
as it treats a chunk. After each, the real batch gets the result under the partner's keys.
"""

import dataclasses
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from streamdata import stages as st
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.errors import ConfigError
from streamdata.format import Audio, Frames, Timed
from streamdata.loading.batching.metadata import Metadata
from streamdata.loading.batching.stage_order import key_stages, readers_for
from streamdata.loading.batching.trial import trial_chunks
from streamdata.loading.corpus import Corpus
from streamdata.loading.partners.choosing import Aligned, Anywhere, Chooser
from streamdata.loading.partners.publishing import Publisher
from streamdata.stages.base import Needs, Stage
from streamdata.stages.selection import Selection
from streamdata.stages.sound import stored_rates
from streamdata.stages.stage_list import Entry

_FOREIGN = "="  # It marks a key that a stage has made under a name without the partner's.


class Partners:
    """One name of the config's `partners`.

    Attributes:
        stages: All that run on its own batches, after their readers.
        keys: Those of the real batch that are known to be its own.
    """

    def __init__(self, corpus: Corpus, name: str) -> None:
        self.name, self.given, self._corpus = name, corpus.config.partners[name], corpus
        self.keys = dict.fromkeys(map(self.outer, corpus.partners[name]))
        self._check()
        self.stages = [  # A partner has no targets, and its sound stays its own.
            dataclasses.replace(entry, name=self.outer(entry.name))
            for entry in key_stages(self._selection())
            if not isinstance(entry.stage, st.Bins | st.TargetFunction | st.MixDonor)
        ]
        self.stages.append(Entry(Metadata(self._selection())))
        self._unserved = {*corpus.masks, "damaged", "reset", "speed_index"}

    def _check(self) -> None:
        corpus, given = self._corpus, self.given
        for name in corpus.partners[self.name]:
            field, key = corpus.schema[name], self.outer(name)
            if corpus.config.pixel_budget and isinstance(field, Frames) and len(field.shape) > 1:
                raise ConfigError(
                    f"pixel_budget can't count {key!r}, as partners are drawn for each chunk. Use "
                    "frame_budget or batch_size."
                )
            if corpus.config.concatenate and isinstance(field, Timed) and not given.align:
                raise ConfigError(f"concatenate has no clock for {key!r}. Leave that field out.")
            if not (given.align or given.count):
                continue
            if isinstance(corpus.config.pad_values.get(key), str):
                raise ConfigError(f"pad_values can't repeat the rows of {key!r}. Give a number.")
            if isinstance(field, Audio) and name not in corpus.config.sample_rate:
                rates = stored_rates(corpus, name)[corpus.examples_with(name)]
                if len(rates) and np.ptp(rates):
                    raise ConfigError(
                        f"{key!r} needs one rate, but those of {name!r} differ. Set sample_rate, "
                        f"as in sample_rate={{{name!r}: {rates.max()}}}."
                    )

    def _selection(self) -> Corpus:
        """The corpus as its stages see it."""
        corpus, is_cut = self._corpus, bool(self.given.align or self.given.window)
        return dataclasses.replace(
            corpus,
            served=corpus.partners[self.name],
            unserved=[],
            crops=corpus.crops and bool(self.given.align),
            longest=int(corpus.catalog.frames.max()) if self.given.window else corpus.longest,
            single_frames=corpus.single_frames and not self.given.window,
            whole_samples=corpus.whole_samples and not is_cut,
            has_parts=corpus.has_parts or is_cut,
            cuts_spans=corpus.cuts_spans or is_cut,
            stats=corpus.stats if corpus.stats and corpus.stats.scalings else None,  # once all fit
            agreed=(),
            partners={},
        )

    def inner(self, key: str) -> str:
        prefix = f"{self.name}_"
        return key.removeprefix(prefix) if key.startswith(prefix) else _FOREIGN + key

    def outer(self, key: str) -> str:
        return key[1:] if key.startswith(_FOREIGN) else f"{self.name}_{key}"

    @cached_property
    def chooser(self) -> Chooser:
        return (Aligned if self.given.align else Anywhere)(self._corpus, self.name)

    @cached_property
    def publisher(self) -> Publisher:
        return Publisher(self._corpus, self.chooser)

    @cached_property
    def prepared(self) -> tuple[list[Entry], list[Entry]]:
        """Its readers, and `stages`."""
        selection, chunks = self._selection(), trial_chunks(self._corpus)
        stages = [entry.prepared(selection) for entry in self.stages]
        return readers_for(selection, stages, chunks, selection.served), stages

    def publish(self, batch: Batch, before: Mapping[str, object]) -> None:
        """Hand on the keys of its own batches that are not as `before` in the first."""
        parts = batch.partners[self.name]
        for inner, value in parts[0].items():
            if value is before.get(inner) or inner in self._unserved:
                continue
            key, old = self.outer(inner), before.get(inner)
            if isinstance(old, BatchField) and old.spec.free_axes:
                del batch[f"{key}_sizes"]
            for name, new in self.publisher.keys(key, inner, parts, batch.chunks).items():
                if name in batch and inner not in before:
                    raise ConfigError(
                        f"partners.{self.name} would replace the batch's {name!r}. Give it another "
                        "name."
                    )
                batch[name] = new
            if inner in parts[0].files:
                batch.files.add(key)


class OnPartners(Stage):
    """Runs `partners.stages[places]`. If they are `in_step`, they share their chunk's draws."""

    def __init__(self, partners: Partners, places: slice, in_step: bool = False) -> None:
        self.partners, self._places, self._in_step = partners, places, in_step

    def _entries(self) -> list[Entry]:
        return self.partners.prepared[1][self._places]

    def _chunks(self, chunks: Chunks) -> list[Chunks]:
        slots = self.partners.chooser.slots(chunks)
        return [slot.in_step if self._in_step else slot.chunks for slot in slots]

    def prepare(self, selection: Selection) -> None:
        self._entries()

    def sources(self) -> Mapping[str, str]:
        outer, entries = self.partners.outer, self.partners.stages[self._places]
        return {outer(k): outer(v) for one in entries for k, v in one.stage.sources().items()}

    def needs(self, chunks: Chunks) -> Needs:
        entries = self._entries()
        asked = (one.requests(own) for own in self._chunks(chunks) for one in entries)
        requests = (request for of_stage in asked for request in of_stage.values())
        return {str(number): request for number, request in enumerate(requests)}

    def apply(self, batch: Batch) -> None:
        parts, entries = batch.partners[self.partners.name], self._entries()
        before, slots = dict(parts[0]), self.partners.chooser.slots(batch.chunks)
        for part, chunks, slot in zip(parts, self._chunks(batch.chunks), slots, strict=True):
            part.chunks, part.draws = chunks, None if batch.draws is None else []
            try:
                for entry in entries:
                    entry.apply(part)
            except ConfigError as error:
                raise ConfigError(f"For the partner {self.partners.name!r}: {error}") from None
            if batch.draws is not None and part.draws:
                batch.draws += [(name, _where(slot.found, words)) for name, words in part.draws]
        self.partners.publish(batch, before)


def _where(found: np.ndarray, words: list[str]) -> list[str]:
    return [text if is_there else "" for text, is_there in zip(words, found, strict=False)]


class ReadPartners(OnPartners):
    """Begins their batches, with the readers and the stages behind the config's keys."""

    def __init__(self, partners: Partners) -> None:
        super().__init__(partners, slice(len(partners.stages)))
        self._fields = list(partners.keys)

    def _entries(self) -> list[Entry]:
        return self.partners.prepared[0] + super()._entries()

    def sources(self) -> Mapping[str, str]:
        return {key: key for key in [*self._fields, f"{self.partners.name}_*"]}

    def apply(self, batch: Batch) -> None:
        name = self.partners.name
        batch.partners[name] = [
            Batch(chunks, batch.source, batch.allocate, batch.damaged, batch.stopwatch)
            for chunks in self._chunks(batch.chunks)
        ]
        batch.put(f"{name}_valid", self.partners.publisher.valid(batch.chunks), replace=False)
        super().apply(batch)

    def describe(self, batch: Batch) -> list[str]:
        slots = self.partners.chooser.slots(batch.chunks)
        return [
            ", ".join(slot.chunks.sample_id(at) for slot in slots if slot.found[at]) or "none"
            for at in range(len(batch.chunks))
        ]
