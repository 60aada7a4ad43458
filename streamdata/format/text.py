"""Text and quantities as people save and type them."""

import re
from collections.abc import Callable
from typing import Any

from streamdata.errors import ConfigError, StreamDataError

# Other code pages can't be told apart reliably in a table of ids and numbers.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
]
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def decode_text(
    data: bytes,
    name: str,
    encoding: str | None = None,
    warn: Callable[[str], None] | None = None,
) -> str:
    """The text of the file `name`. A caller whose user can give `encoding` passes `warn`."""
    import chardet  # Loading it and its models takes 0.2 s.

    among: dict[str, Any] = {"include_encodings": _ENCODINGS, "compat_names": False}
    used = encoding or chardet.detect(data, max_bytes=len(data) + 1, **among)["encoding"]
    advice = "Name its encoding, as in --encoding cp1251." if warn else "Save it as UTF-8."
    if used is None:
        raise StreamDataError(f"{name} is not text: it holds control codes. {advice}")
    if warn and used == "cp1252" and not encoding:
        warn(f"{name} is not Unicode, and is read as cp1252. Is that wrong? {advice}")
    try:
        return data.decode(used).lstrip("\ufeff")
    except UnicodeError:
        raise StreamDataError(f"{name} is not text in the encoding {used}. {advice}") from None


def parse_size(size: int | float | str, name: str) -> int:
    """Bytes, from a number or from text such as "500MB" or "1 GiB"."""
    count = 0.0
    if isinstance(size, int | float) and not isinstance(size, bool):
        count = size
    elif match := _SIZE.fullmatch(str(size).strip()):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        count = float(number) * (1024 if binary else 1000) ** power
    if not 1 <= count < 2**63:
        raise ConfigError(f"{name} is {size!r}. Give a number of bytes, or a size such as '1GB'.")
    return int(count)


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
