"""Which tables a source means: one, those of a pattern, or those through which a folder is read."""

import fnmatch
import itertools
import os
import re
from collections.abc import Sequence

from braceexpand import braceexpand

from streamdata.errors import ConfigError, SampleError
from streamdata.packs.jobs.tars.unzipping import names_tars
from streamdata.sources.corpora.clips.kaldi import kaldi_lists
from streamdata.sources.readers.media_files import SOUND_SUFFIXES, VIDEO_SUFFIXES
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import listed

_MOST_TABLES = 100_000
_JSON = r"\.jsonl?(\.gz)?"
# Each is a whole corpus, in as many parts as there are.
_PARTS = (rf"cuts\.\d+{_JSON}", rf"tarred_audio_manifest{_JSON}")
# Several of these are splits, or forms of one.
_CHOICES = (rf"[^/]*supervisions[^/]*{_JSON}", rf"([^/]*[-_.])?cuts([-_.][^/]*)?{_JSON}")


def tables_of_pattern(source: SourcePath) -> list[SourcePath]:
    """For braces, `*` and `?`. Nothing if the source is no such pattern."""
    if not re.search(r"[*?{]", source.url) or names_tars(source.url):
        return []
    if source.is_local and os.path.exists(source.url):
        return []
    try:
        urls = list(itertools.islice(braceexpand(source.url), _MOST_TABLES + 1))
    except ValueError:
        raise ConfigError("A pattern's braces don't match. Write part-{00..15}.csv.") from None
    if len(urls) > _MOST_TABLES:
        raise ConfigError(f"A pattern names more than {_MOST_TABLES:,} tables. Name fewer.")
    found = {place.url: place for url in urls for place in _matches(source / url)}
    if not found:
        raise SampleError(f"No file matches {source}. Correct the pattern.")
    return list(found.values())


def _matches(pattern: SourcePath) -> list[SourcePath]:
    if not re.search(r"[*?]", pattern.url) or pattern.parent == pattern:
        return [pattern]
    return [
        folder / name
        for folder in _matches(pattern.parent)
        for name in fnmatch.filter(folder.names(), pattern.name)
    ]


def tables_of_folder(folder: SourcePath, paths: Sequence[str]) -> list[SourcePath]:
    """If it is a folder of Hugging Face, Lhotse, NeMo, Kaldi, LJSpeech or Common Voice."""

    def named(pattern: str) -> list[str]:
        return list(filter(re.compile(pattern, re.IGNORECASE).fullmatch, paths))

    def has(prefix: str) -> bool:
        return any(path.startswith(prefix) for path in paths)

    has_clips = any(suffix(path) in (*VIDEO_SUFFIXES, *SOUND_SUFFIXES) for path in paths)
    parts = next(filter(None, (named(f"(.*/)?{pattern}") for pattern in _PARTS)), [])
    if not (parts or has_clips or any(map(names_tars, paths))):
        parts = named(r".*\.parquet")
    if parts:
        return [folder / path for path in parts]
    tables = next(filter(None, map(named, _CHOICES)), []) or kaldi_lists(paths)
    if not tables and has("wavs/"):
        tables = named(r"metadata\.csv")
    if not tables and has("clips/"):
        tables = named(r"[^/]*\.tsv")
    if len(tables) > 1:
        raise ConfigError(f"{folder} has the tables {listed(tables)}. Give one as the source.")
    return [folder / path for path in tables]
