"""`streamdata pack clips`: tell what the source is, list its clips, and choose their fields."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator
from functools import partial

from streamdata.errors import ConfigError, SampleError
from streamdata.format import Audio, Frames, Schema
from streamdata.packs.jobs.tars.tar_listing import locate
from streamdata.packs.jobs.tars.unzipping import names_tars, plain_tars
from streamdata.sources.corpora.clips.clip import Clip, ClipList, Recording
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
from streamdata.sources.corpora.clips.lhotse import is_lhotse, lhotse_clips
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES
from streamdata.sources.corpora.clips.sightings import Sightings
from streamdata.sources.corpora.clips.transcripts import TEXT_SUFFIXES
from streamdata.sources.readers.media_files import IMAGE_SUFFIXES
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.source import BadItem, Codecs, Source, items_of_rows

# The index's own columns, with every field that a pack of clips may have.
_TAKEN = Schema(
    {"video": Frames("uint8", (None, None), optional=True), "audio": Audio()}
).index_columns
_SIGHTED_TOGETHER = 128
_TABLE_NAME = re.compile(r"[^/]+\.(csv|tsv|jsonl|parquet)(\.gz)?", re.IGNORECASE)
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
) -> Iterator[Source]:
    """`source` is a folder, a table, a tar or a brace pattern of tars. `out` is the pack's URL.

    Compressed tars are unzipped into TMPDIR for as long as the context lasts. `earlier` is the
    schema of a pack that is added to, whose sound keeps its codec.
    """
    with contextlib.ExitStack() as stack:
        root, rows, lasting, *_ = _list(source, out, root, form, stack)
        if not rows:
            kinds = "video or sound files" if form.audio else "videos"
            raise SampleError(
                f"{source} is missing, or has no {kinds} with a usual suffix. Correct the path, "
                "or list the files in a table with the column path."
            )
        found = items_of_rows(rows)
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
        reader = ClipReader(
            root=root,
            form=form,
            schema=schema,
            must_copy=list(codecs),
            sightings=sightings,
            expects_text=any(map(_has_text, clips)),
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
        )


def _has_text(clip: Clip) -> bool:
    return clip.meta["text"] is not None or any(f.suffix in TEXT_SUFFIXES for f in clip.notes)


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
        if table := _own_table(source, paths):
            return _from_table(table, root)
        if not paths and source.is_file():
            return _from_table(source, root)
        tars = [(source / path).url for path in paths if names_tars(path)]
        # Beside tars, pictures only illustrate.
        own = [path for path in paths if not (tars and suffix(path) in IMAGE_SUFFIXES)]
        listed = folder_clips(source, own, form)
        if tars and not listed.rows:
            listed = from_tars(tars)
        else:
            _warn_of_unread(source, paths)
    if root is not None:
        raise ConfigError(
            f"--root is for the paths in a table, and {source} is none. Leave it out."
        )
    return listed


def _from_table(place: SourcePath, root: SourcePath | None) -> ClipList:
    table = read_clip_table(place)
    return (lhotse_clips if is_lhotse(table) else table_clips)(table, place, root, _TAKEN)


def _own_table(folder: SourcePath, paths: list[str]) -> SourcePath | None:
    """The table that the folder of Common Voice, or one of Lhotse's manifests, is read through."""
    tables = [path for path in paths if _SUPERVISIONS.fullmatch(path)]
    if not tables and any(path.startswith("clips/") for path in paths):
        tables = [path for path in paths if "/" not in path and suffix(path) == ".tsv"]
    if len(tables) > 1:
        raise ConfigError(f"{folder} has the tables {', '.join(tables)}. Give one as the source.")
    return folder / tables[0] if tables else None


def _warn_of_unread(folder: SourcePath, paths: list[str]) -> None:
    for tar in [path for path in paths if names_tars(path)][:1]:
        message = f"{folder} has clips of its own, so tars such as {tar} are left out."
        warnings.warn(message, stacklevel=2)
    tables = [path for path in paths if _TABLE_NAME.fullmatch(path)]
    if tables and not any(suffix(path) in TEXT_SUFFIXES for path in paths):
        warnings.warn(
            f"{folder} is packed as a folder, without {tables[0]}. For that table's text and "
            "columns, give it as the source.",
            stacklevel=2,
        )
