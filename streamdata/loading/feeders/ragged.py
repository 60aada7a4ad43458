"""A list for each frame, brought to one width."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamdata.errors import DamageError
from streamdata.loading.corpus import Corpus
from streamdata.loading.cut import Cut
from streamdata.loading.feeders.base import Feeder, Output
from streamdata.loading.source import Need, Source
from streamdata.planning.stages import Lists


class RaggedFeeder(Feeder):
    def __init__(self, name: str, corpus: Corpus) -> None:
        super().__init__(name, corpus)
        self._lists = self.config.ragged.get(name, Lists())

    def _offsets(self, cut: Cut) -> Need:
        first, stop = cut.stored_span(cut.start, cut.start + cut.whole)
        return Need(f"{self.name}.offsets", cut.samples, first, stop + 1)

    def needs(self, cut: Cut) -> Iterable[Need]:
        return [self._offsets(cut), self.likely_rows(cut)]

    def fill(self, cut: Cut, source: Source, out: Output) -> None:
        # The uncropped chunks set the width, as they do when items are collated.
        whole = Cut(self.catalog, cut.epoch, cut.chunks, max(cut.frames, int(cut.whole.max())))
        offsets, _ = source.padded(self._offsets(cut), int(whole.rows.max()) + 2)
        starts, stops = (np.take_along_axis(offsets, whole.rows + n, axis=1) for n in (0, 1))
        total = self.reader.extents[self.name].rows[cut.samples, None]
        if (wrong := ((starts < 0) | (stops < starts) | (stops > total)).any(axis=1)).any():
            sample_id = self.catalog.sample_id(cut.samples[wrong.argmax()])
            raise DamageError(f"Sample {sample_id!r} has impossible offsets in {self.name!r}.")
        width = self._lists.width or int((stops - starts).max())
        starts, stops = starts[:, : cut.frames], stops[:, : cut.frames]
        if self._lists.trailing:
            starts = np.maximum(stops - width, 0)
        counts = np.minimum(stops - starts, width) * cut.fed

        need = Need(self.name, cut.samples, starts[:, 0], stops[:, -1])
        flat, sizes = source.joined(need)
        margin = np.zeros((width, *flat.shape[1:]), flat.dtype)
        windows = sliding_window_view(np.concatenate([margin, flat, margin]), width, axis=0)
        shift = (np.cumsum(sizes) - sizes - need.starts)[:, None]
        firsts = stops + shift if self._lists.trailing else starts + shift + width
        values = np.moveaxis(windows[firsts.clip(0, len(windows) - 1)], -1, 2)

        # Each possible count's mask is a window on one step, from true to false or the reverse.
        step = np.repeat([not self._lists.trailing, self._lists.trailing], width)
        masks = sliding_window_view(step, width)[counts if self._lists.trailing else width - counts]
        batch = out.empty(self.name, values.shape, self.dtype(flat.dtype))
        if flat.dtype.kind == "f":  # A neighbour's NaN would survive a product.
            batch[...] = values
            batch[~masks] = 0
        else:
            values *= masks.reshape(*masks.shape, *[1] * (flat.ndim - 1))
            batch[...] = values
        out[f"{self.name}_lengths"] = counts
