"""`streamdata pack clips`: tell what the source is, list its clips, and choose their fields."""

import contextlib
import math
import posixpath
import re
from collections.abc import Iterator
from functools import partial

from streamdata.errors import ConfigError, SampleError
from streamdata.format import Audio, Frames, Schema
from streamdata.packs.jobs.tars.tar_listing import locate
from streamdata.packs.jobs.tars.unzipping import names_tars, plain_tars
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, Recording
from streamdata.sources.corpora.clips.clip_folders import folder_clips
from streamdata.sources.corpora.clips.clip_format import (
    ClipFormat,
    SizeEstimate,
    choose_schema,
    probe_some,
)
from streamdata.sources.corpora.clips.clip_reader import ClipReader
from streamdata.sources.corpora.clips.clip_tables import read_clip_table, table_clips
from streamdata.sources.corpora.clips.clip_tars import tar_clips
from streamdata.sources.corpora.clips.kaldi import RECORDINGS, kaldi_clips, kaldi_lists
from streamdata.sources.corpora.clips.lhotse import is_lhotse, lhotse_clips
from streamdata.sources.corpora.clips.lost_labels import has_transcript, refuse_lost_labels
from streamdata.sources.corpora.clips.neighbours import unused_files, urls_of, with_interval_files
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES
from streamdata.sources.corpora.clips.sightings import Sightings
from streamdata.sources.corpora.clips.timed_labels import excerpts_of, with_interval_fields
from streamdata.sources.readers.media_files import IMAGE_SUFFIXES
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.source import BadItem, Codecs, Source, items_of_rows

# The index's own columns, with every field that a pack of clips may have.
_TAKEN = Schema(
    {"video": Frames("uint8", (None, None), optional=True), "audio": Audio()}
).index_columns
_SIGHTED_TOGETHER = 128
_SUPERVISIONS = re.compile(r"[^/]*supervisions[^/]*\.jsonl?(\.gz)?", re.IGNORECASE)


@contextlib.contextmanager
def clips_source(
    source: SourcePath,
    out: str,
    *,
    form: ClipFormat,
    codecs: Codecs,
    root: SourcePath | None = None,
    earlier: Schema | None = None,
    excerpts: bool = False,
) -> Iterator[Source]:
    """`source` is a folder, a table, a tar or a brace pattern of tars. `out` is the pack's URL.

    Compressed tars are unzipped into TMPDIR for as long as the context lasts. `earlier` is the
    schema of a pack that is added to, whose sound keeps its codec.
    """
    with contextlib.ExitStack() as stack:
        listed = _list(source, out, root, form, stack)
        root, lasting = listed.root, listed.lasting
        if not listed.rows:
            kinds = "video or sound files" if form.audio else "videos"
            raise SampleError(
                f"{source} is missing, or has no {kinds} with a usual suffix. Correct the path, "
                "or list the files in a table with the column path."
            )
        found, unused = _with_labels(listed, excerpts=excerpts)
        clips = [clip for clip in found if isinstance(clip, Clip)]
        by_recording: dict[Recording, list[Clip]] = {}
        for clip in clips:
            by_recording.setdefault(clip.recording, []).append(clip)
        recordings = list(by_recording)
        sightings = Sightings(root, form, lasting=lasting)
        probes = probe_some(recordings, sightings.probe)
        schema = choose_schema(form, probes, recordings, codecs)
        sounds = [one["audio"].codec for one in (schema, earlier) if one and "audio" in one]
        if set(sounds) == {"copy", "flac"} and not ("audio" in codecs or form.in_place):
            schema = schema.with_codecs({"audio": sounds[1]})
        if form.in_place and (other := [name for name in schema if schema[name].codec != "copy"]):
            raise ConfigError(
                f"--in-place needs the codec copy, and {other[0]} would have "
                f"{schema[other[0]].codec or 'none'}. Leave out --in-place, or --codec."
            )
        estimate = SizeEstimate.of(form, schema, probes)
        schema = with_interval_fields(schema, clips, earlier)
        reader = ClipReader(
            root=root,
            form=form,
            schema=schema,
            must_copy=list(codecs),
            sightings=sightings,
            expects_text=any(map(has_transcript, clips)),
        )
        groups = [
            sorted(group, key=lambda clip: clip.start or 0) for group in by_recording.values()
        ]
        step = _SIGHTED_TOGETHER if form.in_place and not form.scan else 1
        items = [groups[first : first + step] for first in range(0, len(groups), step)]
        yield Source(
            schema=schema,
            items=[*items, *(item for item in found if isinstance(item, BadItem))],
            make=reader.make,
            check=partial(reader.check, estimate),
            # Rounded, so that mending a file seldom moves the units that a stopped run finished.
            item_bytes=2 ** round(math.log2(estimate.a_file * step + 1)),
            attrs={"kind": "clips"} | form.attrs(),
            unused=partial(urls_of, unused, root),
        )


