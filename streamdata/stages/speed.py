"""The sound of samples that are played at another `speed`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdata.batch.chunks import Chunks
from streamdata.batch.requests import Margin
from streamdata.stages.base import Needs
from streamdata.stages.selection import Selection
from streamdata.stages.sound import FILTER_REACH, Resample, stored_rates


def played_rates(selection: Selection, name: str) -> np.ndarray:
    """The rate at which each sample's stored sound passes on the model's timeline."""
    rates, timeline = stored_rates(selection, name), selection.timeline
    if timeline.config.speed is None:
        return rates

    def played(at: slice) -> np.ndarray:
        speeds = timeline.speeds.of(np.arange(at.start, at.stop))
        return np.rint(rates[at] * speeds).astype(np.int64).clip(1)

    return timeline.kept.array(("played rates", name), played)


class _Rates(NamedTuple):
    stored: np.ndarray
    margin: Margin


@dataclass(frozen=True)
class Respeed(Resample):
    """Brings played sound to `rate`, or else back to its stored rate. So its pitch moves."""

    field: str
    rate: int | None = None  # type: ignore[assignment]

    def prepare(self, selection: Selection) -> _Rates:  # type: ignore[override]
        stored, played = stored_rates(selection, self.field), played_rates(selection, self.field)
        some = selection.examples_with(self.field)
        lowest = np.minimum(self.rate or stored[some], played[some]).min()
        return _Rates(stored, Margin(FILTER_REACH / lowest, FILTER_REACH / lowest))

    def needs(self, chunks: Chunks) -> Needs:
        return {self.field: self.prepared.margin}

    @property
    def uses_whole_chunk(self) -> bool:
        return True

    def new_rates(self, chunks: Chunks) -> np.ndarray | int:
        return self.rate or self.prepared.stored[chunks.samples]
