"""Text and quantities as people save and type them."""

import codecs
import re

from streamdata.errors import ConfigError, StreamDataError

_MARKS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def decode_text(data: bytes, name: str) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or, failing those, Windows-1252."""
    encodings = [encoding for mark, encoding in _MARKS.items() if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding).lstrip("\ufeff")
        except UnicodeDecodeError:
            continue
    raise StreamDataError(f"{name} is not text in a known encoding. Save it as UTF-8.")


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
