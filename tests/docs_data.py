"""The files that the docs' examples start from: small corpora in `data/`, and the pack `pack`."""

import io

import numpy as np
from PIL import Image

from tests.clips.files import noise, sound, write_files, write_tar
from tests.loading.packs import face_tracks, write_faces
from tests.sources import corpora
from tests.sources.test_lerobot import draw
from tools.demo_corpus import draw_faces, draw_talk, write_mp4
from tools.lerobot_corpus import write_dataset

WORDS = "SO WE BEGIN"


def write_videos(folder, names, *, frames=20, text=None):
    rng = np.random.default_rng(0)
    for number, name in enumerate(names):
        talk = draw_talk(rng, frames + number)
        write_mp4(folder / f"{name}.mp4", draw_faces(rng, talk, person=1), talk)
        if text:
            (folder / f"{name}.txt").write_text(text)


def write_speech(data):
    names = [f"19-198-{number:04d}" for number in range(4)]
    files = {f"{name}.flac": sound(noise(n, 0.75 + n / 8), "flac") for n, name in enumerate(names)}
    files["19-198.trans.txt"] = "".join(f"{name} {WORDS}\n" for name in names)
    write_files(data / "LibriSpeech/train-clean-100/19/198", files)
    turns = "SPEAKER monday 1 0.5 1.5 <NA> <NA> ana <NA> <NA>\n"
    files = {"monday.wav": sound(noise(7, 4)), "monday.rttm": turns + turns.replace("ana", "ben")}
    files["monday.vtt"] = "WEBVTT\n\n00:00.500 --> 00:02.000\n<v ana>So we begin.\n"
    write_files(data / "meetings", files)
    write_files(data / "noise", {"babble.wav": sound(noise(9, 2))})
    write_files(data / "rooms", {"hall.wav": sound(noise(8, 0.2))})


def write_shards(folder):
    Image.new("RGB", (8, 6)).save(picture := io.BytesIO(), "jpeg")
    for shard in range(4):
        members = {f"{shard}.jpg": picture.getvalue(), f"{shard}.cls": str(shard)}
        write_tar(folder / f"train-{shard:03d}.tar", members)
        write_tar(folder / f"train-{shard:03d}.tgz", members, "w:gz")


def write_all(folder):
    data = folder / "data"
    write_faces(folder / "pack", face_tracks(12, side=112, longest=60), shard_size="3MB")
    for split in ("train", "val"):
        corpora.make_ava_jpegs(data / "ava", split=split)
    corpora.make_features(data / "mosi", 21)
    corpora.make_meld(data / "meld", 21)
    corpora.make_events(data / "events", 21)
    write_dataset(data / "so101_pick", [9, 12, 20], draw)
    write_dataset(data / "cart", [6, 8], draw, cameras=["observation.images.front"], joints=7)
    write_videos(data / "talks", ["ana/0001", "ben/0001"], text=WORDS)
    write_videos(data / "mouths", ["train/ana/1", "train/ana/2", "test/ben/1"], text=WORDS)
    sports = [f"{sport}/{number:04d}" for sport in ("archery", "bowling") for number in range(1, 4)]
    write_videos(data / "videos", sports, frames=30)
    (data / "sports.csv").write_text("sport,n,said\narchery,1,a hit\nbowling,2,a strike\n")
    (data / "sports.txt").write_text("archery/0001.mp4 0\nbowling/0002.mp4 1\n")
    write_speech(data)
    write_shards(data / "shards")
