"""How many frames of video are decoded for those that are served, from the index alone."""

import numpy as np

from streamdata.loading.pipeline import Pipeline
from streamdata.planning.key_frames import is_video
from streamdata.planning.plan import Schedule

_PIECE_FRAMES = 1 << 20


def video_frames(pipeline: Pipeline, epoch: int, schedule: Schedule) -> tuple[int, int]:
    """Those that a compact schedule asks for; and those from each key frame to the last of them.

    Only the packets tell which of the latter can be skipped, and which later ones they refer to.
    """
    reader, batches = pipeline.reader, schedule.batches
    coded = {
        name: found for name, table in reader.groups.items() if (found := is_video(table)).any()
    }
    if not (coded and len(batches)):
        return 0, 0
    pieces = np.cumsum(batches["size"] * batches["length"].astype(np.int64)) // _PIECE_FRAMES
    firsts = np.flatnonzero(np.diff(pieces, prepend=-1)).tolist()
    asked = decoded = 0
    for first, stop in zip(firsts, [*firsts[1:], len(batches)], strict=True):
        chunks = pipeline.chunks_of(epoch, schedule, slice(first, stop))
        batch_of = np.arange(stop - first).repeat(batches["size"][first:stop])
        for request in pipeline.assembler.requests(chunks):
            if request.column not in coded or request.pack is not None:
                continue
            table, runs = reader.groups[request.column], reader.runs(request)
            runs = runs.only(coded[request.column][runs.samples])
            groups, edges = reader.groups_of(request.column, runs), table.row_edges
            ends = (edges[table.first[runs.samples]] + runs.stops)[groups.runs]
            rows = np.minimum(ends, edges[groups.numbers + 1]) - edges[groups.numbers]
            # A batch decodes each group once, for all of its chunks.
            uses = batch_of[runs.chunks[groups.runs]] * len(edges) + groups.numbers
            distinct, use = np.unique(uses, return_inverse=True)
            most = np.zeros(len(distinct), np.int64)
            np.maximum.at(most, use, rows)
            decoded += int(most.sum())
            served = len(pipeline.config.offsets.get(request.column, [0])) * chunks.length
            asked += int(served[coded[request.column][chunks.samples]].sum())
    return asked, decoded