def _with_labels(
    listed: ClipList, *, excerpts: bool
) -> tuple[list[Clip | BadItem], list[ClipFile]]:
    """The clips with all their side files, and the files that none of them uses."""
    found = items_of_rows(listed.rows)
    if not listed.paired:
        found, beside = with_interval_files(found, listed.root)
        listed = listed._replace(seen=[*listed.seen, *beside])
    clips = [clip for clip in found if isinstance(clip, Clip)]
    unused = unused_files(listed, clips)
    refuse_lost_labels(unused, clips, listed.root)
    if excerpts and clips:
        bad = [item for item in found if isinstance(item, BadItem)]
        found = [*excerpts_of(clips, listed.root, [*_TAKEN, "folder"]), *bad]
        cut = {item.recording for item in found if isinstance(item, Clip)}
        unused += {clip.recording.media for clip in clips if clip.recording not in cut}
    return found, unused


def _list(
    source: SourcePath,
    out: str,
    root: SourcePath | None,
    form: ClipFormat,
    stack: contextlib.ExitStack,
) -> ClipList:
    def from_tars(urls: list[str]) -> ClipList:
        store, names = stack.enter_context(plain_tars(urls, out, source.options, progress=True))
        found = tar_clips(source / store.url, names, form)
        return found._replace(lasting=store.url == locate(urls, source.options)[0].url)

    if source.suffix and not names_tars(source.url) and source.is_file():
        if source.suffix not in (*MEDIA_SUFFIXES, *IMAGE_SUFFIXES):
            return _from_table(source, root)
        raise ConfigError(f"{source} is one clip. Give its folder, or a table that lists it.")
    if names_tars(source.url):
        listed = from_tars([source.url])
    else:
        pack = f"{(source / SourcePath.at(out).url).url.removeprefix(source.url + '/')}/"
        paths = [path for path in source.walk() if not path.startswith(pack)]
        seen = [ClipFile(posixpath.join(source.url, path)) for path in paths]
        if table := _own_table(source, paths):
            return _from_table(table, root)._replace(seen=seen)
        if not paths and source.is_file():
            return _from_table(source, root)
        tars = [(source / path).url for path in paths if names_tars(path)]
        # Beside tars, pictures only illustrate.
        own = [path for path in paths if not (tars and suffix(path) in IMAGE_SUFFIXES)]
        listed = folder_clips(source, own, form)
        if tars and not listed.rows:
            listed = from_tars(tars)
            seen = [file for file in seen if not names_tars(file.path)]
        listed = listed._replace(seen=[*listed.seen, *seen])
    if root is not None:
        raise ConfigError(
            f"--root is for the paths in a table, and {source} is none. Leave it out."
        )
    return listed


def _from_table(place: SourcePath, root: SourcePath | None) -> ClipList:
    if place.name.lower() == RECORDINGS:
        listed = kaldi_clips(place, root, _TAKEN)
    else:
        table = read_clip_table(place)
        listed = (lhotse_clips if is_lhotse(table) else table_clips)(table, place, root, _TAKEN)
    return listed._replace(read=[*listed.read, ClipFile(place.url)])


def _own_table(folder: SourcePath, paths: list[str]) -> SourcePath | None:
    """The table that a folder of Common Voice, Lhotse or Kaldi is read through."""
    tables = [path for path in paths if _SUPERVISIONS.fullmatch(path)] or kaldi_lists(paths)
    if not tables and any(path.startswith("clips/") for path in paths):
        tables = [path for path in paths if "/" not in path and suffix(path) == ".tsv"]
    if len(tables) > 1:
        raise ConfigError(f"{folder} has the tables {', '.join(tables)}. Give one as the source.")
    return folder / tables[0] if tables else None
