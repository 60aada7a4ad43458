"""Finding other people's tars, and grouping their members into samples as WebDataset does."""

import functools
import itertools
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from braceexpand import braceexpand

from streamdata.dtypes import kind_of
from streamdata.errors import ConfigError, DamageError, PackError, SampleError
from streamdata.format import manifest
from streamdata.format.members import CLASS_EXTENSIONS, decode_member
from streamdata.format.npy import MAX_HEADER_BYTES, parse_header
from streamdata.format.schema import MAX_FIELDS
from streamdata.layouts import tar_scan
from streamdata.layouts.foreign_tars import TarDigest
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.table_spool import TableSpool
from streamdata.storage import Store

MAX_TARS = 1_000_000

_NOT_A_SAMPLE = re.compile(r"(^|/)(__([^/]*__|MACOSX)(/|$)|(README|LICEN[CS]E)(\.[^/]*)?$)")
_KEY_AND_SUFFIX = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)

RowType = tuple[np.dtype, tuple[int, ...]]


@dataclass
class Members:
    """A tar's members of one suffix, as parallel arrays: a corpus may have tens of millions."""

    sample: array = field(default_factory=lambda: array("q"))
    offset: array = field(default_factory=lambda: array("q"))
    size: array = field(default_factory=lambda: array("q"))
    rows: array = field(default_factory=lambda: array("q"))  # of a plain npy, or else 0
    row_types: set[RowType | None] = field(default_factory=set)  # None: not a plain npy
    classes: list[int | None] = field(default_factory=list)  # for a class suffix only


class Listing(NamedTuple):
    name: str
    size: int
    digest: str
    keys: pa.Array
    members: dict[str, Members]  # by suffix
    skipped: int


class Listings:
    """The listings of many tars, out of memory. They can be gone through several times."""

    _ARRAYS = ("sample", "offset", "size", "rows")

    def __init__(self, listings: Iterable[Listing]) -> None:
        self._spool = TableSpool()
        self.heads: list[Listing] = []  # without keys, and with only the row types of members
        self.samples = 0
        for listing in listings:
            self._spool[listing.name] = pa.table({"keys": listing.keys})
            for suffix, found in listing.members.items():
                columns = {name: np.asarray(getattr(found, name)) for name in self._ARRAYS}
                classes = {"classes": pa.array(found.classes, pa.int64())} if found.classes else {}
                self._spool[listing.name, suffix] = pa.table(columns | classes)
            types = {s: Members(row_types=found.row_types) for s, found in listing.members.items()}
            self.heads.append(listing._replace(keys=pa.nulls(0), members=types))
            self.samples += len(listing.keys)

    def __iter__(self) -> Iterator[Listing]:
        for head in self.heads:
            members = {}
            for suffix, found in head.members.items():
                table = self._spool[head.name, suffix]
                sample, offset, size, rows = (
                    array("q", table[name].to_numpy().tobytes()) for name in self._ARRAYS
                )
                classes = table["classes"].to_pylist() if "classes" in table.column_names else []
                members[suffix] = Members(sample, offset, size, rows, found.row_types, classes)
            keys = self._spool[head.name]["keys"].combine_chunks()
            yield head._replace(keys=keys, members=members)


def locate(urls: Sequence[Url], options: Mapping[str, Any] | None) -> tuple[Store, list[str]]:
    """The one folder that holds all these tars, and their names in it."""
    paths = [_normal(path) for url in urls for path in _expand(os.fspath(url))]
    if not paths:
        raise ConfigError("Name at least one tar.")
    if len(set(paths)) < len(paths):
        raise ConfigError("A tar is named twice. Name each once.")
    # What the first and the last in order have in common, all have.
    pairs = zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False)
    root = "/".join(a for a, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs)) or "/"
    if not (manifest.is_plain_root(root) and all(path.startswith(root) for path in paths)):
        raise ConfigError(
            "These tars are not under one folder or bucket. Index each place by itself; a "
            "stream reads several packs as one."
        )
    names = [path[len(root) :].lstrip("/") for path in paths]
    if odd := [name for name in names if not manifest.stays_inside(name)]:
        raise ConfigError(f"The name {odd[0]!r} can't be recorded in a pack. Rename the tar.")
    return Store(root, options), names


