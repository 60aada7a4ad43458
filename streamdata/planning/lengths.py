"""Each sample's length on the model's timeline, by its own clock or by `length_by`."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from streamdata.batch.records import fed_lengths
from streamdata.config.sections import RateLimit
from streamdata.config.settings import Config
from streamdata.errors import ConfigError, suggest
from streamdata.format import Array, Audio, Frames, Ragged, Schema, Timed, index
from streamdata.format.fields import STILL_FPS
from streamdata.layouts.group_table import GroupTable
from streamdata.planning import selection
from streamdata.planning.spacing import EvenSteps, Spacing, SpreadFrames
from streamdata.planning.spans import Spans
from streamdata.planning.speeds import Speeds
from streamdata.storage.kept import Kept

TICKS = 100.0  # Samples without frames are measured in hundredths of a second, unless fps is set.


class Lengths:
    """The selected samples and spans, measured.

    `schema` holds the fields that will be read, and `groups` those of its columns that are coded.
    `kept` is of what follows from all of these arguments.
    """

    def __init__(
        self,
        table: pa.Table,
        schema: Schema,
        config: Config,
        spans: Spans | None,
        groups: Mapping[str, GroupTable],
        kept: Kept,
    ) -> None:
        self.table, self.schema, self.config, self.spans = table, schema, config, spans
        self.groups, self.kept = groups, kept
        self.speeds, self._clocks = Speeds(config), table
        if config.speed:
            played = kept.joined("clocks", lambda: [self.speeds.clocks(table)])
            self._clocks = pa.table({"source_frames": table["source_frames"], **played})
        elif config.length_by:
            self._clocks = pa.table(kept.joined("clocks", lambda: [_clocks(table, schema, config)]))
        frames, fps, seconds = (self._clocks[f"source_{n}"] for n in ("frames", "fps", "duration"))
        self.any_framed, self.all_framed = frames.null_count < len(table), not frames.null_count
        self.framed = kept.array("framed", lambda at: frames[at].is_valid().to_numpy())
        if config.speed and self.any_framed and not config.fps:
            raise ConfigError(
                "speed skips or repeats frames to keep the model's rate, so it needs fps. Set fps."
            )
        self.source_frames = kept.numbers("source_frames", frames)
        self.source_fps = kept.numbers("source_fps", fps, np.nan)
        self.unclocked = kept.first(
            "unclocked", lambda at: self.framed[at] & np.isnan(self.source_fps[at])
        )
        self.frames = self._model_frames()
        unmeasured = kept.array(
            "unmeasured", lambda at: (seconds[at].is_null().to_numpy() & ~self.framed[at]).sum()
        )
        self.unmeasured = int(unmeasured.sum())  # Each counts as a frame.
        # Otherwise `length_by` only measures the samples.
        self.can_cut = not config.length_by or bool(_length_arrays(schema, config))
        for key in ("frames", "frame_step", "lengths"):
            if getattr(config, key) and not (self.can_cut and (self.any_framed or config.fps)):
                raise ConfigError(
                    f"{key} counts frames, but these samples have none. Set {key} to None, or "
                    "serve a field with frames."
                )
        self.spacing = self._spacing()

    def __len__(self) -> int:
        return len(self.table)

    def sample_id(self, sample: Any) -> str:
        return self.table["sample_id"][int(sample)].as_py()

    def fps(self, samples: np.ndarray) -> np.ndarray:
        """The model's rate for these samples; NaN for frames without a clock."""
        if self.config.fps:
            return np.full(len(samples), self.config.fps)
        return np.where(self.framed[samples], self.source_fps[samples], TICKS)

    def served(self, chunks: np.ndarray) -> np.ndarray:
        """How many frames each chunk has in its batch, before cropping and padding."""
        extents = fed_lengths(chunks)
        return self.spacing.counts(chunks["sample"], extents) if self.spacing else extents

    def context(self, chunks: np.ndarray) -> np.ndarray:
        """How many of those are not scored."""
        extents = chunks["begin"] - chunks["start"]
        return self.spacing.counts(chunks["sample"], extents) if self.spacing else extents

    def _spacing(self) -> Spacing | None:
        step, spread = self.config.frame_step, self.config.frames
        if not (step or spread):
            return None
        rates = self.kept.array("rates", lambda at: self.fps(np.arange(at.start, at.stop)))
        unclocked = self.kept.first(
            "no rate", lambda at: np.isnan(rates[at]) & (self.frames[at] > 1)
        )
        if (isinstance(step, RateLimit) or (spread and spread.fps)) and unclocked is not None:
            raise ConfigError(
                f"{'frame_step' if step else 'frames'} goes by the frame rate, but sample "
                f"{self.sample_id(unclocked)!r} was packed without one. Give a number."
            )
        if spread:
            return SpreadFrames(spread, rates, self.config.seed)
        return EvenSteps(step or 1, rates, self.kept)

    def in_frames(self, key: str) -> int:
        """A length in the config, in model frames; 0 if it is not set."""
        value, fps = attrgetter(key)(self.config), self.config.fps
        if isinstance(value, str):
            if fps is None and self.any_framed:
                raise ConfigError(f"{key} is {value!r}, so it needs fps. Set fps, or give frames.")
            frames = round(float(value[:-1]) * (fps or TICKS))
            if not frames and key not in ("context", "skip_last", "concatenate.gap"):
                raise ConfigError(f"{key} is shorter than one frame. Raise it, or raise fps.")
            return frames
        if value and fps is None and not self.any_framed and self.unmeasured < len(self):
            raise ConfigError(
                f"{key} is {value} frames, but these samples have none. Set fps, or give seconds "
                "such as '10s'."
            )
        return value or 0

    def _model_frames(self) -> np.ndarray:
        fps = self.config.fps
        if fps and self.unclocked is not None:
            raise ConfigError(
                f"fps is {fps}, but sample {self.sample_id(self.unclocked)!r} was packed "
                "without a frame rate. Set fps to None."
            )
        frames = self.kept.array("frames", self._model_frames_at)
        if self.kept.first("has frames", frames.__getitem__) is None:
            raise ConfigError(f"Every sample is shorter than one frame at fps {fps}. Raise fps.")
        return frames

    def _model_frames_at(self, at: slice) -> np.ndarray:
        fps, frames = self.config.fps, self.source_frames[at]
        if fps:
            is_still = (frames == 1) & (self.source_fps[at] == STILL_FPS)
            frames = np.where(is_still, 1, np.floor(frames / self.source_fps[at] * fps + 1e-9))
        if not self.all_framed:
            seconds = index.numbers(self._clocks["source_duration"][at])
            ticks = np.maximum(np.ceil(seconds * (fps or TICKS) - 1e-9), 1)
            frames = np.where(self.framed[at], frames, ticks)
        if (endless := ~(frames < 2**31)).any():
            raise ConfigError(
                f"Sample {self.sample_id(at.start + endless.argmax())!r} has more than 2**31 model "
                "frames. Check that its times are in seconds, or lower fps."
            )
        return frames.astype(np.int32)


