"""Looking at the headers of many files side by side, since each takes a few round trips."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamdata.errors import SampleError
from streamdata.media.files import Header
from streamdata.sources.corpora.clips.clip import ClipFile, Recording
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.stills import Still
from streamdata.sources.readers.in_place import Sighting, sight
from streamdata.sources.readers.paths import SourcePath
from streamdata.threads import in_parallel

Seen = dict[ClipFile, Sighting]

_THREADS = 32


class Sightings:
    """Only files that are to be read in place, and are `lasting`, are looked at."""

    def __init__(self, root: SourcePath, form: ClipFormat, *, lasting: bool) -> None:
        self._root, self._form, self._looks = root, form, form.in_place and lasting
        self._probed: dict[tuple[Recording, ClipFile], Sighting] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_probed": {}}  # A job must look the same whatever was opened.

    def probe(self, recording: Recording, file: ClipFile) -> tuple[Header, int]:
        """Its header and size. What is seen is kept, so that no file is asked twice."""
        if file.is_still:
            still = Still(file, self._root, self._form)
            return still.header, still.size
        if self._looks:
            origin, header, *_ = self._probed[recording, file] = self._sight(recording, file)
            if origin and header:
                return header, file.size or origin.size
        with file.open(self._root, by_range=True) as media:
            return media.header(), media.size

    def header(self, file: ClipFile) -> Header:
        if file.is_still:
            return Still(file, self._root, self._form).header
        with file.open(self._root, by_range=True) as media:
            return media.header()

    def of_each(self, recordings: Sequence[Recording]) -> Iterable[Seen | SampleError]:
        if not self._looks:
            return [{} for _ in recordings]
        is_remote = not all((self._root / one.media.path).is_local for one in recordings)
        if not is_remote:
            return map(self._of, recordings)
        return list(in_parallel(self._of, recordings, threads=_THREADS))

    def _of(self, recording: Recording) -> Seen | SampleError:
        seen = {}
        try:
            for file in filter(None, () if recording.media.is_still else recording[:2]):
                if (sighting := self._probed.pop((recording, file), None)) and sighting.origin:
                    (self._root / file.path).note(sighting.note)
                seen[file] = sighting or self._sight(recording, file)
        except SampleError as error:
            return error
        return seen

    def _sight(self, recording: Recording, file: ClipFile) -> Sighting:
        form, member = self._form, (file.offset, file.size) if file.member else None
        return sight(
            self._root / file.path,
            file.name(self._root),
            member,
            scan=form.scan,
            keep_hdr=form.keep_hdr,
            channels=form.channels_of(recording),
        )
