"""Folders of media files, as every loader reads them. A few are made, and linked to many names."""

import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks.bench import CORES, Bench, page_in, size_of
from benchmarks.corpora import footage
from benchmarks.corpora.footage import FPS, RATE
from streamdata import cli

TARS = 8
_TEXT = "THE WORDS THAT ARE SPOKEN IN THIS CLIP"


class Corpus(NamedTuple):
    distinct: Path  # the files that were made
    files: Path  # the links to them
    tars: Path  # the same as WebDataset shards


def _corpus(bench: Bench, name: str, make: Callable[[Path], object], count: int) -> Corpus:
    distinct = bench.kept(name, make)

    def link(out: Path) -> None:
        stems = sorted({path.stem for path in distinct.iterdir()})
        for number in range(bench.scaled(count, 2 * TARS)):
            for path in distinct.glob(f"{stems[number % len(stems)]}.*"):
                (out / f"{number}{path.suffix}").hardlink_to(path)

    def archive(out: Path) -> None:
        paths = sorted(files.iterdir())
        stems = sorted({path.stem for path in paths})
        for shard in range(TARS):
            own = set(stems[shard::TARS])
            with tarfile.open(out / f"{shard}.tar", "w", dereference=True) as tar:
                for path in paths:
                    if path.stem in own:
                        tar.add(path, path.name)

    files = bench.kept(f"{name}-files", link)
    return Corpus(distinct, files, bench.kept(f"{name}-tars", archive))


def mouths(bench: Bench) -> Corpus:
    """A grey MP4 of 96 pixels, a WAV and a text for each clip of 1 to 6 s."""

    def make(out: Path) -> None:
        lengths = np.random.default_rng(5).integers(30, 150, bench.scaled(48, 4)).tolist()
        for number, frames in enumerate(lengths):
            video = footage.pictures(footage.video(bench, footage.FACE), number, frames, (96, 96))
            (out / f"{number}.mp4").write_bytes(footage.as_mp4(video, crf=18))
            _write_speech(
                out / f"{number}.wav", footage.speech(bench, number, frames * RATE // FPS)
            )

    return _corpus(bench, "mouth-clips", make, 1024)


def speech(bench: Bench, suffix: str) -> Corpus:
    """A sound file and a text for each recording of 3 to 16 s."""

    def make(out: Path) -> None:
        lengths = np.random.default_rng(5).integers(3 * RATE, 16 * RATE, bench.scaled(64, 4))
        for number, samples in enumerate(lengths.tolist()):
            _write_speech(out / f"{number}.{suffix}", footage.speech(bench, number, samples))

    return _corpus(bench, f"speech-{suffix}", make, 1024)


def _write_speech(path: Path, sound: np.ndarray) -> None:
    soundfile.write(path, sound, RATE)
    path.with_suffix(".txt").write_text(_TEXT)


def streets(bench: Bench) -> Corpus:
    """A video of 10 s and 640 x 272, as it is shipped."""
    video = footage.video(bench, footage.STREET)
    return _corpus(bench, "streets", lambda out: (out / "0.mp4").hardlink_to(video), 256)


def for_lhotse(bench: Bench, corpus: Corpus) -> tuple[Path, Path]:
    """Its manifest of the files, and its Shar of them."""
    from lhotse import CutSet, Recording, SupervisionSegment

    def describe(out: Path) -> None:
        cuts = [Recording.from_file(path).to_cut() for path in sorted(corpus.files.glob("*.flac"))]
        for cut in cuts:
            cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=_TEXT)]
        CutSet(cuts).to_file(out / "cuts.jsonl")

    def archive(out: Path) -> None:
        cuts = CutSet.from_file(manifest).to_eager()
        cuts.to_shar(out, {"recording": "flac"}, shard_size=len(cuts) // TARS)

    manifest = bench.kept("speech-cuts", describe) / "cuts.jsonl"
    return manifest, bench.kept("speech-shar", archive)


def pack(kind: str, source: Path | str, *options: str) -> Callable[[Path | str], object]:
    """`streamdata pack`, as a function of where the pack goes."""
    words = ["pack", kind, "--overwrite", f"--workers={CORES}", *options, str(source)]
    return lambda out: cli.main([*words, str(out)], standalone_mode=False)


def in_place(bench: Bench, folder: Path, *options: str, kind: str = "clips") -> Path:
    index = bench.kept(f"{folder.name}-index", pack(kind, folder, "--in-place", *options))
    page_in(folder, index)
    return index


def in_place_on_s3(bench: Bench, folder: Path, *options: str, kind: str = "clips") -> str:
    reach = [f"--storage-option={key}={value}" for key, value in bench.minio.options().items()]
    index = pack(kind, bench.mirrored(folder), "--in-place", *options, *reach)
    return bench.uploaded(f"{folder.name}-index", index)


class Encoded(NamedTuple):
    pack: Path
    growth: float  # its size, over that of the files


def encoded(bench: Bench, folder: Path, name: str, *options: str, kind: str = "clips") -> Encoded:
    page_in(out := bench.kept(f"{folder.name}-{name}", pack(kind, folder, *options)))
    return Encoded(out, size_of(out) / size_of(folder))


def coded_mouths(bench: Bench) -> Encoded:
    options = "--layout=tar", "--grey", "--codec=video=h264", "--codec=audio=flac"
    return encoded(bench, mouths(bench).distinct, "coded", *options)


def tar_urls(bench: Bench, corpus: Corpus) -> list[str]:
    url = bench.mirrored(corpus.tars)
    return [f"{url}/{shard}.tar" for shard in range(TARS)]
