"""Random clips with their sound from MP4s in a bucket: ours, and torchcodec's through s3fs."""

import random

import s3fs
import torch
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import AudioDecoder, VideoDecoder

import streamdata as sd
from benchmarks.loaders import Work, epochs
from benchmarks.loaders.chunking import worker_options
from streamdata import cli
from streamdata.sources.corpora.clips import clip_source  # noqa: F401  Imports are not timed.


def index(source: str, out: str) -> Work:
    cli.main(["pack", "clips", source, out, "--in-place", "--overwrite"], standalone_mode=False)
    yield len(sd.open(out, allow_external=True))
    yield {}


class _Clips(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """It knows each file's size from the listing. With no `block`, it fetches the whole file."""

    def __init__(self, folder: str, seconds: int, block: int) -> None:
        listed = s3fs.S3FileSystem(skip_instance_cache=True).ls(folder, detail=True)
        self._files = [(entry["name"], entry["size"]) for entry in listed]
        self._seconds, self._block = seconds, block

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        (name, size), system = self._files[index], s3fs.S3FileSystem()
        if self._block:
            file = system.open(name, block_size=self._block, cache_type="blockcache", size=size)
        else:
            file = system.cat_file(name)
        video = VideoDecoder(file, dimension_order="NHWC", seek_mode="approximate")
        fps = round(video.metadata.average_fps or 0)
        first = random.randint(0, len(video) - self._seconds * fps)
        frames = video[first : first + self._seconds * fps]
        if self._block:  # The two decoders share the blocks that were fetched.
            file.seek(0)
        start, decoder = first / fps, AudioDecoder(file, num_channels=1)
        sound = decoder.get_samples_played_in_range(start, start + self._seconds)
        missing = self._seconds * sound.sample_rate - sound.data.shape[1]
        return frames, torch.nn.functional.pad(sound.data[0], (0, missing))


def torchcodec(folder: str, seconds: int, batch_size: int, block: int, workers: int) -> Work:
    clips = _Clips(folder, seconds, block)
    loader = DataLoader(clips, batch_size, shuffle=True, **worker_options(workers))
    yield from epochs(loader, lambda batch: len(batch[0]))
