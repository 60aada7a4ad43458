"""Cards of samples as they are stored, or of chunks as the model gets them."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.batch.chunks import Chunks
from streamdata.batch.seats import seats
from streamdata.config import Config
from streamdata.config.batch_keys import by_own_names
from streamdata.errors import ConfigError, StreamDataError, UnknownSampleError
from streamdata.format import Array, Audio, Frames, Ragged, Timed, index
from streamdata.loading.joining_packs import JoinedPacks, Sources
from streamdata.loading.pipeline import Pipeline
from streamdata.loading.ranks import checked_rank
from streamdata.packs import Pack
from streamdata.planning.catalog import Catalog
from streamdata.planning.cuts.lanes import LaneCut
from streamdata.planning.plan import Schedule
from streamdata.planning.state import Place
from streamdata.planning.steps import batch_at
from streamdata.reports.preview.card import Card, Shade
from streamdata.reports.preview.lanes import add_served
from streamdata.reports.preview.pieces import ColumnRows
from streamdata.stages import PadLists

_TRANSCRIPTS = ("text", "transcript", "utterance", "sentence", "caption")


class Preview(NamedTuple):
    title: str
    summary: str
    cards: list[Card]


def stored(sources: Sources, ids: Sequence[str], count: int) -> Preview:
    """These samples, or else `count` from all over each pack."""
    packs, cards = _opened(sources, ids), []
    for pack in packs:
        spread = np.linspace(0, len(pack), min(count, len(pack)), endpoint=False).astype(int)
        keys = [name for name in ids if name in pack] if ids else spread.tolist()
        for key in dict.fromkeys(keys):
            cards.append(_stored_card(pack, key))
            cards[-1].notes += [f"in {_name([pack])}"] * (len(packs) > 1)
    summary = f"{len(cards):,} of {sum(map(len, packs)):,} samples, as stored"
    return Preview(_name(packs), summary, cards)


def served(
    sources: Sources,
    config: Config,
    ids: Sequence[str],
    count: int | None,
    *,
    epoch: int = 0,
    step: int = 0,
    rank: int = 0,
    world_size: int = 1,
    workers: int = 0,
) -> Preview:
    """Up to `count` chunks of one batch, or else of each of these samples."""
    packs = _opened(sources, ids)  # An unknown id is refused before statistics are fitted.
    checked_rank(rank, world_size)
    own = {key: by_own_names(config, getattr(config, key)) for key in ("dtypes", "pad_values")}
    # A card goes by the keys that `keys` would drop or rename.
    pipeline = Pipeline(sources, config.model_copy(update={"keys": None, **own}), {})
    pipeline.assembler.joins_rows = False
    planner = pipeline.planner
    batches, chunks = planner.schedule(epoch, rank, world_size)
    if not (len(batches) or planner.rounds):
        raise ConfigError("drop_last leaves no batch to show. Add --set drop_last=false.")
    steps = np.argsort(planner.sharder.by_step(len(batches), max(workers, 1)))
    if ids and planner.rounds:
        (batches, chunks), steps = _found_in_rounds(pipeline, ids, epoch, rank, world_size)
    of_rank = f", on rank {rank:,} of {world_size:,}" * (world_size > 1)
    if ids:
        places = [
            at for name in dict.fromkeys(ids) for at in _places(pipeline, chunks, name)[:count]
        ]
        when = f"epoch {epoch:,}" if epoch else "the first epoch"
        summary = f"Chunks as the model gets them in {when}{of_rank}"
    else:
        batches, chunks = batch_at(planner, Place(epoch), step, rank, world_size, workers)
        steps, places = np.array([step]), list(range(len(chunks)))[:count]
        which = f"Step {step:,} of epoch {epoch:,}" if step or epoch else "The first batch"
        summary = (
            f"{which}{of_rank}, as the model gets it: {len(places):,} of its {len(chunks):,} chunks"
        )
    cards = []
    schemas = pipeline.corpus.schema, *pipeline.corpus.schemas
    hidden = {name for schema in schemas for name in schema.index_columns}
    for at in places:
        number = int(np.searchsorted(batches["first"], at, side="right")) - 1
        frames = None if config.concatenate else batches["length"][[number]]
        chunk = Chunks(pipeline.catalog, epoch, chunks[at : at + 1], frames)
        cards.append(_served_card(pipeline, hidden, chunk, steps[number]))
        cards[-1].notes += _seat(pipeline.catalog, chunks[batches["first"][number] : at + 1])
        cards[-1].notes += ["in a filler, which scores nothing"] * bool(batches["filler"][number])
    return Preview(_name(packs), summary, cards)


def _found_in_rounds(
    pipeline: Pipeline, ids: Sequence[str], epoch: int, rank: int, ranks: int
) -> tuple[Schedule, np.ndarray]:
    """Batches with chunks of these samples, from the first rounds with any; and their steps."""
    assert pipeline.planner.rounds
    edges = pipeline.planner.rounds.step_edges(epoch, rank, ranks)
    named = index.numbers(pc.index_in(pipeline.reader.ids, pa.array(ids)), -1)
    missing, found, steps = set(named[named >= 0].tolist()), [], []
    for number, first_step in enumerate(edges[:-1]):
        schedule = pipeline.planner.schedule(epoch, rank, ranks, (), number)
        which = named[schedule.chunks["sample"]]
        places = np.flatnonzero(which >= 0)
        holders = np.unique(schedule.batches["first"].searchsorted(places, "right") - 1)
        found.append(schedule.take(holders))
        steps.append(first_step + holders)
        if not (missing := missing - set(which[places].tolist())):
            break
    batches, chunks = map(np.concatenate, zip(*found, strict=True))
    batches["first"] = batches["size"].cumsum() - batches["size"]
    return Schedule(batches, chunks), np.concatenate(steps)


def _opened(sources: Sources, ids: Sequence[str]) -> list[Pack]:
    packs = JoinedPacks(sources, {}).packs
    for sample_id in ids:
        if not any(sample_id in pack for pack in packs):
            raise UnknownSampleError(
                f"{' or '.join(pack.url for pack in packs)} has no sample {sample_id!r}."
            )
    return packs


def _seat(catalog: Catalog, so_far: np.ndarray) -> list[str]:
    """Where the last of these chunks of a batch lies, under `concatenate` and `lanes`."""
    if isinstance(catalog.cut, LaneCut):
        state = "reset" if catalog.cut.resets(so_far)[-1] else "continued"
        return [f"lane {len(so_far) - 1}, {state if _is_scored(so_far)[-1] else 'dry'}"]
    if not catalog.row_frames:
        return []
    found = seats(catalog.served(so_far), catalog.row_frames, catalog.gap)
    row, segment, offset = (values[-1] for values in found)
    return [f"row {row}, segment {segment}, from frame {offset:,} of {catalog.row_frames:,}"]


def _is_scored(chunks: np.ndarray) -> np.ndarray:
    return chunks["begin"] < chunks["end"]


def _name(packs: Sequence[Pack]) -> str:
    """Not the whole path, since a page is passed on."""
    return ", ".join(pack.url.rstrip("/").rpartition("/")[2] for pack in packs)


def _places(pipeline: Pipeline, chunks: np.ndarray, sample_id: str) -> list[int]:
    named = pc.equal(pipeline.reader.ids, sample_id).to_numpy(zero_copy_only=False)
    own = np.flatnonzero(named[chunks["sample"]] & _is_scored(chunks))
    if not len(own):
        raise ConfigError(
            f"The config serves nothing of sample {sample_id!r} in this epoch: it is too "
            "short, or left out by a filter, by sampling or by drop_last. Leave out --config to "
            "see it as stored."
        )
    return own[np.argsort(chunks["begin"][own], kind="stable")].tolist()


def _new_card(
    row: Mapping[str, Any], hidden: Container[str], start: float, span: float, fps: float | None
) -> Card:
    meta = {k: v for k, v in row.items() if k not in hidden and v is not None}
    in_seconds = bool(fps or not row["source_frames"])
    card = Card(row["sample_id"], start, span, fps, in_seconds, [], {"group": row["group"]} | meta)
    for name in meta:
        if name in _TRANSCRIPTS:
            card.add_text(name, str(card.meta.pop(name)))
    return card


def _stored_card(pack: Pack, key: int | str) -> Card:
    row = pack.meta(key)
    frames, fps, seconds = (row[f"source_{name}"] for name in ("frames", "fps", "duration"))
    card = _new_card(row, pack.schema.index_columns, 0, seconds or frames or 1, fps)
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


def _served_card(pipeline: Pipeline, hidden: Container[str], chunk: Chunks, step: int) -> Card:
    assembler, source = pipeline.assembler, pipeline.source(chunk, [], np.empty)
    batch = assembler.begin(chunk, source, np.empty, defaultdict(float))
    batch.draws = []
    item = {key: values[0] for key, values in assembler.make(batch, [1])[0].items()}
    start, length, frames = int(item["start"]), int(item["length"]), chunk.frames.item()
    fps = None if np.isnan(chunk.fps[0]) else float(chunk.fps[0])
    if "model_frames" not in pipeline.catalog.table.column_names:
        item["meta"].pop("model_frames", None)  # It is the loader's, not the pack's.
    rate, shown = chunk.frame_rate.item(), chunk.shown(0, np.array([length]))[0]
    # Without a clock, the timeline counts the frames that are served.
    since, span = (start / fps, frames / rate) if fps else (start * rate, frames)
    card = _new_card(item["meta"], hidden, since, span, fps and rate)
    context = min(pipeline.catalog.context(chunk.records).item(), length)
    shades = Shade("context", 0, context / frames), Shade("padding", length / frames, 1)
    card.shades = [shade for shade in shades if shade.stop > shade.start]
    card.notes.append(f"step {step:,}")
    if chunk.framed[0]:
        some = f"{length:,} of the " * bool(pipeline.catalog.spacing)
        card.notes.append(f"{some}frames {shown[0]:,} to {shown[-1]:,} of {chunk.total[0]:,}")
    if cropped := int(chunk.whole[0]) - length:
        card.notes.append(f"{cropped:,} more cropped")
    card.notes += ["damaged"] * bool(item.get("damaged"))

    for name, descriptions in batch.draws:
        card.augmentations += [f"{name}: {words}" for words in descriptions if words]
    stages = (entry.stage for entry in assembler.entries)
    trailing = [stage.field for stage in stages if isinstance(stage, PadLists) and stage.trailing]
    shown = [name for name in pipeline.corpus.known if name in pipeline.corpus.served]
    shown += ["targets"] * bool(pipeline.config.targets)
    for partner, fields in pipeline.corpus.partners.items():
        shown += [f"{partner}_{name}" for name in fields]
        shown += [f"{partner}_valid"] * bool(pipeline.config.partners[partner].align)
    for name in dict.fromkeys([*shown, *batch.written]):
        if name not in item:  # A stage has removed it.
            continue
        is_lent = name.startswith(tuple(f"{partner}_" for partner in batch.partners))
        if np.any(item.get(f"{name}_present", True)) and (np.size(item[name]) if is_lent else True):
            add_served(card, name, item, batch, name in trailing)
        else:
            card.notes.append(f"no {name}")
        if offsets := pipeline.config.offsets.get(name):
            card.notes.append(f"{name} at {', '.join(map(str, offsets))}")
    return card
