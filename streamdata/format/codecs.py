"""Decoders for the members of other people's tars."""

from typing import Any

from streamdata.format.text import decode_text


def decode_member(data: bytes, extension: str) -> Any:
    return decode_text(data, "the member") if extension == "txt" else data
