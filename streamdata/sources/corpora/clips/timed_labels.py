"""A clip's intervals as fields of its sample or, under `--excerpts`, as clips of their own."""

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from streamdata.errors import ConfigError, SampleError
from streamdata.format import Sample, Schema
from streamdata.format.intervals import LABELLED, Interval, stored
from streamdata.sources.corpora.clips.clip import Clip
from streamdata.sources.corpora.clips.interval_files import FIELDS
from streamdata.sources.corpora.clips.side_files import read_labels, role
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.source import BadItem, about
from streamdata.threads import in_parallel


def interval_fields(clip: Clip) -> set[str]:
    files = (file for file in clip.notes if file.suffix in FIELDS)
    return {role(file, clip.recording.media) for file in files} | dict(clip.intervals).keys()


def with_interval_fields(schema: Schema, clips: Iterable[Clip], earlier: Schema | None) -> Schema:
    """A pack that is added to keeps those of its `earlier` schema."""
    names = sorted({name for clip in clips for name in interval_fields(clip)})
    if earlier:
        for name in (name for name in names if name not in earlier):
            raise ConfigError(
                f"The new clips have {name}, and the pack has no such field. Pack them apart, or "
                "leave those files out with --ignore."
            )
        names = [name for name, field in earlier.items() if field == LABELLED]
    return Schema({**schema, **dict.fromkeys(names, LABELLED)})


def with_intervals(
    sample: Sample,
    clip: Clip,
    intervals: Mapping[str, Sequence[Interval]],
    schema: Schema,
    faults: list[tuple[str, str]],
) -> Sample:
    """They are cut to the sample, and timed from its start."""
    names = [name for name, field in schema.items() if getattr(field, "intervals", False)]
    for name in intervals.keys() - names:
        raise SampleError(f"it has {name}, and the pack has no such field. Pack it apart.")
    if not names:
        return sample
    fields, meta, start = dict(sample.fields), dict(sample.meta or {}), clip.start or 0.0
    if sample.fps:
        start, seconds = round(start * sample.fps) / sample.fps, len(fields["video"]) / sample.fps
    else:
        seconds = len(fields["audio"]) / (sample.sample_rate or 1)
    for name in names:
        if name not in intervals:
            faults.append((f"there are no {name}", f"from {clip.recording.media.base}"))
            meta |= dict.fromkeys(stored(name, [])[1])
            continue
        fields[name], more = stored(name, _within(intervals[name], start, seconds))
        meta |= more
        late = [row.start for row in intervals[name] if row.start > start + seconds]
        if late and clip.start is None:
            kind = f"some {name} begin after the recording's end, and are left out"
            faults.append((kind, f"at {min(late):g} s of {seconds:g} s"))
    return dataclasses.replace(sample, fields=fields, meta=meta)


def _within(rows: Iterable[Interval], start: float, seconds: float) -> Iterator[Interval]:
    for row in rows:
        first, last = max(round(row.start - start, 9), 0.0), min(round(row.end - start, 9), seconds)
        if first < last or (first == last and row.start == row.end):
            yield row._replace(start=first, end=last)


def excerpts_of(
    clips: Sequence[Clip], root: SourcePath, taken: Collection[str]
) -> list[Clip | BadItem]:
    if not any(map(interval_fields, clips)):
        raise ConfigError(
            "--excerpts needs RTTM, SRT, VTT or TextGrid files with the recordings' names, and "
            "there are none. Add them, or leave it out."
        )

    def of_one(clip: Clip) -> list[Clip | BadItem]:
        try:
            return list(_excerpts(clip, root, taken))
        except SampleError as error:
            return [BadItem(str(about(clip.id, error)))]

    return [excerpt for excerpts in in_parallel(of_one, clips) for excerpt in excerpts]


def _excerpts(clip: Clip, root: SourcePath, taken: Collection[str]) -> Iterator[Clip]:
    labels, counts = read_labels(clip, root, taken), Counter[str]()
    if not any(labels.intervals.values()):
        return
    length = _seconds(clip, root)
    for field, intervals in labels.intervals.items():
        for start, end, speaker, text in sorted(intervals):
            start, end = max(start, clip.start or 0.0), min(end, clip.end or end)
            if start < length:  # A last caption often stays after the last picture.
                end = min(end, length)
            if end <= start:
                continue
            counts[name := f"{clip.id}:{start:.3f}-{end:.3f}"] += 1
            name += f"#{counts[name]}" if counts[name] > 1 else ""
            meta = labels.meta | {"text": text or None, "start": start, "end": end, "kind": field}
            meta |= {"speaker": speaker} if speaker else {}
            yield Clip(name, clip.recording, meta, (), start, end, clip.group or clip.id)


def _seconds(clip: Clip, root: SourcePath) -> float:
    with contextlib.suppress(SampleError), clip.recording.media.open(root, by_range=True) as file:
        return file.header().seconds or math.inf
    return math.inf  # Packing it will say what is wrong.
