"""Storing a column's rows compressed, in groups that each decode alone."""

from streamdata.codecs.base import GROUP, Codec, CodedFile
from streamdata.codecs.flac import Flac
from streamdata.codecs.pictures import H264, Copy, Jpeg, PictureCodec
from streamdata.codecs.specs import canonical_spec, parse_codec
from streamdata.codecs.zstd import Zstd

__all__ = [
    "GROUP",
    "H264",
    "Codec",
    "CodedFile",
    "Copy",
    "Flac",
    "Jpeg",
    "PictureCodec",
    "Zstd",
    "canonical_spec",
    "parse_codec",
]
