"""From the rows of one or many tables to clips: their files, their seconds and their ids."""

import json
import math
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

from streamdata.errors import SampleError
from streamdata.media.files import Header
from streamdata.packs.jobs.tars.unzipping import names_tars
from streamdata.sources.corpora.clips.clip import (
    NAMELESS,
    Clip,
    ClipFile,
    ClipList,
    ClipRow,
    Recording,
)
from streamdata.sources.corpora.clips.clip_tables import (
    TableRow,
    TableRows,
    check_span,
    table_rows,
)
from streamdata.sources.corpora.clips.column_options import TableOptions
from streamdata.sources.corpora.clips.lhotse import is_lhotse, lhotse_rows
from streamdata.sources.corpora.clips.table_headers import read_clip_table
from streamdata.sources.corpora.clips.table_members import (
    TarMembers,
    Unzip,
    split_member,
    tars_near,
)
from streamdata.sources.corpora.clips.table_paths import TablePaths, is_absolute, locate_root
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import account_lines, listed, shorten
from streamdata.threads import in_parallel

_SHARD_COLUMNS = ("shard_id", "shard", "tar")


def table_clips(
    tables: Sequence[SourcePath], options: TableOptions, taken: Collection[str], unzip: Unzip
) -> ClipList:
    """`taken` are the names that meta can't have."""
    taken = [*taken, *["table"] * (len(tables) > 1)]
    read = [_read(place, options, taken) for place in tables]
    names = _names(tables)
    by_folder: dict[str, tuple[SourcePath, list[TableRow]]] = {}
    for place, name, one in zip(tables, names, read, strict=True):
        by_folder.setdefault(place.parent.url, (place, []))[1].extend(one.rows)
        for row in one.rows if tables[1:] else ():
            row.meta["table"] = name
    rows = [row for one in read for row in one.rows]
    root, members = _find_files(list(by_folder.values()), options.root, unzip)
    files = [row.media.path for row in rows if not row.media.member]
    paths = TablePaths(root, files)
    keys = _keys(rows, paths, dict(zip((t.url + t.query for t in tables), names, strict=True)))
    for row in rows:
        if not (row.media.member or row.is_complete or row.problem):
            row.media = paths.media(row.media.path)
    account = account_lines(one.account for one in read)
    if any(path and not is_absolute(path) for path in files):
        account.append(f"Paths start at {root}.")
    _count_seconds(rows, root)
    account += _count_channels_from_zero(rows, root)
    if tables[1:] or rows[0].is_complete:
        _make_types_agree([row.meta for row in rows])
    found, more = _one_for_each_stretch(rows, keys, paths)
    used = [ClipFile(place.url) for place in (*tables, *(p for one in read for p in one.read))]
    lasting = not any(row.media.cell for row in rows)
    return ClipList(root, found, lasting, seen=members, read=used, account=[*account, *more])


def _read(place: SourcePath, options: TableOptions, taken: Collection[str]) -> TableRows:
    table = read_clip_table(place, options)
    is_own = "path" in options.columns or not is_lhotse(table)
    return (table_rows if is_own else lhotse_rows)(table, place, options, taken)


def _common_folder(urls: Iterable[str]) -> str:
    return os.path.commonprefix([f"{url}/" for url in urls]).rpartition("/")[0]  # noqa: RUF071


def _names(tables: Sequence[SourcePath]) -> list[str]:
    top = _common_folder(place.parent.url for place in tables)
    return [place.url.removeprefix(f"{top}/") for place in tables]


def _find_files(
    folders: Sequence[tuple[SourcePath, list[TableRow]]], given: SourcePath | None, unzip: Unzip
) -> tuple[SourcePath, list[ClipFile]]:
    """Makes all paths start at the one root that is returned. Also the members of the tars."""
    roots, seen = [], []
    for table, rows in folders:
        for row in rows:
            row.media, row.sound = split_member(row.media), row.sound and split_member(row.sound)
        paths = [row.media.path for row in rows if row.media.path and not row.media.cell]
        is_tars = given is not None and names_tars(given.url)
        root = None if is_tars else locate_root(table, given, paths)
        relative = [path for path in paths if not is_absolute(path)]
        tars = tars_near(table, given) if is_tars or (relative and not root) else []
        if relative and not (root or tars or given) and len(relative) == len(paths):
            raise SampleError(
                f"{table} lists {shorten(relative[0])}, which does not exist in {table.parent} or "
                "near it, and nor do the others. Give their folder with --root, or their whole "
                "names with a pattern, as in --column 'path={id}.wav'."
            )
        roots.append(root or (given if given and not is_tars else table.parent))
        seen += _find_members(rows, roots[-1], tars, unzip)
    if len({root.url for root in roots}) == 1:
        return roots[0], seen
    top = _common_folder(root.url for root in roots)
    for root, (_, rows) in zip(roots, folders, strict=True):
        below = root.url.removeprefix(top).lstrip("/")
        for row in rows:
            row.media, row.sound = _below(below, row.media), row.sound and _below(below, row.sound)
    return roots[0] / (top or "/"), seen


