"""A recording's video and sound, each in the cheapest way: in place, copied, or decoded."""

import contextlib
from collections.abc import Sequence
from functools import cached_property

from streamdata.codecs import Copy, SoundCopy, UncopyableError
from streamdata.codecs.sound.copying import LOSSY, CopyableSound
from streamdata.codecs.video.copying import CopyableVideo
from streamdata.errors import SampleError
from streamdata.format import Column
from streamdata.media import MediaFile, VideoReader
from streamdata.sources.corpora.clips.clip import ClipFile
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.video_cutter import VideoCutter
from streamdata.sources.readers.copied_sound import CopiedSound
from streamdata.sources.readers.in_place import NO_ADDRESS, NOT_PLAIN, Sighting
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.sound_files import Sound, sound_of

Faults = list[tuple[str, str]]  # the kind of each concern, and its particulars
AnySound = Sound | CopiedSound


class Streams:
    """One file, which is read only if its `sighting` is not enough. It adds to `faults`."""

    def __init__(
        self,
        place: ClipFile,
        root: SourcePath,
        form: ClipFormat,
        sighting: Sighting,
        faults: Faults,
        stack: contextlib.ExitStack,
    ) -> None:
        self._place, self._root, self._stack, self.name = place, root, stack, place.name(root)
        self._form, self._sighting, self._faults = form, sighting, faults
        self._origin = sighting.origin and sighting.origin.checked()
        self.header = sighting.header or self.file.header()

    @cached_property
    def file(self) -> MediaFile:
        return self._stack.enter_context(self._place.open(self._root))

    def first_picture(self) -> float:
        """Its time on the file's clock."""
        return (self._sighting.video or VideoReader(self.file)).start

    def video(self, column: Column, *, must_copy: bool) -> VideoCutter:
        form, packets, reason = self._form, None, None
        if isinstance(column.codec, Copy):
            try:
                packets = self._sighting.video or CopyableVideo(
                    self.file, self._origin, keep_hdr=form.keep_hdr
                )
                reason = form.why_not_copy(packets.height, packets.width, packets.fps)
            except UncopyableError as error:
                reason = error.reason
            if reason and must_copy:
                raise SampleError(
                    f"{self.name} can't be copied: {reason}. Leave out --codec video=copy."
                )
        if form.in_place and (reason or not (packets and packets.origin)):
            self._note_stored("video", reason)
        elif reason:
            self._faults.append(("the video can't be copied, and is encoded", f"since {reason}"))
        packets = None if reason else packets
        return VideoCutter(self.name, lambda: self.file, form, column.codec, packets)

    def sound(self, column: Column, channels: Sequence[int] | None, *, must_copy: bool) -> AnySound:
        form, packets, reason = self._form, None, None
        # FLAC is no larger than other lossless sound, and quicker to read.
        is_worth_it = form.in_place or must_copy or self.header.sound_codec in LOSSY
        if isinstance(column.codec, SoundCopy) and is_worth_it:
            try:
                packets = self._sighting.sound or CopyableSound(self.file, self._origin, channels)
                if form.sample_rate not in (None, packets.rate):
                    reason = f"it is at {packets.rate} Hz, and --sample-rate is {form.sample_rate}"
            except UncopyableError as error:
                reason = error.reason
        if form.in_place and (reason or not (packets and packets.origin)):
            self._note_stored("sound", reason)
        elif reason and must_copy:
            self._faults.append(("the sound can't be copied, and is FLAC", f"since {reason}"))
        sound = packets if packets and not reason else sound_of(self.file, channels, column.shape)
        count = len(channels) if channels else sound.channels
        if column.shape and count not in (1, *column.shape):
            raise SampleError(
                f"{self.name} has {count} channels, and other clips have {column.shape[0]}. Pack "
                "it apart, or leave out --channels keep."
            )
        if form.channels == "keep" and count > 1 and not column.shape:
            raise SampleError(
                f"{self.name} has {count} channels, and the files that chose the fields had one. "
                "Pack it apart, or leave out --channels keep."
            )
        if column.shape and count == 1:
            self._faults.append(
                ("the sound has one channel, which is repeated", f"from {self.name}")
            )
        return CopiedSound(sound, column.shape) if isinstance(sound, CopyableSound) else sound

    def _note_stored(self, kind: str, reason: str | None) -> None:
        reason = reason or (NOT_PLAIN if self._origin else NO_ADDRESS)
        problem = f"the {kind} can't be read in place, and is stored in the pack"
        self._faults.append((problem, f"since {reason}"))
