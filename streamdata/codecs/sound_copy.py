"""The codec `copy` for sound. `sound` does the work."""

from dataclasses import dataclass

import numpy as np

from streamdata.codecs.base import Shape, Tally
from streamdata.codecs.flac import Flac


@dataclass(frozen=True)
class SoundCopy(Flac):
    """A file's own packets. Sound that comes as an array, or can't be copied, is FLAC."""

    name = "copy"
    extension = "packets"

    def decode(
        self, group: memoryview, dtype: np.dtype, shape: tuple[int, ...], tally: Tally
    ) -> np.ndarray:
        if group[:1] == b"\xff":  # as every FLAC frame begins
            return super().decode(group, dtype, shape, tally)
        from streamdata.codecs.sound import groups

        return groups.decode_group(group, shape, tally)

    def typical_ratio(self, shape: Shape) -> float:
        return 8
