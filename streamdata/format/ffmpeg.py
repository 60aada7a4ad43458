"""torchcodec, loaded on first use, with its failures put into plain words."""

import re
from types import ModuleType

from streamdata.errors import ConfigError, SampleError

MPEG_SUFFIXES = (".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob")
VIDEO_SUFFIXES = (".mkv", ".mp4", ".webm", ".mov", ".m4v", ".avi", ".flv", ".wmv", *MPEG_SUFFIXES)


def decoders() -> ModuleType:
    """`torchcodec.decoders`. Its absence is no SampleError, so --skip-bad does not hide it."""
    try:
        import torchcodec.decoders
    except (ImportError, OSError, RuntimeError) as error:
        raise ConfigError(
            f"Video and compressed audio can't be decoded: {_remedy(error)}. "
            "JPEG, WAV, FLAC and npy sources work without."
        ) from None
    return torchcodec.decoders


def _remedy(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return "torchcodec is missing. Run `pip install torchcodec`"
    if re.search(r"libnvrtc|libcuda|libnpp|libc10_cuda|libtorch_cuda", str(error)):
        return (
            "this torchcodec needs a CUDA build of torch. Beside a CPU build, run "
            "`pip install torchcodec==0.13.0`"
        )
    if "undefined symbol" in str(error):
        return "torchcodec does not match this torch. Install the version made for it"
    return (
        "FFmpeg's shared libraries are missing. Run `apt install ffmpeg`, `brew install ffmpeg` "
        "or `conda install -c conda-forge ffmpeg`"
    )


def undecodable(file: str, what: str, error: Exception) -> SampleError:
    if re.search(r"stream is unknown|No valid stream", str(error)):
        return SampleError(f"{file} has no {what} stream. Use a copy that has one.")
    # torchcodec begins with a place in its own source, and FFmpeg's reason comes last.
    reason = re.split(r"\.(?:cpp|h):\d+, |: ", str(error).split("\n")[0])[-1].rstrip(". ")
    return SampleError(f"{file} is damaged, or is no {what} file: {reason}. Replace it.")