def _below(folder: str, file: ClipFile) -> ClipFile:
    if is_absolute(file.path) or not file.path:
        return file
    return file._replace(path=posixpath.normpath(posixpath.join(folder, file.path)))


def _find_members(
    rows: Sequence[TableRow], root: SourcePath, tars: list[str], unzip: Unzip
) -> list[ClipFile]:
    """With `tars`, every path is the name of a member. Otherwise a row says which tar it means."""
    files = [file for row in rows for file in (row.media, row.sound) if file and not file.cell]
    named = {file.path: root / file.path for file in files if file.member}
    urls = {path: place.url for path, place in named.items() if place.is_file()}
    members = TarMembers(root, list(dict.fromkeys([*urls.values(), *tars])), unzip)

    def found(file: ClipFile, row: TableRow) -> ClipFile:
        if file.cell or not (file.member or tars):
            return file
        if file.member and file.path not in urls:  # A tar may have been unpacked under its name.
            return ClipFile(f"{file.path}/{file.member}")
        shard = next((row.meta[name] for name in _SHARD_COLUMNS if name in row.meta), None)
        row.name = file.member or file.path
        return members.find(row.name, urls.get(file.path, ""), shard)

    for row in (row for row in rows if not row.problem):
        try:
            row.sound = row.sound and found(row.sound, row)
            row.media = found(row.media, row)
        except SampleError as error:
            row.problem = str(error)
    return members.all


def _keys(rows: Sequence[TableRow], paths: TablePaths, tables: dict[str, str]) -> list[str]:
    """What each row's file is called in ids."""
    cells = [row for row in rows if row.media.cell]
    names = ("" if row.media.member.startswith(NAMELESS) else row.media.base for row in cells)
    choices = (
        [row.name for row in cells],
        list(map(paths.key, names)),
        [f"{posixpath.splitext(tables[row.media.path])[0]}/{row.media.offset}" for row in cells],
    )
    of_cells = iter(next(c for c in choices if all(c) and len(set(c)) == len(c)))
    holders = defaultdict(set)
    for file in (row.media for row in rows if row.media.member and not row.media.cell):
        holders[file.member].add(file.path)

    def key(file: ClipFile) -> str:
        if file.cell:
            return next(of_cells)
        if len(holders.get(file.member, ())) > 1:
            return f"{posixpath.basename(file.path)}/{paths.key(file.member)}"
        return paths.key(file.member.removeprefix("./") or file.path)

    return [key(row.media) for row in rows]


def _header(root: SourcePath, file: ClipFile) -> Header | SampleError:
    try:
        with file.open(root, by_range=True) as media:
            return media.header()
    except SampleError as error:
        return error


def _count_seconds(rows: Sequence[TableRow], root: SourcePath) -> None:
    """Frames and samples become seconds, at the table's rate or else at the file's."""

    def file_of(row: TableRow) -> ClipFile:
        return (row.counts == "samples" and row.sound) or row.media

    counted = [row for row in rows if row.counts and not row.problem]
    files = list({file_of(row): None for row in counted if not row.rate > 0})
    threads = 1 if any(file.cell for file in files) else 32
    headers = dict(
        zip(files, in_parallel(partial(_header, root), files, threads=threads), strict=True)
    )
    for row in counted:
        header = None if row.rate > 0 else headers[file_of(row)]
        if isinstance(header, Header):
            row.rate = header.fps if row.counts == "frames" else header.sample_rate
        if row.rate > 0:
            row.start, row.end = row.start / row.rate, row.end / row.rate
        elif isinstance(header, SampleError):
            row.problem = str(header)
        else:
            row.problem = (
                f"its times count {row.counts}, and {file_of(row).name(root)} has none. Choose "
                "other columns with --column start=NAME and --column end=NAME."
            )


