"""The little that copying and decoding must know of what is inside a packet."""

from collections.abc import Iterator
from typing import NamedTuple

from streamdata.codecs.video.group_header import StreamFormat

_H264_SLICE, _H264_IDR, _H264_PARAMETER_SETS = 1, 5, (7, 8)
_HEVC_KEY_FRAMES, _HEVC_PARAMETER_SETS = range(16, 22), (32, 33, 34)
_AV1_SEQUENCE_HEADER = 1


class PacketFacts(NamedTuple):
    # Whether decoding can begin here. A container may also call a frame a key frame because it
    # begins a refresh that takes many frames, or because it lists none.
    is_start: bool
    is_open: bool  # An H.264 decoder that begins here complains of the frames that it has missed.
    settings: list[bytes]  # its parameter sets, or whatever else fixes sizes and depth


def inspect(stream: StreamFormat, packet: bytes | memoryview, is_key: bool) -> PacketFacts:
    """Of a packet as an MP4 holds it. One that is malformed is no start."""
    try:
        return _inspect(stream, packet, is_key)
    except IndexError:
        return PacketFacts(False, False, [])


def _inspect(stream: StreamFormat, packet: bytes | memoryview, is_key: bool) -> PacketFacts:
    if stream.codec == "h264":
        units = [(unit[0] & 31, unit) for unit in _nal_units(stream, packet)]
        is_closed = any(kind == _H264_IDR for kind, _ in units)
        first = next((unit[1] for kind, unit in units if kind == _H264_SLICE), 0)
        is_intra = first == 0x88 or first >> 4 == 0xB  # two ways to spell a first slice of type I
        settings = [bytes(unit) for kind, unit in units if kind in _H264_PARAMETER_SETS]
        return PacketFacts(is_key and (is_closed or is_intra), not is_closed, settings)
    if stream.codec == "hevc":
        units = [(unit[0] >> 1 & 63, unit) for unit in _nal_units(stream, packet)]
        settings = [bytes(unit) for kind, unit in units if kind in _HEVC_PARAMETER_SETS]
        return PacketFacts(is_key and any(k in _HEVC_KEY_FRAMES for k, _ in units), False, settings)
    if is_key and stream.codec == "vp9":  # After a sync code come the colours and the sizes.
        return PacketFacts(True, False, [bytes([*packet[4:8], packet[8] >> 4])])
    settings = list(_av1_sequence_headers(packet)) if is_key and stream.codec == "av1" else []
    return PacketFacts(is_key, False, settings)


def are_among(settings: list[bytes], known: bytes) -> bool:
    return all(setting.rstrip(b"\0") in known for setting in settings)


def is_disposable(stream: StreamFormat, packet: memoryview) -> bool:
    """Whether it is certain that no other frame refers to this one."""
    try:
        for unit in _nal_units(stream, packet) if stream.codec in ("h264", "hevc") else ():
            if stream.codec == "h264" and unit[0] & 31 <= _H264_IDR:
                return unit[0] == _H264_SLICE  # Its other bits rank it as a reference.
            if stream.codec == "hevc" and (kind := unit[0] >> 1 & 63) < 32:
                # Even kinds are no reference within their layer, so it must be the top one.
                return kind <= 14 and kind % 2 == 0 and unit[1] & 7 == stream.config[21] >> 3 & 7
    except IndexError:
        pass
    return False


def _nal_units(stream: StreamFormat, packet: bytes | memoryview) -> Iterator[memoryview]:
    length_bytes = (stream.config[4 if stream.codec == "h264" else 21] & 3) + 1
    view, at = memoryview(packet), 0
    while at + length_bytes < len(packet):
        size = int.from_bytes(view[at : at + length_bytes], "big")
        at += length_bytes + size
        if at > len(packet):
            raise IndexError("A unit is longer than its packet.")
        if size:
            yield view[at - size : at]


def _av1_sequence_headers(packet: bytes | memoryview) -> Iterator[bytes]:
    at = 0
    while at < len(packet):
        kind, has_extension, has_size = packet[at] >> 3 & 15, packet[at] >> 2 & 1, packet[at] & 2
        if not has_size:  # Only the last unit may lack it, and that is a picture.
            return
        at, size, shift = at + 1 + has_extension, 0, 0
        while True:
            byte = packet[at]
            at, size, shift = at + 1, size | (byte & 127) << shift, shift + 7
            if byte < 128:
                break
        if kind == _AV1_SEQUENCE_HEADER:
            yield bytes(packet[at : at + size])
        at += size
