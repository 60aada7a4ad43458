"""The names of a pack's files. A writer deletes no file for being in its folder, only by name."""

import re

_OURS = re.compile(
    r"(?:shard|side)-(\d{5,})-\d{6,}-\d{4,}(?:\.tar|\.index\.json|/index\.json|/[a-z0-9_.]+\.npy)"
    r"|index-(\d{5,})(?:-\d{4,})?\.parquet"
    r"|report-(\d{5,})-\d{4,}\.jsonl"
    r"|job-(\d{5,})-\d{6,}-\d{4,}\.json"
)
_MUVAP = re.compile(r"shard-\d{6}/(?:faces\.npy|audio\.npy|labels\.npy|index\.json)")
# While this file is in a folder, the muvap files there are those of a conversion that has not
# ended, and the next writer may remove them.
MUVAP_CLAIM = "job-00000-version-4.txt"


def shard_name(generation: int, unit: int, number: int, *, side: bool = False) -> str:
    """Names sort in sample order, also past the 9,999th shard of a unit."""
    count = f"{number:04d}" if number < 10_000 else f"9999{number:08d}"
    return f"{'side' if side else 'shard'}-{generation:05d}-{unit:06d}-{count}"


def shard_of(name: str) -> str:
    return re.split("[./]", name)[0]


def unit_of(name: str) -> int | None:
    """Of a shard's file, or a checkpoint."""
    match = re.match(r"(?:shard|side|job)-\d+-(\d+)-", name)
    return int(match[1]) if match else None


def checkpoint_name(generation: int, unit: int, number: int) -> str:
    return f"job-{generation:05d}-{unit:06d}-{number:04d}.json"


def index_name(generation: int, part: int | None) -> str:
    """`part` is None for an index of one file."""
    return f"index-{generation:05d}{'' if part is None else f'-{part:04d}'}.parquet"


def report_name(generation: int, number: int) -> str:
    return f"report-{generation:05d}-{number:04d}.jsonl"


def is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name))


def is_muvaps(name: str) -> bool:
    return name == MUVAP_CLAIM or bool(_MUVAP.fullmatch(name))


def generation_of(name: str) -> int | None:
    """The generation whose removal takes this file along. muvap's files count as the 0th."""
    if match := _OURS.fullmatch(name):
        return int(next(filter(None, match.groups())))
    return 0 if is_muvaps(name) else None
