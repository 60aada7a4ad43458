"""The stage that is running. Its name keys its draws, and its steps run later under that name."""

import time
from contextvars import ContextVar
from typing import Any

from streamdata.batch.rows import RowStep
from streamdata.batch.stopwatch import Stopwatch
from streamdata.errors import ConfigError, SampleError, StreamDataError


class StageFailure(SampleError):
    """A stage raised an error that is not one of ours."""


class RunningStage:
    """`label` is what errors call it. `draws` counts its calls for random numbers."""

    __slots__ = "draws", "label", "name", "stopwatch", "timer"

    def __init__(self, name: str, label: str, timer: str, stopwatch: Stopwatch) -> None:
        self.name, self.label, self.timer, self.stopwatch = name, label, timer, stopwatch
        self.draws = 0

    def run(self, step: RowStep, rows: Any, out: Any, start: int) -> Any:
        began = time.perf_counter()
        try:
            changed = step(rows, out, start)
            if changed is not out and changed.shape != out.shape:
                raise ValueError(f"its step gave shape {changed.shape}, rather than {out.shape}")
        except Exception as error:
            self.blame(error)
            raise
        if changed.dtype != out.dtype:
            out[...], changed = changed, out
        self.stopwatch.aside(self.timer, time.perf_counter() - began)
        return changed

    def blame(self, error: Exception) -> None:
        """Raise an error that names the stage, unless `error` says enough."""
        if self.label and isinstance(error, ConfigError):
            raise ConfigError(f"{self.label}: {error}") from None
        if self.label and not isinstance(error, StreamDataError):
            name, cause = self.label.partition(" (")[0], str(error).rstrip(".")
            raise StageFailure(f"{name} failed: {type(error).__name__}: {cause}.") from error


RUNNING_STAGE = ContextVar[RunningStage]("running_stage")


def call_user(function: Any, sample_id: str, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise SampleError(
            f"{name} failed on sample {sample_id!r}: {type(error).__name__}: {error}"
        ) from error
