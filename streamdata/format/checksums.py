"""Digests of whole files, and checksums of the blocks of an array."""

from typing import Any, BinaryIO

import xxhash

BLOCK = 64 * 1024
DIGITS = 16  # of one block's checksum


def block_checksums(payload: Any) -> str:
    """XXH3-64 of each 64 KiB, as one hexadecimal string."""
    view = memoryview(payload)
    return "".join(
        xxhash.xxh3_64_hexdigest(view[at : at + BLOCK]) for at in range(0, len(view), BLOCK)
    )


def stream_checksums(file: BinaryIO, size: int) -> str:
    """The `block_checksums` of the next `size` bytes of `file`."""
    steps = (min(BLOCK, size - at) for at in range(0, size, BLOCK))
    return "".join(block_checksums(file.read(step)) for step in steps)


def digest(data: Any) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def stream_digest(file: BinaryIO) -> str:
    """The `digest` of all that remains in `file`."""
    state = xxhash.xxh3_128()
    while piece := file.read(1 << 20):
        state.update(piece)
    return state.hexdigest()
