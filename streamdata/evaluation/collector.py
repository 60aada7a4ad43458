"""Taking a model's outputs back, batch by batch and over ranks."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from streamdata.batch import timeline
from streamdata.errors import ConfigError
from streamdata.evaluation.predictions import Predictions
from streamdata.loading import Dataset, Stream


class Collector:
    """Keeps the outputs of one pass on scored frames, and so drops context, padding and fillers.

    A frame that overlapping chunks score, under `score: all`, `clips` or `spans`, gets the mean of
    its outputs. Otherwise the later is kept of a frame that comes twice, as in weighted sampling.

        collector = sd.Collector(stream)
        for batch in sd.Loader(stream):
            collector.add(batch, model(batch))
        print(collector.gather().average_precision())

    Args:
        source: The `sd.Stream` or `sd.Dataset` that serves the batches.
    """

    def __init__(self, source: Stream | Dataset, /) -> None:
        if not isinstance(source, Stream | Dataset):
            raise ConfigError(
                f"sd.Collector takes an sd.Stream or an sd.Dataset, not a {type(source).__name__}."
            )
        self._source, catalog = source, source._pipeline.catalog
        if not catalog.any_framed:
            raise ConfigError(
                "These samples have no frames to put outputs on. Keep one output for each of "
                "batch['sample_id'] instead."
            )
        if catalog.config.speed:
            raise ConfigError("speed moves the frames that outputs belong to. Set it to None.")
        self._numbers: dict[str, int] = {}
        for number, sample_id in enumerate(catalog.table["sample_id"].to_pylist()):
            if self._numbers.setdefault(sample_id, number) != number:
                raise ConfigError(f"Two packs hold the id {sample_id!r}. Score them one at a time.")
        # A place counts the model frames of all samples, end to end.
        self._edges = np.append(0, np.cumsum(catalog.frames, dtype=np.int64))
        self._kept: list[tuple[np.ndarray, np.ndarray]] = []  # places, and the outputs there

    def add(self, batch: Mapping[str, Any], outputs: Any) -> None:
        """Take a `batch` as it was served, and its `outputs`, `[B, T, ...]` on any device."""
        joins = bool(self._source.config.concatenate)
        needed = {"sample_id", "start", "scored", *["segment", "position"] * joins}
        if lacking := needed - set(batch):
            raise ConfigError(
                f"The batch lacks {min(lacking)!r}. Pass it as served, with that among `keys`."
            )
        ids, start = batch["sample_id"], batch["start"]
        if joins:
            ids, start = (list(itertools.chain(*rows)) for rows in (ids, start))
        if unknown := set(ids) - self._numbers.keys():
            raise ConfigError(
                f"Sample {min(unknown)!r} is not among this collector's. Make the collector from "
                "the stream or dataset that served the batch."
            )
        scored, start = _as_numpy(batch["scored"]), _as_numpy(start)
        tensor = torch.as_tensor(outputs).detach().cpu()
        values = tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy()
        if values.shape[: scored.ndim] != scored.shape:
            raise ConfigError(
                f"The outputs have shape {values.shape}, but must begin with {scored.shape}: one "
                "for each frame of the batch, context and padding included."
            )
        if self._kept and values.shape[scored.ndim :] != self._kept[0][1].shape[1:]:
            raise ConfigError(
                f"These outputs have shape {values.shape[scored.ndim :]} for each frame, but "
                f"earlier ones had {self._kept[0][1].shape[1:]}. Use a collector for each output."
            )
        samples = np.array([self._numbers[name] for name in ids])
        chunks, places = at = np.nonzero(scored.reshape(len(scored), -1))
        if joins:
            firsts = np.cumsum([0, *map(len, batch["sample_id"])])
            chunks = firsts[chunks] + _as_numpy(batch["segment"])[at]
            places = _as_numpy(batch["position"])[at]
        frames = start[chunks] + places
        if self._source._pipeline.catalog.spacing:
            frames = self._frames_at(batch, samples[chunks], *at)
        self._kept.append((self._edges[samples[chunks]] + frames, values[scored.astype(bool)]))

    def _frames_at(self, batch: Mapping[str, Any], samples: np.ndarray, *at: Any) -> np.ndarray:
        """The model frames that some of the batch's `frame_times` stand for."""
        if "frame_times" not in batch:
            raise ConfigError("The batch lacks 'frame_times'. Pass it as it was served.")
        catalog = self._source._pipeline.catalog
        times = torch.as_tensor(batch["frame_times"]).cpu().double().numpy()[at]
        rates = np.where(catalog.framed[samples], catalog.source_fps[samples], catalog.fps(samples))
        frames = np.rint(times * np.nan_to_num(rates, nan=1)).astype(np.int64)
        if fps := catalog.config.fps:
            frames = timeline.first_showing(frames, rates, fps)
        return np.minimum(frames, catalog.frames[samples] - 1)

    def gather(self) -> Predictions:
        """All that was added. Where ranks share the epoch, each must call it, and each gets all."""
        kept, ranks = self._kept, self._source._rank_info(guess=True).world_size
        if ranks > 1 and torch.distributed.is_available() and torch.distributed.is_initialized():
            of_ranks: list[Any] = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(of_ranks, kept)
            kept = [part for parts in of_ranks for part in parts]
        if not kept:
            raise ConfigError("Nothing was collected. Call add(batch, outputs) for each batch.")
        first = kept[0][1]
        outputs = np.full((self._edges[-1], *first.shape[1:]), np.nan, first.dtype)
        seen = np.zeros(len(outputs), bool)
        for places, values in kept:
            outputs[places], seen[places] = values, True
        if self._source._pipeline.catalog.cut.overlaps:
            _average_repeats(kept, outputs)
        return Predictions(self._source._pipeline, self._numbers, self._edges, outputs, seen)


def _as_numpy(values: Any) -> np.ndarray:
    return torch.as_tensor(values).cpu().numpy()


def _average_repeats(kept: list[tuple[np.ndarray, np.ndarray]], outputs: np.ndarray) -> None:
    places, values = (np.concatenate(parts) for parts in zip(*kept, strict=True))
    order = np.argsort(places, kind="stable")
    places, firsts, counts = np.unique(places[order], return_index=True, return_counts=True)
    sums = np.add.reduceat(values[order], firsts, dtype=np.float64)
    outputs[places] = (sums.T / counts).T
