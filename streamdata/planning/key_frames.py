"""Where video can be decoded from: the first frame of each group."""

from collections.abc import Mapping

import numpy as np

from streamdata.array_tools import ranks_within
from streamdata.batch import timeline
from streamdata.codecs import PictureCodec
from streamdata.codecs.pictures import Jpeg
from streamdata.layouts.group_table import GroupTable
from streamdata.planning.lengths import Lengths


def is_video(groups: GroupTable) -> np.ndarray:
    """For each sample, whether a frame can be decoded only after those before it in its group."""
    chained = [isinstance(c, PictureCodec) and not isinstance(c, Jpeg) for c in groups.codecs]
    return np.array([*chained, False])[groups.codec]


class KeyFrames:
    """Those of each sample's first field that is video, as the first model frames from them on.

    They are numbered through all samples.
    """

    def __init__(self, lengths: Lengths, groups: Mapping[str, GroupTable]) -> None:
        self._before = lengths.kept.edges("frames before", lengths.frames.__getitem__)
        found = lengths.kept.joined("key frames", lambda: [self._found(lengths, groups)])
        self.places, self.in_sample = found["places"], found["in_sample"]

    def _found(self, lengths: Lengths, groups: Mapping[str, GroupTable]) -> dict[str, np.ndarray]:
        in_sample = np.zeros(len(lengths), bool)  # Otherwise every frame is as good as one.
        found = [np.zeros(0, np.int64)]
        for table in groups.values():
            samples = np.flatnonzero(is_video(table) & ~in_sample)
            in_sample[samples] = True
            low, high = table.covering(samples, 0, lengths.source_frames[samples])
            samples, first = samples.repeat(high - low), low.repeat(high - low)
            frames = table.row_edges[first + ranks_within(high - low)] - table.row_edges[first]
            if fps := lengths.config.fps:
                frames = timeline.first_showing(frames, lengths.source_fps[samples], fps)
            found.append((self._before[samples] + frames)[frames < lengths.frames[samples]])
        return {"places": np.unique(np.concatenate(found)), "in_sample": in_sample}

    def within(
        self, samples: np.ndarray, first: np.ndarray, last: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The number of the earliest from frame `first` to frame `last`, and how many those are."""
        low = self.places.searchsorted(self._before[samples] + first)
        return low, self.places.searchsorted(self._before[samples] + last, "right") - low

    def frames(self, samples: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return self.places[numbers] - self._before[samples]
