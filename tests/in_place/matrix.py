"""Media files as people have them, and what `ffmpeg` plays of each."""

import av
import numpy as np

from tests.codecs.footage import moving
from tests.loading.packs import digest
from tests.media.clips import output, turn
from tests.sources.corpora import ffmpeg, write_wav

SECONDS, FPS, SHAPE = 3, 25, (48, 64, 3)
_X264 = "-c:v libx264 -g 20 -pix_fmt yuv420p"
_X265 = "-c:v libx265 -preset ultrafast -x265-params log-level=none:pools=none:keyint=20"
_VP9 = "-c:v libvpx-vp9 -g 20 -cpu-used 8 -pix_fmt yuv420p"
# AAC's substituted noise is random, so no two decoders that began apart agree on it.
_AAC = "-c:a aac -aac_pns 0"
_VARYING = "-vsync passthrough -enc_time_base:v 1/1000 -vf settb=1/1000,"

IN_PLACE = {
    "x264.mp4": f"{_X264} {_AAC}",
    "one_group.mp4": f"-pix_fmt yuv420p -sc_threshold 0 {_AAC} -movflags +faststart",
    "fragments.mp4": f"{_X264} {_AAC} -movflags +frag_keyframe+empty_moov",
    "open_x264.mp4": f"{_X264} -x264-params open-gop=1:b-adapt=0:bframes=5 -c:a libmp3lame",
    "refresh.mp4": f"{_X264} -x264-params intra-refresh=1 -an",
    "x265.mp4": f"{_X265} -pix_fmt yuv420p -c:a libopus",
    "ten_bits.mp4": f"{_X265} -pix_fmt yuv420p10le -an",
    "bt709_full.mp4": f"{_X264} -colorspace bt709 -color_range pc -an",
    "mpeg4.mov": "-c:v mpeg4 -bf 2 -q:v 3 -c:a pcm_s16le",
    "vp9_in.mp4": f"{_VP9} -c:a flac -strict -2",
    "av1.mp4": "-c:v libaom-av1 -g 20 -cpu-used 8 -usage realtime -pix_fmt yuv420p -an",
    "varying.mp4": rf"{_X264} {_AAC} {_VARYING}select=lt(n\,30)+not(mod(n\,4))",
    "still.mp4": rf"{_X264} -an {_VARYING}setpts=PTS+gte(N\,30)*1730",
    "bursts.webm": rf"{_VP9} -an {_VARYING}setpts=PTS-38*eq(mod(N\,12)\,5)",
    "vorbis_vp9.webm": f"{_VP9} -c:a libvorbis",
    "opus_vp9.webm": f"{_VP9} -c:a libopus",
    "open_x265.mkv": f"{_X265} -pix_fmt yuv420p {_AAC}",
    "late_sound.mkv": f"{_X264} -c:a flac -af atrim=start=0.7 -output_ts_offset 50",
    "aac.m4a": f"-vn {_AAC}",
    "mp3.mp3": "-vn -ac 2 -b:a 64k",
    "thin_mp3.mp3": "-vn -ar 16000 -b:a 16k",
    "opus.opus": "-vn -b:a 32k",
    "silk.opus": "-vn -b:a 10k -application voip -ac 1",
    "vorbis.ogg": "-vn",
    "flac.flac": "-vn",
    "pcm.wav": "-vn",
    "pcm24.wav": "-vn -c:a pcm_s24le -ac 1",
    "floats.wav": "-vn -c:a pcm_f32le",
}
STORED = {"broadcast.ts": f"{_X264} -c:a mp2", "old.avi": "-c:v mpeg4 -q:v 2 -an", "wma.wma": "-vn"}
DERIVED = ["edited.mp4", "edited_open.mp4", "turned.mp4"]
NAMES = [*IN_PLACE, *DERIVED, *STORED]


def make(folder):
    """Each file's name without its suffix is its id."""
    time = np.arange(SECONDS * 48_000) / 48_000
    left = 0.3 * np.sin(2 * np.pi * (200 + 150 * time) * time) * (1.2 + np.sin(9 * time)) / 2
    right = 0.2 * np.sin(2 * np.pi * 730 * time) * (time % 0.7 < 0.4) + 0.3 * left
    write_wav(wav := folder.parent / "master.wav", np.stack([left, right], axis=1), 48_000)
    source = f"-f rawvideo -pix_fmt rgb24 -s 64x48 -r {FPS} -i -".split()
    outputs = [
        x for name, form in (IN_PLACE | STORED).items() for x in (*form.split(), folder / name)
    ]
    ffmpeg(*source, "-i", wav, *outputs, stdin=moving(SECONDS * FPS, SHAPE).tobytes())
    for name, whole in [("edited.mp4", "x264.mp4"), ("edited_open.mp4", "x265.mp4")]:
        ffmpeg("-ss", 1.08, "-i", folder / whole, "-c", "copy", folder / name)
    (folder / "turned.mp4").write_bytes((folder / "x264.mp4").read_bytes())
    turn(folder / "turned.mp4", 90)
    return folder


def pictures(path, fps, shape):
    filters = f"setpts=PTS-STARTPTS,fps={fps}"
    data = output("-i", path, "-vf", filters, "-vsync", "0", "-pix_fmt", "rgb24", "-f", "rawvideo")
    return np.frombuffer(data, np.uint8).reshape(-1, *shape)


def sound(path, rate):
    """The mean of the channels in int16's units, from the first picture on. A gap is silence."""
    with av.open(str(path)) as container:
        frames = list(container.decode())
    pictures = [frame for frame in frames if isinstance(frame, av.VideoFrame)]
    frames = [frame for frame in frames if isinstance(frame, av.AudioFrame)]
    to_floats, parts = av.AudioResampler("fltp"), []
    first = reached = round((frames[0].time or 0) * rate)
    for frame in frames:
        gap = round((frame.time or 0) * rate) - reached
        parts += [np.zeros(gap)] if gap > 0.02 * rate else []
        parts += [one.to_ndarray().mean(axis=0) * 32768 for one in to_floats.resample(frame)]
        reached = first + sum(map(len, parts))
    late = first - round(pictures[0].time * rate) if pictures else 0
    return np.pad(np.concatenate(parts), (max(late, 0), 0))[max(-late, 0) :]


def agreement(found, wanted):
    """In decibels."""
    error = np.square(found - wanted, dtype=float).sum()
    return 10 * np.log10(np.square(wanted, dtype=float).sum() / max(error, 1e-9))


def digests(batches):
    """Without `meta`, which has no levels of sound that was never decoded."""
    return [digest({key: batch[key] for key in batch if key != "meta"}) for batch in batches]
