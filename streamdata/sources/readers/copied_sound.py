"""Sound that is cut by its packets, and addressed as a `Sound` is."""

from streamdata.codecs.sound.copying import CopyableSound
from streamdata.sources.readers.sound_files import Listener, SoundExcerpt


class CopiedSound:
    """Rows have this `shape`. Only sound that was read whole has its levels measured."""

    def __init__(self, packets: CopyableSound, shape: tuple[int, ...]) -> None:
        self._packets, self._shape = packets, shape
        self.rate, self.start = packets.rate, packets.start
        self.end = self.start + packets.length / self.rate

    def ends_by(self, start: float, time: float) -> bool:
        return self.end <= time

    def check_end(self) -> None:
        """A truncated file is not copied."""

    def whole(self, rate: int) -> SoundExcerpt:
        return self._excerpt(0, self._packets.length)

    def span(self, start: float, count: int, rate: int) -> SoundExcerpt:
        first = round(start * rate) - round(self.start * rate)
        return self._excerpt(first, first + count)

    def _excerpt(self, first: int, stop: int) -> SoundExcerpt:
        packets, listener = self._packets, Listener(self._packets.name)
        file = packets.excerpt(first, stop, self._shape, listener.hear if packets.is_read else None)
        found = packets.found(first, stop)
        return SoundExcerpt(file, listener.faults((stop - first) / self.rate, found / self.rate))
