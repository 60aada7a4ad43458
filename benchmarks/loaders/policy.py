"""pi0's steps on states and actions: ours, a plain Dataset's, and only gathering the rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from torch.utils.data import DataLoader, Dataset

import streamdata as sd
from benchmarks.loaders import Work, epochs
from benchmarks.loaders.chunking import Item, worker_options

HORIZON, WIDTH = 50, 32
# Both arms' joints are relative, and their grippers are not, as openpi has it for ALOHA.
RELATIVE = ([True] * 6 + [False]) * 2


class Items(Dataset[Item]):
    """All episodes are in memory, so an item costs only its slicing and its arithmetic."""

    def __init__(self, pack: str) -> None:
        episodes = list(sd.open(pack))
        lengths = [len(episode["state"]) for episode in episodes]
        self.last = np.repeat(np.cumsum(lengths) - 1, lengths)
        self.state, self.action = (
            np.concatenate([episode[name] for episode in episodes]) for name in ("state", "action")
        )
        self.mean, self.std = self.state.mean(0), self.state.std(0)  # Any statistics cost the same.
        self.relative = np.array(RELATIVE, np.float32)

    def __len__(self) -> int:
        return len(self.last)

    def __getitem__(self, index: int) -> Item:
        wanted = index + np.arange(HORIZON)
        shown, state = np.minimum(wanted, self.last[index]), self.state[index]
        item = {"state": state, "action": self.action[shown] - state * self.relative}
        for name, rows in item.items():
            item[name] = np.zeros((*rows.shape[:-1], WIDTH), np.float32)
            item[name][..., : len(state)] = (rows - self.mean) / self.std
        return item | {"action_valid": shown == wanted}


def plain(pack: str, batch_size: int, workers: int) -> Work:
    loader = DataLoader(Items(pack), batch_size, shuffle=True, **worker_options(workers))
    yield from epochs(loader, lambda batch: len(batch["state"]))


def gather(pack: str, batch_size: int, threads: int) -> Work:
    """The actions of random items, copied into rows of the served width."""
    action = Items(pack).action
    windows = np.lib.stride_tricks.sliding_window_view(action, (HORIZON, action.shape[1]))[:, 0]
    out = np.zeros((threads, batch_size, HORIZON, WIDTH), np.float32)

    def copy(thread: int) -> int:
        for items in np.random.default_rng().integers(len(windows), size=(64, batch_size)):
            out[thread, ..., : action.shape[1]] = windows[items]
        return 64 * batch_size

    with ThreadPoolExecutor(threads) as pool:
        while True:
            yield from pool.map(copy, range(threads))
            yield {}
