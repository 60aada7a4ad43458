"""What an epoch will serve, waste and cost, from the index alone."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamdata import packs
from streamdata.batch.records import fed_lengths
from streamdata.config import Config
from streamdata.format.text import format_size, parse_size
from streamdata.loading.joining_packs import Sources
from streamdata.loading.pipeline import Pipeline
from streamdata.loading.runner import locator, parts_of
from streamdata.planning.batches import members
from streamdata.planning.concatenation import row_counts
from streamdata.planning.idle_keys import idle_keys
from streamdata.planning.key_frames import is_video
from streamdata.planning.lengths import TICKS
from streamdata.planning.plan import Schedule
from streamdata.reading.finding import requests_for
from streamdata.reading.read_ahead import READ_AHEAD
from streamdata.reports.batch_size import largest_batch
from streamdata.reports.decoding_cost import video_frames
from streamdata.reports.shares import pack_shares, shares_text

Facts = dict[str, Any]

_EPOCH = 0
# Shares and sizes from which a warning is worth its reader's time.
_LOST, _PADDING, _CONTEXT, _NOT_DRAWN = 0.01, 0.2, 0.33, 0.5
_SHORTENED, _DECODED_TIMES = 0.1, 2
_FETCHED_TIMES, _SMALL_REQUEST_BYTES, _MANY_REQUESTS = 2, 32 << 10, 1000


def describe(sources: Sources, config: Config, *, world_size: int, workers: int) -> Facts:
    """The first epoch on all ranks together, as plain JSON values.

    Where it has several rounds, the first stands for the sizes of batches and the costs of all.
    """
    pipeline = Pipeline(sources, config, {}, plan_only=True)
    planner, catalog = pipeline.planner, pipeline.catalog
    rounds = planner.rounds
    plan = (
        rounds.plan(_EPOCH, 0)[1] if rounds else planner.for_ranks(planner.plan(_EPOCH), world_size)
    )
    times = rounds.count if rounds else 1
    shares = [planner.share(plan, rank, world_size) for rank in range(world_size)]
    batches = np.concatenate(shares)
    served = Schedule(batches, plan.chunks.take(plan.order[members(batches)]))
    batches["first"] = np.cumsum(batches["size"]) - batches["size"]
    rows = row_counts(catalog, batches["size"], served.chunks)
    asked, decoded = video_frames(pipeline, _EPOCH, served)
    facts: Facts = {
        "world_size": world_size,
        "workers": workers,
        "fps": config.fps or (None if catalog.any_framed else TICKS),
        **planner.summary(_EPOCH, world_size),
        "packs": pack_shares(pipeline.corpus),
        "batch_chunks": _spread(rows),
        "batch_frames": _spread(batches["length"]),
        "largest_batch": largest_batch(pipeline, _EPOCH, served, rows) if len(batches) else None,
        "video_frames_served": asked * times,
        "video_frames_decoded": decoded * times,
        "shuffle_window": planner.shuffle_buffers.size,
        "bytes_stored": pipeline.reader.stored_bytes(),
        **_traffic(pipeline, served, world_size, max(workers, 1), times),
    }
    warnings = [
        *idle_keys(catalog),
        *_losses(facts, pipeline),
        *_overheads(facts, pipeline, served, rows),
    ]
    return facts | {"warnings": warnings}


def as_on_s3(url: packs.Url, **options: Any) -> packs.Pack:
    """In the layout that would be read there."""
    pack = packs.open(url, **options)
    if pack.layout != "tar" and "tar" in pack.layouts:
        return packs.open(url, layout="tar", **options)
    return pack


def _spread(values: np.ndarray) -> dict[str, int] | None:
    if not len(values):
        return None
    points = np.quantile(values, [0, 0.5, 1], method="inverted_cdf").tolist()
    return dict(zip(("min", "median", "max"), points, strict=True))


def _traffic(
    pipeline: Pipeline, served: Schedule, ranks: int, workers: int, times: int
) -> dict[str, int]:
    """What the workers fetch in so many `times`. `served` has the ranks' batches end to end."""
    planner, steps = pipeline.planner, len(served.batches) // ranks
    turns, read_ahead = (
        planner.sharder.by_step(steps, workers),
        parse_size(READ_AHEAD, "read_ahead"),
    )
    sizes = [pipeline.small_spans.sizes]
    for corpus in (pipeline.corpus, *pipeline.corpus.others) if pipeline.checks else ():
        sizes.append(np.array([file.size for file in corpus.reader.checksum_files()], np.int64))
    once, sizes = np.concatenate(sizes), [np.zeros(0, np.int64)]
    for rank, worker in np.ndindex(ranks, min(workers, steps)):
        own, first = served.take(rank * steps + turns[worker::workers]), 0
        parts, locate = parts_of(pipeline, own, read_ahead), locator(pipeline, _EPOCH, own)
        while first < len(own.batches):
            first, spans = parts.located(first, locate)
            sizes.append(spans.sizes)
    fetched = np.concatenate(sizes)
    return {
        "requests": int(requests_for(once).sum() + times * requests_for(fetched).sum()),
        "bytes_fetched": int(once.sum() + times * fetched.sum()),
    }


