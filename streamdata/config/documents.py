"""Finding and reading presets and config files."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

import yaml

from streamdata.errors import ConfigError, MissingFileError, suggest
from streamdata.format.text import decode_text
from streamdata.storage import Store

MAX_BYTES = 64 << 20  # room for a long list of ids
_OWN_NAMES = ("columns", "aliases", "keys", "time_axes", "pad_values")

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package; a checkout has them beside it.
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last, and alias bombs."""

    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > 20:
            raise yaml.YAMLError("it has more than 20 aliases")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        _unique([(key.value, None) for key, _ in node.value if isinstance(key.value, str)])
        return super().construct_mapping(node, deep)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice; keep one")
        found[key] = value
    return found


def _in_lower_case(value: Any) -> Any:
    """Keys as typed, made plain. Those under a few settings are the user's own names."""
    if not isinstance(value, dict):
        return value
    pairs = [(str(key).strip().lower(), item) for key, item in value.items()]
    return _unique([(k, v if k in _OWN_NAMES else _in_lower_case(v)) for k, v in pairs])


def presets() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def split_url(url: str | os.PathLike[str], options: Any = None) -> tuple[Store, str]:
    """A single file, as a store and a name in it."""
    folder, name = os.path.split(os.fspath(url))
    return Store(folder or ".", options), name


def read_document(url: str | os.PathLike[str], encoding: str | None = None) -> dict[str, Any]:
    """The mapping in a YAML, JSON or TOML file."""
    store, name = split_url(url)
    path, suffix = store.path(name), Path(name).suffix.lower()
    text = decode_text(store.read_bytes(name, limit=MAX_BYTES), path, encoding)
    try:
        if suffix == ".json":
            document = json.loads(text, object_pairs_hook=_unique)
        elif suffix == ".toml":
            document = tomllib.loads(text)
        else:  # Editors and web pages bring tabs and no-break spaces, which YAML forbids.
            document = yaml.load(text.expandtabs(4).replace("\xa0", " "), _StrictLoader)
        document = _in_lower_case(document)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise ConfigError(f"{path} can't be read: {cause}") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path} must hold keys with values, such as 'window: 250'.")
    return document


def read_config(source: str | os.PathLike[str]) -> dict[str, Any]:
    if source in presets():
        return read_document(_PRESETS / f"{source}.yaml", "utf-8")
    try:
        return read_document(source)
    except MissingFileError:
        store, name = split_url(source)
        raise ConfigError(
            f"{name!r} is not a preset, and {store.path(name)} does not exist. "
            + suggest(name, presets())
        ) from None
