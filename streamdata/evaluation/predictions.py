"""A model's outputs on each sample's native frames, and their scores."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from streamdata.batch import timeline
from streamdata.batch.requests import RowRequest
from streamdata.config.documents import split_url
from streamdata.errors import ConfigError, PackError, SampleError, UnknownSampleError, suggest
from streamdata.format import Array, Frames
from streamdata.loading.corpus import open_corpus
from streamdata.loading.pipeline import Pipeline
from streamdata.packs import Url
from streamdata.reading.source import source_for

_AVA_COLUMNS = [
    "video_id",
    "frame_timestamp",
    *(f"entity_box_{corner}" for corner in ("x1", "y1", "x2", "y2")),
    "label",
    "entity_id",
    "score",
]
# YouTube's ids may begin with a minus sign, and the scorer matches ids letter for letter.
_FORMULA = re.compile(r"\s*(?:[=+@]|-(?![-\w.:]*\Z))")


def _refuse_formulas(sample_id: str, video: object) -> None:
    for name, cell in (("id", sample_id), ("video_id", video)):
        if isinstance(cell, str) and _FORMULA.match(cell):
            raise SampleError(
                f"Sample {sample_id!r}: a spreadsheet would run its {name} {cell!r} as a formula, "
                "and the scorer needs it unchanged. Rename it, or leave it out with `where`."
            )


class Predictions(Mapping[str, np.ndarray]):
    """From `Collector.gather`. `predictions[sample_id]` has a row for each stored frame.

    Missing rows are NaN. Scoring refuses them unless `fill` gives their score; only a sample too
    short for one model frame, which no loader can serve, scores 0 without it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        numbers: Mapping[str, int],
        edges: np.ndarray,
        outputs: np.ndarray,
        seen: np.ndarray,
    ) -> None:
        self._pipeline, self._catalog, self._numbers = pipeline, pipeline.catalog, numbers
        self._edges, self._outputs, self._seen = edges, outputs, seen

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __getitem__(self, sample_id: str) -> np.ndarray:
        return self._native(self._outputs, sample_id, np.nan)

    def __repr__(self) -> str:
        missing = sum(map(len, self.missing.values()))
        total = self._catalog.source_frames.sum()
        return f"<Predictions: {len(self):,} samples, {total:,} frames, {missing:,} missing>"

    def _native(self, rows: np.ndarray, sample_id: str, absent: float) -> np.ndarray:
        if (at := self._numbers.get(sample_id)) is None:
            raise UnknownSampleError(f"The config selected no sample {sample_id!r}.")
        catalog, own = self._catalog, rows[self._edges[at] : self._edges[at + 1]]
        frames = np.arange(catalog.source_frames[at])
        if not len(own):
            return np.full((len(frames), *rows.shape[1:]), absent, rows.dtype)
        if fps := catalog.config.fps:
            frames = timeline.model_frames(frames, len(own), catalog.source_fps[at], fps)
        return own[frames]

    @cached_property
    def missing(self) -> dict[str, np.ndarray]:
        """The numbers of the stored frames without an output, for the samples that have any."""
        gaps = ((name, np.flatnonzero(~self._native(self._seen, name, False))) for name in self)
        return {name: frames for name, frames in gaps if len(frames)}

    def average_precision(self, field: str = "labels", *, fill: float | None = None) -> float:
        """Over all stored frames, with interpolated precision, as AVA's official scorer has it.

        Args:
            field: The labels, in which any value but 0 is positive.
            fill: The score of frames without an output. By default, they are an error.
        """
        labels = np.concatenate(self._read(field, Frames, ())) != 0
        if not labels.any():
            raise ConfigError(f"No frame is positive in {field!r}, so there is no precision.")
        hits = labels[np.argsort(-np.concatenate(self._scores(fill)), kind="stable")]
        precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
        return float(np.maximum.accumulate(precision[::-1])[::-1][hits].mean())

    def write_ava_csv(self, url: Url, *, fill: float | None = None, header: bool = False) -> None:
        """Write the input of AVA's official scorer: a row for each annotated frame.

        Args:
            url: The file to write.
            fill: The score of frames without an output. By default, they are an error.
            header: Begin with the columns' names.
        """
        boxes, table = self._read("boxes", Array, (None, 6)), self._catalog.table
        if "video_id" not in table.column_names:
            raise ConfigError("The pack has no meta 'video_id'. Use `streamdata pack ava`.")
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([_AVA_COLUMNS] * header)
        tracks = zip(self, table["video_id"].to_pylist(), boxes, self._scores(fill), strict=True)
        for sample_id, video, rows, scores in tracks:
            _refuse_formulas(sample_id, video)
            if not np.isin(rows[:, 0], np.arange(len(scores))).all():
                raise PackError(f"The boxes of sample {sample_id!r} name frames that it lacks.")
            picked = scores[rows[:, 0].astype(np.int64)]
            writer.writerows(  # Python's floats print the shortest text that parses to the same.
                (video, *place, "SPEAKING_AUDIBLE", sample_id, score)
                for place, score in zip(rows[:, 1:].tolist(), picked.tolist(), strict=True)
            )
        store, name = split_url(url, self._pipeline.corpus.options.get("storage_options"))
        store.write_bytes(name, text.getvalue().encode())

    def _scores(self, fill: float | None) -> list[np.ndarray]:
        if self._outputs.size != len(self._outputs):
            raise ConfigError(
                f"Scoring needs one number for each frame, not shape {self._outputs.shape[1:]}. "
                "Collect the positive class alone, as in outputs.softmax(-1)[..., 1]."
            )
        frames = self._catalog.frames
        lost = {name: gaps for name, gaps in self.missing.items() if frames[self._numbers[name]]}
        if lost and fill is None:
            raise self._incomplete(lost)
        scores = [self[name].reshape(-1) for name in self]
        for name, row in zip(self, scores, strict=True):
            row[self.missing.get(name, [])] = fill or 0
            if np.isnan(row).any():
                raise ConfigError(f"A score of sample {name!r} is NaN. Check the model's outputs.")
        return scores

    def _incomplete(self, lost: Mapping[str, np.ndarray]) -> ConfigError:
        config, cut, spacing = self._catalog.config, self._catalog.cut, self._catalog.spacing
        causes = {
            "collate='crop' cuts the ends of chunks, so use 'pad'": config.collate == "crop",
            "drop_last leaves batches out, so turn it off": config.drop_last,
            "weighted sampling passes samples over, so turn it off": self._catalog.weighted_sampler,
            cut.leaves_out: cut.leaves_out,
            spacing.leaves_out if spacing else "": spacing,
            "on_damage='mask' skips damaged chunks, so verify the pack": config.on_damage == "mask",
        }
        why = "; ".join(cause for cause, applies in causes.items() if applies)
        examples = "; ".join(
            f"{name!r} lacks {len(gaps):,} from frame {gaps[0]} to {gaps[-1]}"
            for name, gaps in list(lost.items())[:3]
        )
        return ConfigError(
            f"{sum(map(len, lost.values())):,} frames of {len(lost):,} samples have no output "
            f"({examples}; `missing` lists all). "
            f"{why or 'The config serves every frame, so add every batch of every rank'}. "
            "Or pass fill= as their score."
        )

    def _read(self, name: str, kind: type, shape: tuple[int | None, ...]) -> list[np.ndarray]:
        """A field of every sample, whether or not the batches held it."""
        pipeline, known = self._pipeline, self._pipeline.corpus.known
        if not (isinstance(known.get(name), kind) and getattr(known[name], "shape", 0) == shape):
            hint = "Pack AVA from a table with boxes." if kind is Array else suggest(name, known)
            raise ConfigError(
                f"Scoring needs {name!r} as {kind.__name__} of shape {shape}, but in the pack it "
                f"is {known.get(name, 'missing')}. {hint}"
            )
        config = pipeline.config.replace(fields=[name])
        reader = open_corpus(pipeline.sources, config, pipeline.corpus.options).reader
        if not reader.ids.equals(pipeline.reader.ids):
            raise PackError("The pack has changed since the stream opened it. Evaluate again.")
        request = RowRequest(name, np.arange(len(self)))
        if (absent := reader.extents[name].file < 0).any():
            raise ConfigError(
                f"Sample {self._catalog.sample_id(absent.argmax())!r} lacks {name!r}. Select the "
                "samples that have it, with `where`."
            )
        return source_for(reader, [request], "raise" if config.verify else "ignore").arrays(request)
