"""torchcodec's decoders on the files that a pack stores."""

import io
import wave
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdata.batch.requests import RowRequest
from streamdata.codecs import SoundCopy
from streamdata.errors import ConfigError, SampleError, suggest
from streamdata.format import Encoded, Schema, torchcodec_loader
from streamdata.reading.reader import RowReader
from streamdata.reading.source import source_for
from streamdata.storage.range_stream import RangeStream

_VIDEO = ("mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "ts", "flv", "ogv", "wmv")
_SOUND = ("flac", "wav", "mp3", "ogg", "opus", "m4a", "aac")
_REQUEST_BYTES = 256 << 10


def open_decoder(
    reader: RowReader,
    schema: Schema,
    sample: int,
    row: Mapping[str, Any],
    name: str,
    options: Mapping[str, Any],
) -> Any:
    """See `Pack.decoder`. `row` is the sample's in the index."""
    if name not in schema:
        raise ConfigError(f"The pack has no field {name!r}. {suggest(str(name), schema)}")
    field, codec, sample_id = schema[name], schema.columns[name].codec, reader.ids[sample].as_py()
    extension = codec.extension if codec else field.extension if isinstance(field, Encoded) else ""
    if extension not in _VIDEO + _SOUND and not isinstance(codec, SoundCopy):
        raise ConfigError(
            f"Field {name!r} is not stored as a video or sound file, so it has no decoder. Read "
            f"it with pack[{sample_id!r}], or convert it to the codec h264 or flac."
        )
    number, start, stop = (int(part[0]) for part in reader.locate_whole(name, np.array([sample])))
    if number < 0:
        raise SampleError(f"Sample {sample_id!r} has no {name!r}.")
    if isinstance(codec, SoundCopy):  # Only we can read its packets.
        request = RowRequest(name, np.array([sample]))
        (sound,) = source_for(reader, [request], "raise").arrays(request)
        rate = getattr(field, "rate", None) or row[f"{name}_rate"]
        return torchcodec_loader.decoders().AudioDecoder(_wav(sound, rate), **options)
    if url := reader.source_url(name, sample):
        raise ConfigError(
            f"{name!r} of sample {sample_id!r} lies in place, in {url}. Give that file to "
            "torchcodec, or copy the pack with `streamdata convert`."
        )
    data = reader.files[number]

    def fill(at: int, out: np.ndarray) -> None:
        data.store.read(data.file, start + at, start + at + len(out), out)

    file = io.BufferedReader(RangeStream(stop - start, fill), _REQUEST_BYTES)

    decoders = torchcodec_loader.decoders()
    try:
        if extension in _SOUND:
            return decoders.AudioDecoder(file, **options)
        if not codec or options.keys() & {"seek_mode", "custom_frame_mappings"}:
            return decoders.VideoDecoder(file, **options)
        # At a constant rate this mode is exact, and reads no more than it must.
        decoder = decoders.VideoDecoder(file, seek_mode="approximate", **options)
        if abs(decoder.metadata.average_fps / (row["source_fps"] or 25) - 1) > 1e-3:
            file.seek(0)  # A copy whose rate varies has other frames than its rows.
            return decoders.VideoDecoder(file, **options)
        # But it counts the frames that an excerpt hides.
        decoder._num_frames = frames = int(reader.extents[name].rows[sample])
        # Older versions derive the first of these from the second.
        vars(decoder.metadata).update(num_frames=frames, num_frames_from_header=frames)
        return decoder
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SampleError(
            f"torchcodec can't open {name!r} of sample {sample_id!r} in {data.path}: {cause}."
        ) from None


def _wav(sound: np.ndarray, rate: int) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((sound.shape[1] if sound.ndim > 1 else 1, 2, rate, len(sound), "NONE", ""))
        writer.writeframes(sound.tobytes())
    return file.getvalue()
