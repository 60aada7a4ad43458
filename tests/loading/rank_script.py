"""Run by torchrun: one epoch with an all-reduce at each step, logging the frames that it scores."""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist

import streamdata as sd
from tests.loading.packs import scored_frames, small


def main(url, folder, fatal_step):
    stream = sd.Stream(url, small(collate="pad", shuffle_window="500kB"))
    dist.init_process_group("gloo")  # after the stream is made, as Lightning does it
    loader, saved = sd.Loader(stream, num_workers=1), folder / "state.json"
    if saved.exists():
        loader.load_state_dict(json.loads(saved.read_text()))
    dist.barrier()
    sums = []  # kept, since torch 2.7 can hang as it closes if gloo is the last to hold a tensor
    for step, batch in enumerate(loader):
        if step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        sums.append(batch["scored"].sum())
        dist.all_reduce(sums[-1])
        with open(folder / f"{dist.get_world_size()}-{dist.get_rank()}.log", "a") as log:
            log.writelines(f"{json.dumps(frame)}\n" for frame in scored_frames([batch]).elements())
        if dist.get_rank() == dist.get_world_size() - 1:
            saved.write_text(json.dumps(loader.state_dict()))
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