def _expand(pattern: str) -> list[str]:
    if os.path.isfile(pattern):
        return [pattern]
    try:
        paths = list(itertools.islice(braceexpand(pattern), MAX_TARS + 1))
    except ValueError:
        raise ConfigError("A pattern's braces don't match. Write data-{000..127}.tar.") from None
    if len(paths) > MAX_TARS:
        raise ConfigError(f"A pattern names more than {MAX_TARS:,} tars.")
    return paths


def _normal(path: str) -> str:
    path = path.removeprefix("file://")
    if "://" not in path:
        return os.path.abspath(os.path.expanduser(path))
    if not manifest.is_plain_root(path):
        raise ConfigError(
            "A pack records where its tars lie, so their URLs may hold no login, query or '::'. "
            "Pass credentials as storage options or in the environment."
        )
    return path


def list_tar(store: Store, name: str) -> Listing:
    """Reads the tar in order, skipping the bodies of members."""
    path, size, skipped = store.path(name), store.size(name), 0
    keys: dict[str, int] = {}
    found: dict[str, Members] = {}
    seen = set()
    with store.open(name) as file:
        if compression := tar_scan.compression_of(file):
            raise PackError(
                f"{path} is compressed with {compression}, which has no random access. Make a "
                f"pack of it with `streamdata convert {path} OUT --to tar`."
            )
        digest = TarDigest(file, size)
        for member in tar_scan.members(file, size, path):
            digest.add(member)
            parts = _KEY_AND_SUFFIX.fullmatch(member.name)
            if member.offset is None or not parts or _NOT_A_SAMPLE.search(member.name):
                skipped += 1
                continue
            sample, suffix = keys.setdefault(parts[1], len(keys)), parts[2].lower()
            if (sample, suffix) in seen:
                raise PackError(f"{path} holds {member.name!r} twice. Keep one, or rename one.")
            seen.add((sample, suffix))
            if suffix not in found:
                found[suffix] = Members()
                check_suffixes(list(found), path)
            file.seek(member.offset)
            _note(found[suffix], suffix, sample, member, file)
        return Listing(
            name, size, digest.finish(), pa.array(list(keys), pa.string()), found, skipped
        )


def check_suffixes(suffixes: Sequence[str], place: str) -> None:
    if len(suffixes) > MAX_FIELDS:
        raise PackError(
            f"{place} has over {MAX_FIELDS} kinds of member, such as {'.' + suffixes[-1]!r}. "
            "A key ends at the first dot of a file's name, so rename files whose keys hold dots."
        )


def _note(
    found: Members, suffix: str, sample: int, member: tar_scan.Member, file: BinaryIO
) -> None:
    extension, rows, row_type = suffix.rpartition(".")[2], 0, None
    if extension == "npy":
        rows, row_type = _plain_array(file.read(min(member.size, MAX_HEADER_BYTES)), member.size)
    elif extension in CLASS_EXTENSIONS:
        found.classes.append(_class(file.read(member.size)) if member.size <= 64 else None)
    found.sample.append(sample)
    found.offset.append(member.offset or 0)
    found.size.append(member.size)
    found.rows.append(rows)
    found.row_types.add(row_type)


def _plain_array(head: bytes, size: int) -> tuple[int, RowType | None]:
    """The rows and their type, if they can be read as they lie."""
    try:
        header = parse_header(head, "")
    except DamageError:  # Reading the sample will say so.
        return 0, None
    dtype, shape = header.dtype, header.shape
    in_order = dtype.isnative and not header.fortran
    if shape and kind_of(dtype) in "biuf" and in_order and header.file_size == size:
        return shape[0], (dtype, shape[1:])
    return 0, None


@functools.lru_cache(4096)  # Classes repeat, and decoding text is slow.
def _class(data: bytes) -> int | None:
    try:
        value = decode_member(data, "cls")
    except SampleError:
        return None
    return value if isinstance(value, int) and -(2**63) <= value < 2**63 else None
