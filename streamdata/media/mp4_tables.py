"""The packets of a plain MP4 track, straight from its tables.

Asking FFmpeg for each packet takes time in proportion to the file's bytes. So it is asked only for
those at both ends, which show what the edit list does, and whether these tables are all there is.
"""

import numpy as np

from streamdata.array_tools import ranks_within
from streamdata.media import mp4_boxes
from streamdata.media.packets import PACKET

END_PACKETS = 24
_SETTLED = 16  # A hidden frame is reordered by no more than this.


def listed(track: bytes) -> np.ndarray | None:
    """From the content of a trak box. Times are before any edit. None if the tables are unusual."""
    tables = mp4_boxes.child(track, b"mdia", b"minf", b"stbl") or b""
    boxes = dict(mp4_boxes.children(tables))

    def entries(kind: bytes, width: int, dtype: str = ">u4", skipped: int = 4) -> np.ndarray:
        data = boxes.get(kind) or bytes(skipped + 4)
        count = int.from_bytes(data[skipped : skipped + 4])
        found = np.frombuffer(data, dtype, count * width, skipped + 4)
        return found.astype(np.int64).reshape(-1, width).T

    def each(kind: bytes) -> np.ndarray:
        counts, values = entries(kind, 2, ">i4")
        if len(counts) and counts.sum() != len(table):
            raise ValueError
        return values.repeat(counts) if len(counts) else np.zeros(len(table), np.int64)

    try:
        (sizes,), (keys,) = entries(b"stsz", 1, skipped=8), entries(b"stss", 1)
        table = np.zeros(len(sizes), PACKET)
        chunks = np.append(entries(b"stco", 1), entries(b"co64", 1, ">u8"))
        firsts, counts, _ = entries(b"stsc", 3)
        if firsts[0] != 1 or (runs := np.diff(firsts, append=len(chunks) + 1)).min() < 0:
            return None
        if (counts := counts.repeat(runs)).sum() != len(table) or not sizes.all():
            return None
        before = sizes.cumsum() - sizes
        table["size"], table["duration"] = sizes, each(b"stts")
        table["place"] = chunks.repeat(counts) + before
        table["place"] -= before[np.arange(len(table)) - ranks_within(counts)]
        table["time"] = table["duration"].cumsum() - table["duration"] + each(b"ctts")
        table["is_key"][keys - 1 if len(keys) else slice(None)] = True
    except (ValueError, IndexError):
        return None
    has_other_keys = b"stps" in boxes or b"sbgp\0\0\0\0rap " in tables
    edits = int.from_bytes((mp4_boxes.child(track, b"edts", b"elst") or b"")[4:8])
    is_usual = (
        edits <= 2
        and len(table) >= 2 * END_PACKETS
        and table["duration"].min() > 0
        and not has_other_keys
    )
    return table if is_usual else None


def edited(table: np.ndarray, head: np.ndarray, tail: np.ndarray) -> np.ndarray | None:
    """The table as FFmpeg would give it, from its first and last packets. None if they differ."""
    if min(len(head), len(tail)) < END_PACKETS:
        return None
    head, tail, same = head[:END_PACKETS], tail[-END_PACKETS:], ["size", "place", "time", "is_key"]
    table["time"] += head["time"][0] - table["time"][0]
    if (table[:END_PACKETS][same] != head[same]).any() or head["is_hidden"][-_SETTLED:].any():
        return None
    if (table[-END_PACKETS:][same] != tail[same]).any() or tail["is_hidden"][:_SETTLED].any():
        return None
    for own, given in [(table[:END_PACKETS], head), (table[-END_PACKETS:], tail)]:
        own["is_hidden"] = given["is_hidden"]
        # FFmpeg 7 leaves out the durations of reordered frames.
        own["duration"] = np.where(given["duration"], given["duration"], own["duration"])
    return table