def _planned(facts: Facts) -> int:
    return max(facts["frames_scored"] + facts["frames_cropped"] + facts["frames_dropped"], 1)


def _computed(facts: Facts) -> int:
    return max(facts["frames_scored"] + facts["frames_context"] + facts["frames_padding"], 1)


def _decoded_times(facts: Facts) -> float:
    return facts["video_frames_decoded"] / max(facts["video_frames_served"], 1)


def _tighter_batches(pipeline: Pipeline) -> str:
    """What would most bring the lengths in a batch together."""
    config, shuffle_buffers = pipeline.config, pipeline.planner.shuffle_buffers
    if config.lanes:
        return "Lower window or batch_size, or use fewer ranks"
    if config.concatenate:
        return "Set bucket=true" if config.bucket is False else "Change concatenate's to or gap"
    if config.pad_to:
        return "Lower pad_to, or make the batches smaller"
    has_budget = config.frame_budget or config.pixel_budget
    if config.bucket is False or not (config.bucket or config.shuffle or has_budget):
        return "Set bucket=true"
    if shuffle_buffers.size and shuffle_buffers.count > 1:
        return f"Raise shuffle_window from {format_size(shuffle_buffers.size)}, or set it to null"
    return f"{pipeline.catalog.cut.to_shorten}, or make the batches smaller"


def _losses(facts: Facts, pipeline: Pipeline) -> Iterator[str]:
    if (share := facts["frames_cropped"] / _planned(facts)) > _LOST:
        yield (
            f"Cropping loses {share:.1%} of the frames. {_tighter_batches(pipeline)}; "
            "collate=pad loses none."
        )
    if (share := facts["frames_dropped"] / _planned(facts)) > _LOST:
        left = "" if facts["steps"] else ": no steps are left"
        yield (
            f"drop_last loses {share:.1%} of the frames{left}. "
            "Set drop_last=false, or make the batches smaller."
        )
    if (share := facts["frames_not_drawn"] / facts["frames"]) > _NOT_DRAWN:
        yield (
            f"Weighted sampling passes over {share:.1%} of the frames in one epoch. Raise "
            "epoch_size, unless you train for many epochs."
        )
    config, short = pipeline.config, facts["samples_too_short"]
    is_only_cause = not (config.clips or config.frame_step or config.spans is not None)
    share = facts["frames_left_out"] / facts["frames"]
    if config.lengths and is_only_cause and share > _SHORTENED:
        fix = "" if config.window else ", or set a window, to cut long samples into several chunks"
        yield f"lengths leaves out {share:.1%} of the frames. Add more lengths{fix}."
    if short and config.lengths:
        yield (
            f"{short:,} of the samples are too short for all of lengths, and are never served. "
            "Add a shorter length if they matter."
        )
    elif short:
        yield (
            f"{short:,} of the samples are shorter than one model frame, and are never served. "
            "Raise fps if they matter."
        )


