"""Cards of samples as they are stored, or of chunks as the model gets them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.config import Config
from streamdata.errors import ConfigError, StreamDataError
from streamdata.format import Array, Audio, Frames, Ragged, Schema, Timed
from streamdata.loading.batching.batch_chunks import BatchChunks
from streamdata.loading.pipeline import Pipeline
from streamdata.packs import Pack
from streamdata.reports.preview.card import Card, Shade
from streamdata.reports.preview.pieces import ColumnRows
from streamdata.reports.preview.staged import add_staged

_TRANSCRIPTS = ("text", "transcript", "utterance", "sentence", "caption")


class Preview(NamedTuple):
    title: str
    summary: str
    cards: list[Card]


def stored(pack: Pack, ids: Sequence[str], count: int) -> Preview:
    """These samples, or else `count` from all over the pack."""
    spread = np.linspace(0, len(pack), min(count, len(pack)), endpoint=False).astype(int).tolist()
    cards = [_stored_card(pack, key) for key in dict.fromkeys(ids or spread)]
    return Preview(_name(pack), f"{len(cards):,} of {len(pack):,} samples, as stored", cards)


def served(pack: Pack, config: Config, ids: Sequence[str], count: int) -> Preview:
    """Up to `count` chunks of the first batch, or else of each of these samples."""
    for sample_id in ids:
        pack.position(sample_id)  # An unknown id is refused before statistics are fitted.
    pipeline = Pipeline(pack, config, {})
    batches, chunks = pipeline.planner.schedule(0, 0, 1)
    if not len(batches):
        raise ConfigError("drop_last leaves no batch to show. Add --set drop_last=false.")
    if ids:
        places = [
            at for name in dict.fromkeys(ids) for at in _places(pipeline, chunks, name)[:count]
        ]
        summary = "Chunks as the model gets them in the first epoch"
    else:
        size = int(batches["size"][0])
        places = list(range(min(size, count)))
        summary = f"The first batch, as the model gets it: {len(places):,} of its {size:,} chunks"
    cards = []
    for at in places:
        step = int(np.searchsorted(batches["first"], at, side="right")) - 1
        chunk = BatchChunks(pipeline.catalog, 0, chunks[at : at + 1], int(batches["length"][step]))
        cards.append(_served_card(pipeline, pack.schema, chunk, step))
    return Preview(_name(pack), summary, cards)


def _name(pack: Pack) -> str:
    """Not the whole path, since a page is passed on."""
    return pack.url.rstrip("/").rpartition("/")[2]


def _places(pipeline: Pipeline, chunks: np.ndarray, sample_id: str) -> list[int]:
    own = np.flatnonzero(chunks["sample"] == pipeline.reader.ids.index(sample_id).as_py())
    if not len(own):
        raise ConfigError(
            f"The config serves nothing of sample {sample_id!r} in the first epoch: it is too "
            "short, or left out by a filter, by sampling or by drop_last. Leave out --config to "
            "see it as stored."
        )
    return own[np.argsort(chunks["begin"][own], kind="stable")].tolist()


def _new_card(
    row: Mapping[str, Any], schema: Schema, start: float, span: float, fps: float | None
) -> Card:
    meta = {k: v for k, v in row.items() if k not in schema.index_columns and v is not None}
    in_seconds = bool(fps or not row["source_frames"])
    card = Card(row["sample_id"], start, span, fps, in_seconds, [], {"group": row["group"]} | meta)
    for name in meta:
        if name in _TRANSCRIPTS:
            card.add_text(name, str(card.meta.pop(name)))
    return card


def _stored_card(pack: Pack, key: int | str) -> Card:
    row = pack.meta(key)
    frames, fps, seconds = (row[f"source_{name}"] for name in ("frames", "fps", "duration"))
    card = _new_card(row, pack.schema, 0, seconds or frames or 1, fps)
    card.notes += [f"{seconds:.2f} s"] if seconds else []
    card.notes += [f"{frames:,} frames" + (f" at {fps:g} fps" if fps else "")] if frames else []
    sample = pack.position(key)
    for name, field in pack.schema.items():
        if pack.reader.extents[name].file[sample] < 0:
            card.notes.append(f"no {name}")
            continue
        columns = [ColumnRows(pack.reader, column.name, sample) for column in field.columns(name)]
        match field:
            case Frames():
                card.add_frames(name, *columns)
            case Audio():
                card.add_sound(name, columns[0], field.rate or row[f"{name}_rate"])
            case Timed():
                card.add_timed(name, *columns)
            case Ragged():
                card.add_lists(name, *columns)
            case Array():
                card.add_array(name, *columns)
            case _:
                try:
                    card.add_decoded(name, field.decode([column[:] for column in columns]))
                except StreamDataError as error:
                    raise type(error)(f"Sample {card.title!r} in {pack.url}: {error}") from None
    return card


def _served_card(pipeline: Pipeline, schema: Schema, chunk: BatchChunks, step: int) -> Card:
    assembler, report = pipeline.assembler, defaultdict[str, float](float)
    drawn: list[tuple[str, list[str]]] = []
    prepared = assembler.prepare(chunk, pipeline.direct.find, np.empty, report, draws=drawn)
    batch = assembler.finish(prepared)
    item, config = {key: values[0] for key, values in batch.items()}, pipeline.config
    start, length, frames = int(item["start"]), int(item["length"]), chunk.frames
    fps = None if np.isnan(chunk.fps[0]) else float(chunk.fps[0])
    if "model_frames" not in chunk.catalog.table.column_names:
        item["meta"].pop("model_frames", None)  # It is the loader's, not the pack's.
    card = _new_card(item["meta"], schema, start / (fps or 1), frames / (fps or 1), fps)
    context = min(int(chunk.first_scored[0] - chunk.start[0]), length)
    shades = Shade("context", 0, context / frames), Shade("padding", length / frames, 1)
    card.shades = [shade for shade in shades if shade.stop > shade.start]
    card.notes.append(f"step {step:,}")
    if chunk.catalog.framed[chunk.samples[0]]:
        card.notes.append(f"frames {start:,} to {start + length - 1:,} of {chunk.total[0]:,}")
    if cropped := int(chunk.whole[0]) - length:
        card.notes.append(f"{cropped:,} more cropped")
    card.notes += ["damaged"] * bool(item.get("damaged"))

    def on_frames(key: str) -> np.ndarray:
        return item[key][None] if chunk.catalog.cut.single_frames else item[key]

    for name, descriptions in drawn:
        card.augmentations += [f"{name}: {words}" for words in descriptions if words]
    shown = [name for name in schema if name in assembler.served_readers]
    for name in dict.fromkeys([*shown, *["targets"] * bool(config.targets), *prepared.written]):
        field = schema.get(name)
        if name not in item:  # A stage has removed it.
            continue
        if not item.get(f"{name}_present", True):
            card.notes.append(f"no {name}")
            continue
        if name in prepared.written and not isinstance(field, Timed | Ragged):
            add_staged(card, name, item[name], prepared[name])
            continue
        match field:
            case Frames() if name in config.offsets:
                card.add_array(name, item[name])
                card.notes.append(f"{name} at {', '.join(map(str, config.offsets[name]))}")
            case Array() if name in (config.length_by or ()):
                card.add_frames(name, item[name])
            case Frames() | None:
                card.add_frames(name, on_frames(name))
            case Audio():
                rate = config.sample_rate.get(name) or field.rate or item["meta"][f"{name}_rate"]
                card.add_sound(name, item[name].T, rate)
            case Timed():
                clock = item.get(f"{name}_intervals", item[f"{name}_times"])
                valid = np.atleast_1d(item[f"{name}_valid"])
                rows = item[name] if item[f"{name}_valid"].ndim else item[name][None]
                card.add_timed(name, rows, np.atleast_1d(clock), valid)
            case Ragged():
                lists, lengths = on_frames(name), on_frames(f"{name}_lengths")
                held = np.arange(lists.shape[1]) < lengths[:, None]
                trailing = name in config.ragged and config.ragged[name].trailing
                offsets = np.append(0, np.cumsum(lengths))
                card.add_lists(name, lists[held[:, ::-1] if trailing else held], offsets)
            case Array():
                card.add_array(name, item[name])
            case _:
                card.add_decoded(name, item[name])
    return card
