"""`dataset.json`: what a pack holds. Replacing it is the commit."""

import json
from functools import cached_property
from typing import Annotated, Any, Literal

import pydantic

from streamdata.errors import ConfigError, PackError
from streamdata.format.schema import Schema

NAME = "dataset.json"
FORMAT, VERSION = "streamdata", 1
MAX_JSON_BYTES = 256 << 20
MAX_JSON_DEPTH = 200  # pydantic's parser stops there

Layout = Literal["memmap", "tar"]


def _inside(name: str) -> str:
    if "::" in name or any(c in name for c in "\\\0") or {"", ".", ".."} & set(name.split("/")):
        raise ValueError(f"the path {name!r} leaves the pack")
    return name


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


class Manifest(_Part):
    format: Literal["streamdata"] = "streamdata"
    version: Literal[1] = 1
    generation: Count
    samples: Count
    layouts: Annotated[list[Layout], pydantic.Field(min_length=1)]
    fields: dict[str, dict[str, Any]] = pydantic.Field(alias="schema")
    attrs: dict[str, Any] = {}
    index: Name
    reports: list[Name] = []
    external_root: str | None = None  # "." is the pack's own folder
    shards: list[Shard]
    files: dict[Name, FileEntry]
    external_files: dict[Name, FileEntry] = {}

    @cached_property
    def pack_schema(self) -> Schema:
        return Schema.from_json(self.fields)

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
    return f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}"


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
    if unknown:
        raise PackError(f"{path} is malformed: a shard has the unknown field {unknown.pop()!r}.")
    return manifest
