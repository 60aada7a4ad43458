"""Each sample, or each span after its `context`, is one chunk."""

from streamdata.planning.cuts.base import Cut
from streamdata.planning.lengths import Lengths


class WholeCut(Cut):
    whole_samples = True
    to_shorten = "Set a window"

    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        self.longest = self.most_frames + self._lead
