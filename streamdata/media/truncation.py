"""Whether a file ends before its header says. FFmpeg plays what is left, and only logs that."""

import math

import av

from streamdata.errors import SampleError
from streamdata.media import mp4_boxes
from streamdata.media.files import Demuxer, MediaFile

_PIPED_WAV_SIZE = 0x7FFF0000  # A WAV that was written to a pipe declares about 2 or 4 GiB.
_MAX_CHUNKS = 64


def check_video_end(file: MediaFile, start: float, seconds: float) -> None:
    """Raise a SampleError if the video ends, `seconds` after `start`, because the file is cut."""
    demuxer = file.demuxer("video")
    is_cut = breaks_off(file, demuxer, start + seconds)
    demuxer.close()
    if is_cut:
        raise truncated(file, "video", seconds)


def truncated(file: MediaFile, kind: str, seconds: float) -> SampleError:
    return SampleError(
        f"{file.name} is truncated: its {kind} breaks off after {seconds:.2f} s. Replace it."
    )


def breaks_off(file: MediaFile, demuxer: Demuxer, end: float) -> bool:
    """For a stream that ends at `end` on the file's clock. False where the format does not tell."""
    if not lacks_bytes(file, demuxer):
        return False
    seconds = math.inf  # These two may have lost only their index, which comes last.
    if demuxer.format == "matroska":
        seconds = (demuxer.container.duration or math.inf) / av.time_base
    elif demuxer.format == "avi":
        seconds = demuxer.stream.frames * demuxer.tick
    return end < seconds - 0.25


def lacks_bytes(file: MediaFile, demuxer: Demuxer) -> bool:
    if demuxer.format == "mov":
        return mp4_boxes.media_end(file.read) > file.size and _lacks_packets(file, demuxer)
    if demuxer.format == "matroska":
        return _matroska_size(file) > file.size
    if demuxer.format == "wav":
        # Careless writers give the file's size here, so the header's bytes are not counted.
        return file.size < _wav_data_size(file) < _PIPED_WAV_SIZE
    if demuxer.format == "avi":
        return file.size < int.from_bytes(file.read(4, 4), "little") < _PIPED_WAV_SIZE
    if demuxer.format == "aiff":
        return int.from_bytes(file.read(4, 4), "big") > file.size
    return False


def _lacks_packets(file: MediaFile, demuxer: Demuxer) -> bool:
    """What a file has lost may all be of another stream. A fragmented one declares no count."""
    again = file.demuxer(demuxer.stream.type)
    declared, whole = again.stream.frames, sum(not one.is_corrupt for one in again.packets())
    again.close()
    return whole != declared


def _wav_data_size(file: MediaFile) -> int:
    offset = 12
    for _ in range(_MAX_CHUNKS):
        header = file.read(offset, 8)
        size = int.from_bytes(header[4:], "little")
        if header.startswith(b"data"):
            return size
        offset += 8 + size + size % 2
    return 0


def _matroska_size(file: MediaFile) -> int:
    """The size of the Segment element, which holds everything; 0 if it was left open."""
    _, found, rest = file.read(0, 256).partition(b"\x18\x53\x80\x67")
    if not found or not rest:
        return 0
    length = 9 - rest[0].bit_length()  # The first set bit tells how many bytes the number has.
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(rest[:length], "big") & unknown
    return 0 if size == unknown else size
