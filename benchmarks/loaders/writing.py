"""Writing and converting packs, and copying their files. The work is counted in bytes."""

import os
import shutil
from pathlib import Path

from benchmarks.loaders import Work, array_files
from benchmarks.loaders.shards import mapped_tracks
from streamdata import Writer, convert, open


def _done(pack: str) -> Work:
    yield sum(path.stat().st_size for path in array_files(pack))
    yield {}


def copy(pack: str, out: str, fsync: bool) -> Work:
    copies = [shutil.copyfile(path, Path(out, str(n))) for n, path in enumerate(array_files(pack))]
    for path in copies if fsync else ():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    yield from _done(pack)


def write(pack: str, out: str, layout: str) -> Work:
    with Writer(out, open(pack).schema, layout=layout) as writer:
        for faces, labels, audio, row in mapped_tracks(pack):
            fields = {"faces": faces, "labels": labels, "audio": audio}
            writer.add(row["sample_id"], fields, fps=row["source_fps"], group=row["group"])
    yield from _done(pack)


def rewrite(pack: str, out: str, source: str, to: str) -> Work:
    convert(open(pack, layout=source), out, to=to, progress=False)
    yield from _done(pack)
