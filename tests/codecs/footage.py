"""Pictures and sound that compress as real ones do, and packs of them."""

import cv2
import numpy as np

import streamdata as sd

LOSSLESS = {"faces": "zstd:group=7", "labels": "zstd", "audio": "flac"}
LOSSY = {"faces": "h264:group=7", "audio": "flac"}


def moving(frames, shape, seed=0):
    """A smooth texture that drifts, so that no two frames are alike."""
    rgb = len(shape) > 2 and shape[-1] == 3
    height, width = np.prod(shape[: -1 - rgb]), shape[-1 - rgb]
    cells = np.random.default_rng(seed).integers(30, 226, (12, 12, 3), np.uint8)
    side = max(height, width, 100) + frames
    texture = cv2.resize(cells, (side, side), interpolation=cv2.INTER_CUBIC)
    texture = texture if rgb else texture[..., 0]
    return np.stack([texture[t : t + height, t : t + width].reshape(shape) for t in range(frames)])


def tone(samples, channels=1, seed=0):
    rng = np.random.default_rng(seed)
    wave = 4000 * np.sin(np.arange(samples)[:, None] * rng.uniform(0.01, 0.1, channels))
    sound = (wave + rng.normal(0, 30, wave.shape)).astype(np.int16)
    return sound[:, 0] if channels == 1 else sound


def psnr(one, other):
    return cv2.PSNR(np.ravel(one), np.ravel(other))


def track(number, shape=(24, 24)):
    frames, fps = 20 + 13 * number % 50, (25, 30000 / 1001, 15)[number % 3]
    fields = {
        "faces": moving(frames, shape, number),
        "labels": (np.arange(frames) // 5 % 2).astype(np.uint8),
        "audio": tone(round(frames / fps * 16_000), seed=number),
    }
    return sd.Sample(f"clip:{number}", fields, fps, meta={"number": number})


def schema(codecs, shape=(24, 24)):
    return {
        "faces": sd.Frames("uint8", shape, codec=codecs.get("faces")),
        "labels": sd.Frames("uint8", codec=codecs.get("labels")),
        "audio": sd.Audio(16_000, codec=codecs.get("audio")),
    }


def write_tracks(url, codecs, numbers=range(6), shape=(24, 24), **options):
    options = {"layout": "both", "shard_size": "150kB"} | options
    with sd.Writer(url, schema(codecs, shape), **options) as writer:
        for made in (track(number, shape) for number in numbers):
            writer.add(made.id, made.fields, fps=made.fps, meta=made.meta)
    return str(url)


def write_one(url, field, value, **options):
    """A pack with one sample, "a", whose one field is "x"."""
    with sd.Writer(url, {"x": field}, layout="both") as writer:
        writer.add("a", {"x": value}, **options)
    return sd.open(url)


def stored_file(pack, key, name):
    file, start, stop = (
        one.item() for one in pack.reader.locate_whole(name, np.array([pack.position(key)]))
    )
    data = pack.reader.files[file]
    return bytes(data.store.read(data.file, start, stop))


def flip_bit(pack, key, name, row):
    """In the middle of the group that holds this row, in the pack's open layout."""
    request = sd.stages.RowRequest(name, np.array([pack.position(key)]), row, row + 1)
    file, start, stop = pack.reader.locate(request)[0][0]
    with open(pack.reader.files[file[0]].path, "r+b") as stream:
        stream.seek((start[0] + stop[0]) // 2)
        byte = stream.read(1)[0]
        stream.seek(-1, 1)
        stream.write(bytes([byte ^ 4]))