def _length_arrays(schema: Schema, config: Config) -> list[str]:
    """The `Array` fields that `length_by` names. Their rows are the sample's frames."""
    return [name for name in config.length_by or () if isinstance(schema.get(name), Array)]


def _clocks(table: pa.Table, schema: Schema, config: Config) -> dict[str, pa.Array]:
    """`source_frames`, `source_fps` and `source_duration` as `length_by` has them."""
    assert config.length_by
    _refuse_clocked_fields(table, schema)
    name, sizes = config.length_by[0], _sizes(table, config.length_by)
    frames, fps, seconds = (pa.nulls(len(table), kind) for kind in ("int64", "float64", "float64"))
    is_array = bool(_length_arrays(schema, config))
    if config.collate == "crop" and not is_array:
        raise ConfigError(
            f"length_by {name!r} is no Array field that is served, so collate 'crop' has nothing "
            "to cut. Set collate to 'pad'."
        )
    limit = config.concatenate.to if config.concatenate else config.frame_budget
    if isinstance(limit, str) and f"{name}_rows" not in table.column_names:
        seconds = pa.array(sizes, pa.float64())  # A column is in the unit of the budget.
    else:
        frames = pa.array(np.ceil(sizes).clip(0 if is_array else 1, 2**31).astype(np.int64))
        fps = pa.array(np.full(len(table), config.fps)) if config.fps else fps
    return {"source_frames": frames, "source_fps": fps, "source_duration": seconds}


def _refuse_clocked_fields(table: pa.Table, schema: Schema) -> None:
    for name, field in schema.items():
        counts = table[schema.columns[name].count]
        if isinstance(field, Frames | Audio | Timed | Ragged) and counts.null_count < len(table):
            raise ConfigError(
                f"length_by is for samples with no clock, but {name!r} is {field}, which sets "
                "their length. Set length_by to None, or leave that field out with `fields`."
            )


def _sizes(table: pa.Table, names: tuple[str, ...]) -> np.ndarray:
    first, *others = (_size(table, name) for name in names)
    for name, other in zip(names[1:], others, strict=True):
        if (differs := other != first).any():
            at = int(differs.argmax())
            raise ConfigError(
                f"length_by needs equal sizes, but sample {table['sample_id'][at].as_py()!r} has "
                f"{first[at]:g} in {names[0]!r} and {other[at]:g} in {name!r}. Name only one."
            )
    return first


def _size(table: pa.Table, name: str) -> np.ndarray:
    column = f"{name}_rows" if f"{name}_rows" in table.column_names else name
    if column not in table.column_names:
        known = [column.removesuffix("_rows") for column in table.column_names]
        raise ConfigError(
            f"length_by names {name!r}, which is neither a field without a clock nor a column. "
            + suggest(name, known)
        )
    values = selection.complete(table, column, "length_by")
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        raise ConfigError(f"length_by needs numbers, but {name!r} holds {values.type}.")
    sizes = index.numbers(values).astype(np.float64)
    if (wrong := ~(np.isfinite(sizes) & (sizes >= 0))).any():
        at = int(wrong.argmax())
        raise ConfigError(
            f"Sample {table['sample_id'][at].as_py()!r} has the length {sizes[at]:g} in {name!r}. "
            "Lengths must be zero or more."
        )
    return sizes
