"""Storing a column's rows compressed, in groups that each decode alone."""

from streamdata.codecs.base import GROUP, SPAN, Codec, CodedFile, SourceFile, UncopyableError
from streamdata.codecs.flac import Flac
from streamdata.codecs.pictures import H264, Copy, Jpeg, PictureCodec
from streamdata.codecs.sound_copy import SoundCopy
from streamdata.codecs.specs import canonical_spec, parse_codec
from streamdata.codecs.zstd import Zstd

__all__ = [
    "GROUP",
    "H264",
    "SPAN",
    "Codec",
    "CodedFile",
    "Copy",
    "Flac",
    "Jpeg",
    "PictureCodec",
    "SoundCopy",
    "SourceFile",
    "UncopyableError",
    "Zstd",
    "canonical_spec",
    "parse_codec",
]
