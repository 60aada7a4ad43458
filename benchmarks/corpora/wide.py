"""720p H.264 with a key frame every 5 s, as videos from the web have it."""

import itertools
import subprocess
from pathlib import Path

import av

import streamdata as sd
from benchmarks.bench import Bench
from benchmarks.corpora import coded, footage
from benchmarks.corpora.footage import FPS

SIZE, GROUP = (720, 1280), 5 * FPS
_MADE_FRAMES = 32  # They are played forwards and backwards, since making them is slow.


def videos(bench: Bench) -> Path:
    """A folder with `short.mp4` of 20 s and `long.mp4` of 10 minutes, and a pack of each."""

    def make(out: Path) -> None:
        made = footage.pictures(bench.footage, 0, _MADE_FRAMES, (*SIZE, 3))
        options = {"crf": "18", "preset": "veryfast", "x264-params": f"keyint={GROUP}:scenecut=0"}
        with av.open(out / "group.mp4", "w") as container:
            stream = container.add_stream("libx264", FPS, options)
            stream.height, stream.width = SIZE
            for frame in itertools.islice(itertools.cycle([*made, *made[-2:0:-1]]), GROUP):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode(None))
        schema = {"video": sd.Frames("uint8", (None, None, 3), codec="copy")}
        for name, groups in (("short", 4), ("long", bench.scaled(120, 12))):
            loop = ["-stream_loop", str(groups - 1), "-i", "group.mp4", "-c", "copy", f"{name}.mp4"]
            subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *loop], cwd=out, check=True)
            with sd.Writer(out / name, schema, layout="tar") as writer:
                writer.add("0", {"video": out / f"{name}.mp4"})

    return bench.kept(coded.name_of(bench, "wide-videos"), make)
