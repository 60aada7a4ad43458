"""torchcodec, loaded on first use, with its failures put into plain words."""

import re
import traceback
from types import ModuleType

from streamdata.errors import ConfigError

# What the dynamic loader said, and what that means. torchcodec tries one library for each version
# of FFmpeg, so most of those are always missing, and that is the cause only if there is no other.
_CAUSES = {
    r"lib(nv|cu|npp|c10_cuda|torch_cuda)[\w.-]*\.so[\d.]*": (
        "it is built for CUDA, and this torch does not bring {}. Install torchcodec's CPU build, "
        "as its README says, or beside torch 2.11 or later run `pip install torchcodec==0.13.0`"
    ),
    r"undefined symbol: \w+|Symbol not found: \w+": (
        "it does not match this torch or FFmpeg ({}). Install the version that its README lists "
        "for your torch"
    ),
    r"version `\w+[\d.]*' not found|\blib(?!av|sw)[\w+.-]+: cannot open shared object file": (
        "a library that it needs is missing or too old ({}). Install that one"
    ),
    r"lib(av|sw)[a-z]+\.[\w.]+": (
        "FFmpeg's shared libraries are missing, or of a version that it does not know. Run "
        "`apt install ffmpeg`, `brew install ffmpeg` or `conda install -c conda-forge ffmpeg`"
    ),
}


def decoders() -> ModuleType:
    """`torchcodec.decoders`, or a ConfigError that says what to install."""
    try:
        import torchcodec.decoders

        if getattr(torchcodec, "ffmpeg_major_version", 0) is None:
            torchcodec.decoders.VideoDecoder(b"")  # Newer releases tell only now what failed.
    except Exception as error:  # Beside a torch that it doesn't know, it may fail in any way.
        raise ConfigError(f"torchcodec can't be loaded: {_remedy(error)}.") from error
    return torchcodec.decoders


def _remedy(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "torchcodec":
        return "it is not installed. Run `pip install torchcodec`"
    said = "".join(traceback.format_exception(error))  # With the errors that caused it.
    for symptom, remedy in _CAUSES.items():
        if found := re.search(symptom, said):
            return remedy.format(found[0])
    first_line = str(error).partition("\n")[0].rstrip(".")
    return f"{first_line}. Install the version that its README lists for your torch"
