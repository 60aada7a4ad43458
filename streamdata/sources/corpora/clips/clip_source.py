"""`streamdata pack clips`: tell what the source is, list its clips, and choose their fields."""

import contextlib
import itertools
import math
import posixpath
from collections.abc import Iterator, Sequence
from functools import partial

from streamdata.errors import ConfigError, SampleError
from streamdata.format import Audio, Frames, Schema
from streamdata.packs.jobs.tars.tar_listing import locate
from streamdata.packs.jobs.tars.unzipping import names_tars, plain_tars
from streamdata.sources.corpora.clips import stretches
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, Recording
from streamdata.sources.corpora.clips.clip_folders import folder_clips
from streamdata.sources.corpora.clips.clip_format import (
    ClipFormat,
    SizeEstimate,
    choose_schema,
    probe_some,
)
from streamdata.sources.corpora.clips.clip_reader import ClipReader
from streamdata.sources.corpora.clips.clip_tars import tar_clips
from streamdata.sources.corpora.clips.column_options import TableOptions
from streamdata.sources.corpora.clips.id_patterns import IdPattern
from streamdata.sources.corpora.clips.kaldi import RECORDINGS, kaldi_clips
from streamdata.sources.corpora.clips.lost_labels import has_transcript, refuse_lost_labels
from streamdata.sources.corpora.clips.neighbours import unused_files, urls_of, with_interval_files
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES
from streamdata.sources.corpora.clips.sightings import Sightings
from streamdata.sources.corpora.clips.stretches import Check, in_stretches
from streamdata.sources.corpora.clips.table_clips import table_clips
from streamdata.sources.corpora.clips.table_files import tables_of_folder, tables_of_pattern
from streamdata.sources.corpora.clips.timed_labels import excerpts_of, with_interval_fields
from streamdata.sources.readers import media_cells
from streamdata.sources.readers.media_files import IMAGE_SUFFIXES
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.source import BadItem, Codecs, Source, items_of_rows
from streamdata.storage import Store

# The index's own columns, with every field that a pack of clips may have.
_TAKEN = Schema(
    {"video": Frames("uint8", (None, None), optional=True), "audio": Audio()}
).index_columns
_SIGHTED_TOGETHER = 128


@contextlib.contextmanager
def clips_source(
    source: SourcePath,
    out: str,
    *,
    form: ClipFormat,
    codecs: Codecs,
    tables: TableOptions,
    meta_from_id: str | None = None,
    earlier: Schema | None = None,
    excerpts: bool = False,
    lazily: bool = False,
) -> Iterator[Source]:
    """`source` is a folder, a table, a tar, or a pattern of either. `out` is the pack's URL.

    Compressed tars are unzipped into TMPDIR for as long as the context lasts. `earlier` is the
    schema of a pack that is added to, whose sound keeps its codec. With `lazily`, a long listing
    goes on while its items are used, and may raise `NotInStretches`.
    """
    ids = IdPattern(meta_from_id, _TAKEN) if meta_from_id else None

    def plan(listed: ClipList, check: Check | None = None) -> Source:
        root, lasting = listed.root, listed.lasting
        if not listed.rows:
            kinds = "video or sound files" if form.audio else "videos"
            raise SampleError(
                f"{source} is missing, or has no {kinds} with a usual suffix. Correct the path, "
                "or list the files in a table with the column path."
            )
        found, unused = _with_labels(listed, check, excerpts=excerpts)
        found = ids.apply(found) if ids else found
        clips = [clip for clip in found if isinstance(clip, Clip)]
        by_recording: dict[Recording, list[Clip]] = {}
        for clip in clips:
            by_recording.setdefault(clip.recording, []).append(clip)
        recordings = list(by_recording)
        sightings = Sightings(root, form, lasting=lasting)
        probes = probe_some(recordings, sightings.probe)
        media_cells.let_go()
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
        if any(one.media.cell for one in recordings):
            items = [list(run) for _, run in itertools.groupby(groups, _row_group)]
            step = len(groups) // len(items)
        return Source(
            schema=schema,
            items=[*items, *(item for item in found if isinstance(item, BadItem))],
            make=reader.make,
            check=partial(reader.check, estimate),
            # Rounded, so that mending a file seldom moves the units that a stopped run finished.
            item_bytes=2 ** round(math.log2(estimate.a_file * step + 1)),
            attrs={"kind": "clips"} | form.attrs(),
            account=[*listed.account, *([ids.account] if ids else [])],
            unused=partial(urls_of, unused, root),
        )

    with contextlib.ExitStack() as stack:
        stack.callback(media_cells.let_go)
        listed = _list(source, out, tables, form, stack, lazily=lazily and not tables.given())
        if listed.later:
            resumes = any(name.startswith("job-") for name in Store(out, source.options).list())
            yield stack.enter_context(in_stretches(listed, plan, resumes=resumes))
        else:
            yield plan(listed)


