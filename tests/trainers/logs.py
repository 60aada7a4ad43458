"""What each rank of a run has received, and what it should have."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import torch.distributed as dist

import streamdata as sd
from tests.loading.packs import digest, digests, every_frame, scored_frames, small

EPOCHS = 3
TRAIN = small(collate="pad")
STEADY = TRAIN.replace(steady_steps=True)  # what a trainer that keeps one length is served
VALIDATE = small("asd_eval", window=None, context=0, frame_budget=300)


class Log:
    """Writes down each batch. The first run is killed in its second epoch."""

    def __init__(self, pack, folder):
        self.folder, self._steps = Path(folder), 0
        self._fatal_step = len(sd.Stream(pack, STEADY, rank=0, world_size=2)) + 2
        self._is_first_run = not (self.folder / "killed").exists()

    def trained(self, batch):
        dist.barrier()  # Ranks with unequal steps would hang here.
        if self._is_first_run and self._steps == self._fatal_step:
            (self.folder / "killed").touch()
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        self._steps += 1
        self._write("trained", batch)

    def validated(self, batch):
        self._write("validated", batch)

    def _write(self, name, batch):
        with open(self.folder / f"{name}-{dist.get_rank()}.log", "a") as log:
            print(json.dumps([digest(batch), list(scored_frames([batch]).elements())]), file=log)


def read(folder, name, rank):
    return list(map(json.loads, (folder / f"{name}-{rank}.log").read_text().splitlines()))


def frames_in(lines):
    return Counter(tuple(frame) for _, frames in lines for frame in frames)


def check(pack, folder, config):
    """Each epoch, and each validation, scored every frame once, in that epoch's own batches."""
    trained, validated = (
        [read(folder, name, rank) for rank in range(2)] for name in ("trained", "validated")
    )
    for rank in range(2):
        stream, wanted = sd.Stream(pack, config, rank=rank, world_size=2), []
        for epoch in range(EPOCHS):
            stream.set_epoch(epoch)
            wanted += digests(stream)
        assert [batch for batch, _ in trained[rank]] == wanted
    for logs in (trained, validated):
        assert len(logs[0]) == len(logs[1])
        assert frames_in(logs[0] + logs[1]) == dict.fromkeys(every_frame(pack), EPOCHS)
