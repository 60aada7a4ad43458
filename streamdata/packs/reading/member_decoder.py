"""torchcodec's decoders on the files that a pack stores."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdata.errors import ConfigError, SampleError, suggest
from streamdata.format import Encoded, Schema, torchcodec_loader
from streamdata.reading.reader import RowReader
from streamdata.storage.range_stream import RangeStream

_VIDEO = ("mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "ts", "flv", "ogv", "wmv")
_SOUND = ("flac", "wav", "mp3", "ogg", "opus", "m4a", "aac")
_REQUEST_BYTES = 256 << 10


def open_decoder(
    reader: RowReader, schema: Schema, sample: int, name: str, options: Mapping[str, Any]
) -> Any:
    """See `Pack.decoder`."""
    if name not in schema:
        raise ConfigError(f"The pack has no field {name!r}. {suggest(str(name), schema)}")
    field, codec, sample_id = schema[name], schema.columns[name].codec, reader.ids[sample].as_py()
    extension = codec.extension if codec else field.extension if isinstance(field, Encoded) else ""
    if extension not in _VIDEO + _SOUND:
        raise ConfigError(
            f"Field {name!r} is not stored as a video or sound file, so it has no decoder. Read "
            f"it with pack[{sample_id!r}], or convert it to the codec h264 or flac."
        )
    number, start, stop = (int(part[0]) for part in reader.locate_whole(name, np.array([sample])))
    if number < 0:
        raise SampleError(f"Sample {sample_id!r} has no {name!r}.")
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
        # Our files have a constant rate, so this mode is exact, and reads no more than it must.
        decoder = decoders.VideoDecoder(file, seek_mode="approximate", **options)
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
