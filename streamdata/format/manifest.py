"""`dataset.json`: what a pack holds. Replacing it is the commit."""

import json
import re
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import pydantic

from streamdata.errors import ConfigError, PackError
from streamdata.format.schema import Schema

NAME = "dataset.json"
FORMAT, VERSION = "streamdata", 3
MAX_JSON_BYTES = 256 << 20
MAX_NAME_LENGTH = 1024
COLUMN_TYPES = "(large_)?string|u?int(8|16|32|64)|float|double|bool|null"  # of the index
# Azure's "container@account" is the one use of "@" before the path that is no credential.
_PLAIN_URL = re.compile(r"(abfss?://[\w-]+@|[a-z][a-z0-9+]*://)[\w.\[\]-]*(:\d+)?(/[^?#]*)?")
_SIMPLE_NAME = re.compile(r"[\w-]+(?:[./][\w-]+)*", re.ASCII)

LayoutName = Literal["memmap", "tar"]


def stays_inside(name: str) -> bool:
    """Whether a relative path keeps to its folder, also where a server decodes it."""
    if _SIMPLE_NAME.fullmatch(name):  # Much quicker, and a large pack has 100,000 names.
        return len(name) <= MAX_NAME_LENGTH
    plain = unquote(name)
    odd = re.search(r"::|[\\\x00-\x1f]", plain) or {"", ".", ".."} & set(plain.split("/"))
    return not odd and len(name) <= MAX_NAME_LENGTH


def is_plain_root(root: str) -> bool:
    """Whether this is an absolute path, or one URL that can hold no credentials."""
    if re.search(r"::|[\x00-\x1f]", root) or len(root) > MAX_NAME_LENGTH:
        return False
    return root.startswith("/") or bool(_PLAIN_URL.fullmatch(root))


def _inside(name: str) -> str:
    if not stays_inside(name):
        raise ValueError("a path leaves the pack")  # It is not shown: a URL may hold a secret.
    return name


def _root(root: str) -> str:
    if root != "." and not is_plain_root(root):
        raise ValueError("it must be an absolute path, or a URL without credentials or a query")
    return root


Name = Annotated[str, pydantic.AfterValidator(_inside)]
Count = Annotated[int, pydantic.Field(ge=0, lt=2**53)]


class _Part(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, strict=True, extra="forbid")


class FileEntry(_Part):
    size: Count
    digest: Annotated[str, pydantic.Field(pattern="^[0-9a-f]{32}$")] | None


class Shard(_Part):
    """The same samples in each layout. A side shard adds fields or columns to earlier samples."""

    name: Name
    samples: Count
    fields: list[str]
    side: bool = False
    external: Name | None = None  # someone else's tar, under the manifest's external root


class IndexPart(_Part):
    name: Name
    samples: Count


class SplitIndex(_Part):
    """An index of several files. `columns` has the Arrow type of each column of the whole."""

    parts: Annotated[list[IndexPart], pydantic.Field(min_length=1)]
    columns: dict[str, Annotated[str, pydantic.Field(pattern=f"^({COLUMN_TYPES})$")]]


_Index = Annotated[
    Annotated[Name, pydantic.Tag("name")] | Annotated[SplitIndex, pydantic.Tag("split")],
    pydantic.Discriminator(lambda index: "name" if isinstance(index, str) else "split"),
]


class Manifest(_Part):
    format: str = FORMAT
    version: Annotated[int, pydantic.Field(ge=1)] = 1
    generation: Count
    samples: Count
    layouts: Annotated[list[LayoutName], pydantic.Field(min_length=1)]
    fields: dict[str, dict[str, Any]] = pydantic.Field(alias="schema")
    attrs: dict[str, Any] = {}
    index: _Index
    reports: list[Name] = []
    # "." is the pack's own folder.
    external_root: Annotated[str, pydantic.AfterValidator(_root)] | None = None
    shards: list[Shard]
    files: dict[Name, FileEntry]
    external_files: dict[Name, FileEntry] = {}

    @cached_property
    def pack_schema(self) -> Schema:
        return Schema.from_json(self.fields)

    @cached_property
    def all_files(self) -> dict[str, FileEntry]:
        """The pack's own files, and the others that it reads."""
        return self.files | self.external_files

    @property
    def index_files(self) -> list[IndexPart]:
        if isinstance(self.index, SplitIndex):
            return self.index.parts
        return [IndexPart(name=self.index, samples=self.samples)]

    @property
    def neighbours(self) -> set[str]:
        """The files in the pack's folder that it reads, but that are not its own."""
        return set(self.external_files if self.external_root == "." else ())

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(by_alias=True), indent=1).encode() + b"\n"


def parse_json(data: bytes, path: str) -> Any:
    """JSON from a pack, with a bound on its nesting."""
    from pydantic_core import from_json

    try:
        return from_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise PackError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from None


def describe_invalid(error: pydantic.ValidationError) -> str:
    first = error.errors(include_url=False)[0]
    place = ".".join(str(part) for part in first["loc"] if re.fullmatch(r"[\w./-]+", str(part)))
    return f"{place[:200]}: {first['msg'].removeprefix('Value error, ')}"


def parse_manifest(document: Any, path: str) -> Manifest:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise PackError(f"{path} does not describe a streamdata or muvap-asd-mmap pack.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise PackError(
            f"{path} has format version {version}, and this streamdata reads up to {VERSION}. "
            "Upgrade streamdata."
        )
    try:
        manifest = Manifest.model_validate(document)
        unknown = {name for shard in manifest.shards for name in shard.fields}
        unknown -= manifest.pack_schema.keys()
    except pydantic.ValidationError as error:
        raise PackError(f"{path} is malformed at {describe_invalid(error)}.") from None
    except ConfigError as error:
        raise PackError(f"{path} has a bad schema. {error}") from None
    if manifest.version < manifest.pack_schema.format_version:
        raise PackError(f"{path} is malformed: its schema needs a later version than {version}.")
    if isinstance(manifest.index, SplitIndex):
        parts = manifest.index.parts
        if manifest.version < 3:
            raise PackError(f"{path} is malformed: an index of several files needs version 3.")
        if len({part.name for part in parts}) < len(parts):
            raise PackError(f"{path} is malformed: it lists an index file twice.")
        if sum(part.samples for part in parts) != manifest.samples:
            raise PackError(f"{path} is malformed: its index files do not add up to its samples.")
    if unknown:
        raise PackError(f"{path} is malformed: a shard has the unknown field {unknown.pop()!r}.")
    if len({shard.name for shard in manifest.shards}) < len(manifest.shards):
        raise PackError(f"{path} is malformed: it lists a shard twice.")
    if any(shard.external for shard in manifest.shards) and (
        manifest.external_root is None or manifest.layouts != ["tar"]
    ):
        raise PackError(f"{path} is malformed: external tars need a root and the tar layout.")
    if len(set(manifest.layouts)) < len(manifest.layouts):
        raise PackError(f"{path} is malformed: it lists a layout twice.")
    return manifest
