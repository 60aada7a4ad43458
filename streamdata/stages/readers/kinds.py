"""The reader of each kind of field."""

from collections.abc import Callable

from streamdata.format import Array, Audio, Encoded, Field, Frames, Ragged, Timed
from streamdata.stages.base import Stage
from streamdata.stages.lists import PadLists
from streamdata.stages.readers.arrays import ArrayReader
from streamdata.stages.readers.audio import AudioReader
from streamdata.stages.readers.base import Reading
from streamdata.stages.readers.files import FileReader
from streamdata.stages.readers.frames import FramesReader
from streamdata.stages.readers.timed import TimedReader

READERS: dict[type[Field], Callable[[Reading], Stage]] = {
    Frames: FramesReader,
    Audio: AudioReader,
    Timed: TimedReader,
    Ragged: lambda reading: PadLists(reading.name),
    Array: ArrayReader,
    Encoded: FileReader,
}