def _row_group(clips: Sequence[Clip]) -> tuple[str, int]:
    """Cells are read from the start of their group, so one worker takes all of it."""
    media = clips[0].recording.media
    return media.path, media.cell.group if media.cell else 0


def _with_labels(
    listed: ClipList, check: Check | None, *, excerpts: bool
) -> tuple[list[Clip | BadItem], list[ClipFile]]:
    """The clips with all their side files, and the files that none of them uses."""
    found = items_of_rows(listed.rows)
    if not listed.paired:
        found, beside = with_interval_files(found, listed.root)
        listed = listed._replace(seen=[*listed.seen, *beside])
    clips = [clip for clip in found if isinstance(clip, Clip)]
    unused = unused_files(listed, clips)
    if check:
        check(clips, unused)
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
    options: TableOptions,
    form: ClipFormat,
    stack: contextlib.ExitStack,
    *,
    lazily: bool,
) -> ClipList:
    def from_tars(urls: list[str]) -> ClipList:
        store, names = stack.enter_context(plain_tars(urls, out, source.options, progress=True))
        lasting = store.url == locate(urls, source.options)[0].url
        most = 2 * stretches.STRETCH_FILES if lazily and lasting else math.inf
        return tar_clips(source / store.url, names, form, most)._replace(lasting=lasting)

    def from_stretch(paths: list[str], edges: list[str]) -> ClipList:
        seen = [ClipFile(posixpath.join(source.url, path)) for path in paths]
        return folder_clips(source, paths, form)._replace(seen=seen, edges=edges)

    def from_tables(places: Sequence[SourcePath]) -> ClipList:
        if places[0].name.lower() == RECORDINGS:
            if places[1:] or options.columns or options.header:
                raise ConfigError(f"Give {places[0]} alone, without --column or --header.")
            found = kaldi_clips(places[0], options.root, _TAKEN)
            return found._replace(read=[*found.read, ClipFile(places[0].url)])
        unzipped: list[str] = []

        def unzip(urls: list[str]) -> list[str]:
            store, names = stack.enter_context(plain_tars(urls, out, source.options, progress=True))
            unzipped.extend(names if store.url != locate(urls, source.options)[0].url else ())
            return [(source / store.url / name).url for name in names]

        found = table_clips(places, options, _TAKEN, unzip)
        return found._replace(lasting=found.lasting and not unzipped)

    if places := tables_of_pattern(source):
        if any(place.suffix in (*MEDIA_SUFFIXES, *IMAGE_SUFFIXES) for place in places):
            raise ConfigError(f"{source} names clips. Give their folder, or a table of them.")
        return from_tables(places)
    if source.suffix and not names_tars(source.url) and source.is_file():
        if source.suffix not in (*MEDIA_SUFFIXES, *IMAGE_SUFFIXES):
            return from_tables([source])
        raise ConfigError(f"{source} is one clip. Give its folder, or a table that lists it.")
    if names_tars(source.url):
        listed = from_tars([source.url])
    else:
        pack = f"{(source / SourcePath.at(out).url).url.removeprefix(source.url + '/')}/"
        listing = (path for path in source.listing() if not path.startswith(pack))
        paths, edges = next(cuts := stretches.cut(listing)) if lazily else (sorted(listing), [])
        if edges:
            return from_stretch(paths, edges)._replace(later=itertools.starmap(from_stretch, cuts))
        seen = [ClipFile(posixpath.join(source.url, path)) for path in paths]
        if places := tables_of_folder(source, paths):
            listed = from_tables(places)
            return listed._replace(seen=[*listed.seen, *seen])
        if not paths and source.is_file():
            return from_tables([source])
        tars = [(source / path).url for path in paths if names_tars(path)]
        # Beside tars, pictures only illustrate.
        own = [path for path in paths if not (tars and suffix(path) in IMAGE_SUFFIXES)]
        listed = folder_clips(source, own, form)
        if tars and not listed.rows:
            listed = from_tars(tars)
            seen = [file for file in seen if not names_tars(file.path)]
        listed = listed._replace(seen=[*listed.seen, *seen])
    for option in options.given() if listed.rows else ():
        raise ConfigError(f"{option} is for a table, and {source} is none. Leave it out.")
    return listed
