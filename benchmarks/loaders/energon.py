"""Megatron-Energon on tars of videos, with its own decoder. This runs in the peers' environment."""

import io
from pathlib import Path
from typing import Any

import torch
from megatron import energon
from megatron.energon.av import AVDecoder

from benchmarks.loaders import Work, epochs, video

_DESCRIPTION = "{__module__: megatron.energon, __class__: CrudeWebdataset}"


def prepare(folder: str) -> Work:
    """What `energon prepare` writes beside the tars."""
    tars = sorted(path.name for path in Path(folder).glob("*.tar"))
    energon.BaseWebdatasetFactory.prepare_dataset(
        Path(folder), tars, split_parts_ratio=[("train", 1)], workers=1
    )
    Path(folder, ".nv-meta/dataset.yaml").write_text(_DESCRIPTION)
    yield len(tars)
    yield {}


def _clip(data: bytes) -> torch.Tensor:
    decoder = AVDecoder(io.BytesIO(data))
    frames = video.random_frames(decoder.get_video_duration(get_frame_count=True)[1])
    pictures, _ = decoder.get_video_clips([(frame, frame) for frame in frames], "frames")
    return video.augmented(torch.cat(pictures))


@energon.stateless
def _cook(sample: dict[str, Any]) -> dict[str, Any]:
    return energon.basic_sample_keys(sample) | {"video": _clip(sample["mp4"])}


def read(folder: str, workers: int) -> Work:
    class Encoder(energon.TaskEncoder):
        cookers, decoder = (energon.Cooker(_cook),), None

        @energon.stateless
        def batch(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
            return {"video": torch.stack([sample["video"] for sample in samples])}

    dataset = energon.get_train_dataset(
        folder,
        worker_config=energon.WorkerConfig(rank=0, world_size=1, num_workers=workers),
        batch_size=video.BATCH_SIZE,
        shuffle_buffer_size=None,
        max_samples_per_sequence=None,
        task_encoder=Encoder(),
    )
    loader = energon.get_loader(dataset, watchdog_timeout_seconds=None)
    yield from epochs(loader, lambda batch: video.amount(batch["video"]))