def _count_channels_from_zero(rows: Sequence[TableRow], root: SourcePath) -> list[str]:
    """A table counts from 1 if it has no 0, and its highest number is its file's count."""
    rows = [row for row in rows if row.channels and not (row.is_complete or row.problem)]
    numbers = {number for row in rows for number in row.channels or ()}
    if not numbers or 0 in numbers:
        return []
    files = {row.sound or row.media: None for row in rows if max(numbers) in (row.channels or ())}
    headers = (_header(root, file) for file in files)
    if next((one.channels for one in headers if isinstance(one, Header)), 0) != max(numbers):
        return []
    for row in rows:
        row.channels = tuple(number - 1 for number in row.channels or ())
    return ["Channels are counted from 1, as the files show."]


def _make_types_agree(metas: Sequence[dict[str, Any]]) -> None:
    """A column of numbers in one table, or in one cut, may be text in the next."""
    kinds = {
        (name, type(cell)) for meta in metas for name, cell in meta.items() if cell is not None
    }
    counts = Counter(name for name, _ in {(name, int if k is float else k) for name, k in kinds})
    for name in (name for name, count in counts.items() if count > 1):
        for meta in metas:
            if meta.get(name) is not None:
                meta[name] = str(meta[name])


def _one_for_each_stretch(
    rows: Sequence[TableRow], keys: Sequence[str], paths: TablePaths
) -> tuple[list[ClipRow], list[str]]:
    """Rows for the same stretch of a file become one clip. Also the lines that say so."""
    spans = [_made_up_id(key, row) for key, row in zip(keys, rows, strict=True)]
    sides = Counter(
        span for span, _ in set(zip(spans, (row.channels for row in rows), strict=True))
    )
    same: dict[tuple[Any, ...], list[TableRow]] = {}
    for at, (span, key, row) in enumerate(zip(spans, keys, rows, strict=True)):
        if row.problem:
            span = f"{key}:row{at + 1}" if row.shown or not key else span
        elif sides[span] > 1 and row.channels:
            span += f":channel{'+'.join(map(str, row.channels))}"
        stretch = (row.media, row.sound, row.channels, f"{row.start}", f"{row.end}")
        same.setdefault((row.id or span, key, at if row.problem else stretch), []).append(row)

    shared = [group for group in same.values() if group[1:]]
    differing = {
        name: None
        for first, *others in shared
        for other in others
        for name in first.meta | other.meta
        if first.meta.get(name) != other.meta.get(name)
    }
    columns = {name for row in rows for name in row.meta} if differing else set()
    lists = {name: f"{name}_all{'_rows' * (f'{name}_all' in columns)}" for name in differing}
    found: list[ClipRow] = []
    for (name, key, _), group in same.items():
        cells = {column: [row.meta.get(column) for row in group] for column in lists}
        for column, values in cells.items():
            group[0].meta[column] = next((one for one in values if one is not None), None)
            group[0].meta[lists[column]] = json.dumps(values, ensure_ascii=False)
        found.append((name, group[0].where, partial(_clip, paths, name, key, group[0])))

    lines = []
    if merged := len(rows) - len(same):
        lines.append(
            f"{merged:,} of the rows repeat another's stretch of a file, which is stored once."
        )
    if lists:
        lines.append(f"Where such rows differ, all their values are in {listed(lists.values())}.")
    again = len(same) - len({stretch for _, _, stretch in same})
    if again and not rows[0].is_complete:
        lines.append(
            f"{again:,} of the rows repeat another's stretch under an id of their own, and are "
            "stored again. To store each stretch once, give --column sample_id= alone."
        )
    return found, lines


def _made_up_id(key: str, row: TableRow) -> str:
    if math.isnan(row.start):
        return key
    return f"{key}:{row.start:.3f}-" + ("" if math.isnan(row.end) else f"{row.end:.3f}")


def _clip(paths: TablePaths, name: str, key: str, row: TableRow) -> Clip:
    if row.problem:
        raise SampleError(row.problem)
    start, end = (None if math.isnan(time) else time for time in (row.start, row.end))
    check_span(start, end)
    times = {side: {"start": start, "end": end}[side] for side in row.shown}
    meta = row.meta | times | {"folder": posixpath.dirname(key)}
    media, sound = row.media, row.sound
    has_neighbours = not (media.member or row.is_complete)
    sound = sound or (paths.sound(media) if has_neighbours else None)
    recording = Recording(media, sound, row.channels)
    clip = Clip(name, recording, meta, (), start, end, row.group or key, row.intervals)
    is_whole = start is None and times.get("end") is None  # A transcript is of no excerpt.
    return paths.with_text(clip) if has_neighbours and is_whole and not meta["text"] else clip
