"""Clips with a flash and a beep at known times, their mishaps, and what `ffmpeg` makes of them."""

import json
import re
import subprocess
from typing import NamedTuple

import numpy as np

from tests.sources.corpora import ffmpeg, write_wav

SECONDS, FPS, RATE = 4, 25, 16_000
FLASH = 2.4


def make_master(folder):
    """Lossless. One white frame and a beep at FLASH; a moving stripe keeps encoders busy."""
    frames = np.full((SECONDS * FPS, 48, 64), 30, np.uint8)
    frames[round(FLASH * FPS)] = 230
    frames[:, :8] = (3 * np.arange(len(frames))[:, None, None] + np.arange(64)) % 64
    time = np.arange(SECONDS * 48_000) / 48_000
    loudness = np.where((time >= FLASH) & (time < FLASH + 0.1), 0.5, 0.02)
    write_wav(folder / "master.wav", loudness * np.sin(2 * np.pi * 1000 * time), 48_000)
    picture = f"-f rawvideo -pix_fmt gray -s 64x48 -r {FPS} -i -".split()
    codecs = ["-c:v", "ffv1", "-pix_fmt", "yuv420p", "-c:a", "pcm_s16le"]
    master = folder / "master.nut"
    ffmpeg(*picture, "-i", folder / "master.wav", *codecs, master, stdin=frames.tobytes())
    return master


def output(*arguments):
    """What `ffmpeg` writes to a pipe, and so with no way back to mend the header."""
    command = ["ffmpeg", "-nostdin", "-v", "fatal", *map(str, arguments), "-"]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def packets(path, stream):
    """The position and size of each packet of stream "v" or "a"."""
    command = f"ffprobe -v quiet -select_streams {stream} -show_entries packet=pos,size -of json"
    found = json.loads(subprocess.check_output([*command.split(), path]))["packets"]
    return [(int(packet["pos"]), int(packet["size"])) for packet in found if "pos" in packet]


def spoil_packet(path, stream, number, *, keep=0):
    """Overwrite a packet, but for its first `keep` bytes."""
    position, size = packets(path, stream)[number]
    data = bytearray(path.read_bytes())
    data[position + keep : position + size] = b"\xff" * (size - keep)
    path.write_bytes(data)


def turn(path, degrees, hflip=False):
    """Write an MP4's display matrix, which neither an old `ffmpeg` nor an old PyAV can set."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    sign = -1 if hflip else 1
    matrix = np.array([sign * cos, -sin, 0, sign * sin, cos, 0, 0, 0, 1 << 14]) * (1 << 16)
    data = bytearray(path.read_bytes())
    at = data.index(b"tkhd") + 44
    data[at : at + 36] = matrix.round().astype(">i4").tobytes()
    path.write_bytes(data)
    return path


def flash_frame(frames):
    return int(frames[:, frames.shape[1] // 2 :].mean(axis=(1, 2)).argmax())


def beep_time(sound, rate=RATE):
    level = abs(sound / 32768 if sound.dtype == np.int16 else sound)
    assert level.max() > 0.15, "there is no beep"
    return (level > level.max() / 2).argmax() / rate


class Played(NamedTuple):
    """Times count from the first picture."""

    times: np.ndarray
    flash: float
    beep: float
    beep_in_sound: float  # from the first sound instead


def played(path):
    pictures, sound = path.with_name(".pictures"), path.with_name(".sound")
    by_timestamps = f"ashowinfo,aresample={RATE}:async=1:min_hard_comp=0.02:first_pts=0"
    command = ["ffmpeg", "-nostdin", "-y", "-i", path]
    command += ["-vf", "showinfo", "-vsync", "passthrough", "-s", "64x48", "-pix_fmt", "gray"]
    command += ["-f", "rawvideo", pictures, "-af", by_timestamps, "-ac", "1", "-f", "f32le", sound]
    log = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    times, sounds = (
        np.array(re.findall(rf"_{name}_.* n: *\d+ pts: *\S+ pts_time:(\S+)", log), float)
        for name in ("showinfo", "ashowinfo")
    )
    flash = times[flash_frame(np.fromfile(pictures, np.uint8).reshape(-1, 48, 64))]
    beep = beep_time(np.fromfile(sound, np.float32))
    return Played(times - times[0], flash - times[0], beep - times[0], beep - sounds[0])