def _overheads(
    facts: Facts, pipeline: Pipeline, served: Schedule, rows: np.ndarray
) -> Iterator[str]:
    config, budget, batches = pipeline.config, pipeline.catalog.frame_budget, served.batches
    shorten = "Lower concatenate.to" if config.concatenate else pipeline.catalog.cut.to_shorten
    if (share := facts["frames_padding"] / _computed(facts)) > _PADDING:
        yield f"Padding is {share:.1%} of what the model computes. {_tighter_batches(pipeline)}."
    if (share := facts["frames_context"] / _computed(facts)) > _CONTEXT:
        fix = pipeline.catalog.cut.for_less_context
        yield f"Context is {share:.1%} of what the model computes. {fix}."
    most = int((rows * batches["length"].astype(np.int64)).max(initial=0))
    if budget and most > budget and not config.batch_size:
        longest, step = budget // config.min_batch, pipeline.catalog.pad_to or 1
        yield (
            f"A batch has {most:,} frames, though frame_budget is {budget:,}. "
            f"{shorten} to at most "
            f"{max(longest - longest % step, step):,}"
            f"{', or lower min_batch' * (config.min_batch > 1)}."
        )
    if config.pixel_budget and not config.batch_size and len(batches):
        chunks = served.chunks[batches["first"]]  # A batch agrees on its sizes.
        pixels = pipeline.catalog.pictures.pixels(chunks["sample"], pipeline.catalog.served(chunks))
        if (most := int((pixels * rows * batches["length"]).max())) > config.pixel_budget:
            yield (
                f"A batch has {most:,} pixels, though pixel_budget is {config.pixel_budget:,}. "
                f"{shorten}, or make the pictures smaller"
                f"{', or lower min_batch' * (config.min_batch > 1)}."
            )
    # What a step or a lower rate skips within a chunk is no waste: it can't be avoided.
    catalog, samples = pipeline.catalog, served.chunks["sample"]
    spanned = fed_lengths(served.chunks) / catalog.frames[samples] @ catalog.source_frames[samples]
    videos = sum(bool(is_video(table).any()) for table in catalog.groups.values())
    needed = max(spanned * videos, facts["video_frames_served"])
    if facts["video_frames_decoded"] > _DECODED_TIMES * needed:
        can_move = config.clips and config.clips_at != "keyframes"
        yield (
            f"Up to {_decoded_times(facts):.1f} frames of video are decoded for each one served. "
            f"{'Set clips_at=keyframes, or pack' if can_move else 'Pack'} with a key frame more "
            "often, as in --codec video=h264:group=12."
        )
    if facts["fillers"]:
        yield (
            f"Too few chunks are left for the ranks, so {facts['fillers']:,} of the batches score "
            "nothing. Use fewer ranks, larger batches or a shorter window."
        )
    requests, fetched = facts["requests"], facts["bytes_fetched"]
    if requests > _MANY_REQUESTS and fetched < requests * _SMALL_REQUEST_BYTES:
        change = "Lower shuffle_window" if facts["shuffle_window"] else "Set shuffle_window=256MiB"
        yield (
            f"On S3, a request brings only {format_size(fetched / requests)}. {change}, so that "
            "neighbours come together, on a pack from `convert --shuffle`; or give the stream a "
            "cache."
        )
    if (times := fetched / max(facts["bytes_stored"], 1)) > _FETCHED_TIMES:
        yield (
            f"On S3, an epoch fetches {times:.1f} times the size of its fields. Give the stream a "
            "cache, or use fewer workers."
        )


def render(facts: Facts) -> str:
    """The facts as text for a terminal."""

    def frames(kind: str, whole: int, of: str) -> str:
        return f"{facts[f'frames_{kind}']:,} ({facts[f'frames_{kind}'] / whole:.2%} of {of})"

    def spread(name: str) -> str:
        return ", ".join(f"{point} {value:,}" for point, value in facts[name].items())

    rate = f"{facts['fps']:g} fps" if facts["fps"] else "their stored rates"
    window = facts["shuffle_window"]
    epoch = {
        "samples": f"{facts['samples']:,}, in {facts['chunks']:,} chunks",
        "steps": f"{facts['steps']:,} a rank, with world size {facts['world_size']:,}",
    }
    if largest := facts["largest_batch"]:
        fields = sorted(largest["fields"].items(), key=lambda item: -item[1])[:4]
        epoch |= {
            "batch size": spread("batch_chunks"),
            "batch length": spread("batch_frames"),
            "largest batch": f"{'about ' * bool(largest['estimated'])}"
            f"{format_size(largest['bytes'])} for {largest['chunks']:,} x {largest['frames']:,} "
            f"frames ({', '.join(f'{name} {format_size(size)}' for name, size in fields)})",
        }
    if facts["video_frames_served"]:
        epoch["decoding"] = f"up to about {_decoded_times(facts):.1f} frames for each one served"
    sections = {
        "Epoch": epoch,
        **(
            {"Packs, in an average epoch": shares_text(facts["packs"])}
            if len(facts["packs"]) > 1
            else {}
        ),
        f"Frames, at {rate}": {
            **{
                k: frames(k, _planned(facts), "the epoch") for k in ("scored", "cropped", "dropped")
            },
            "not drawn": frames("not_drawn", facts["frames"], "the samples"),
            "left out": frames("left_out", facts["frames"], "the samples"),
            "repeated": frames("repeated", _planned(facts), "the epoch"),
            **{k: frames(k, _computed(facts), "the batches") for k in ("context", "padding")},
        },
        f"On S3, without a cache, with num_workers={facts['workers']}": {
            "requests": f"{facts['requests']:,}",
            "fetched": f"{format_size(facts['bytes_fetched'])}, for fields of "
            f"{format_size(facts['bytes_stored'])}",
            "shuffle window": format_size(window) if window else "none",
        },
    }
    blocks = [
        "\n".join([title, *(f"  {name:15} {text}" for name, text in rows.items())])
        for title, rows in sections.items()
    ]
    blocks += [textwrap.fill(f"Warning: {text}", 100) for text in facts["warnings"]]
    return "\n\n".join(blocks)
