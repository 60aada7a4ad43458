"""The kinds of field, and the arrays that each is stored as."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from streamdata.codecs import Flac, PictureCodec, canonical_spec, parse_codec
from streamdata.dtypes import dtype_of, kind_of
from streamdata.errors import ConfigError, DamageError, SampleError
from streamdata.format import values
from streamdata.format.columns import MAX_ROW_BYTES, Column

MAX_AXES = 6
STILL_FPS = 1000.0  # One frame at this rate is a still image, which is one frame at any other.
LEVELS = ("mean", "rms", "peak")  # of sound
EXTENSION = re.compile(r"[a-z0-9]{1,12}(\.gz)?")


@dataclass(frozen=True)
class Field(ABC):
    """What every kind of field offers.

    `optional` lets a sample lack the field. `codec` stores it compressed: "zstd" for any field,
    "flac" or "copy" for `Audio`, and "jpeg", "h264" or "copy" for `Frames` of pictures. Options
    follow a colon, as in "h264:crf=20,group=25".
    """

    _: KW_ONLY
    optional: bool = False
    codec: str | None = None

    def __post_init__(self) -> None:
        """Subclasses call this last, once their own options are checked."""
        object.__setattr__(self, "codec", canonical_spec(self.codec))
        column = self.columns("")[0]
        if (codec := column.codec) is None:
            return
        if isinstance(codec, Flac) and not isinstance(self, Audio):
            misfit: str | None = "it is for Audio. Use zstd"
        elif isinstance(codec, PictureCodec) and not isinstance(self, Frames):
            misfit = f"it is for Frames. Use {'flac' if isinstance(self, Audio) else 'zstd'}"
        else:
            misfit = codec.misfit(column.dtype, column.shape)
        if misfit:
            raise ConfigError(
                f"{type(self).__name__} of {column.dtype} {column.shape} can't have the codec "
                f"{codec.name}: {misfit}."
            )

    def columns(self, name: str) -> list[Column]:
        """The stored arrays, values first."""
        codec = parse_codec(self.codec, for_sound=isinstance(self, Audio)) if self.codec else None
        return [column._replace(codec=codec) for column in self._columns(name)]

    @abstractmethod
    def _columns(self, name: str) -> list[Column]: ...

    @abstractmethod
    def encode(self, value: Any) -> list[np.ndarray]:
        """A user's value as one checked array for each column."""

    def decode(self, arrays: Sequence[np.ndarray]) -> Any:
        """The inverse of `encode`."""
        return arrays[0]

    def index_columns(self, name: str) -> dict[str, str]:
        """What the index records of this field, with the Arrow type of each."""
        return {f"{name}_rows": "int64"}


@dataclass(frozen=True)
class _Typed(Field):
    dtype: Any
    shape: Any = ()

    def __post_init__(self) -> None:
        kind = type(self).__name__
        try:
            dtype = dtype_of(self.dtype)
        except (TypeError, ValueError, SyntaxError, LookupError, OverflowError):
            dtype = np.dtype(object)
        if self.dtype is None or kind_of(dtype) not in "biuf" or dtype.itemsize > 8:
            raise ConfigError(
                f"{kind} can't hold dtype {self.dtype!r}. Use bool, an integer or a float; "
                "strings go in meta."
            )
        shape = tuple(self.shape) if isinstance(self.shape, list | tuple) else (self.shape,)
        if isinstance(self, Frames):
            sizes = tuple(size for size in shape if size is not None)
        elif isinstance(self, Array):
            shape = shape or (None,)
            sizes = shape[1:] if shape[0] is None else shape
        else:
            sizes = shape
        if (
            len(shape) > MAX_AXES
            or not all(isinstance(size, int | np.integer) and size > 0 for size in sizes)
            or math.prod(map(int, sizes)) * dtype.itemsize > MAX_ROW_BYTES
        ):
            raise ConfigError(
                f"{kind} can't have shape {self.shape!r}. Give up to {MAX_AXES} positive sizes, "
                "under 2 GiB in all; only those of Frames, and an Array's first, may be None."
            )
        object.__setattr__(self, "dtype", dtype.name)
        object.__setattr__(self, "shape", tuple(size and int(size) for size in shape))
        super().__post_init__()

    def _values(self, name: str, count: str) -> Column:
        return Column(name, name, dtype_of(self.dtype), self.shape, count)


@dataclass(frozen=True)
class Frames(_Typed):
    """One row for each frame, at the sample's own `fps`: `Frames("uint8", (112, 112))`.

    A size of None differs by sample, as in `(None, None, 3)` for uncropped video. A value is an
    array, an iterator of frames, a video file's path or bytes, or an `Excerpt` of one. All
    `Frames` of a sample have the same number of rows.

    Args:
        dtype: A dtype, or its name: bool, an integer or a float, which may be bfloat16.
        shape: The shape of one row; `()` for one number a frame.
        optional: Whether a sample may lack the field.
        codec: "zstd", or for pictures "jpeg", "h264" or "copy", with any options after a colon.
    """

    def _columns(self, name: str) -> list[Column]:
        return [self._values(name, f"{name}_rows" if self.optional else "source_frames")]

    def encode(self, value: Any) -> list[np.ndarray]:
        rows = values.checked(value, self.dtype, (None, *self.shape))
        if len(rows) and not 0 < rows[0].nbytes <= MAX_ROW_BYTES:
            raise SampleError(f"has shape {rows.shape}, but a frame must hold 1 byte to 2 GiB")
        return [rows]

    def index_columns(self, name: str) -> dict[str, str]:
        (column,) = self._columns(name)
        counts = super().index_columns(name) if self.optional else {}
        return counts | ({column.sizes_column: "string"} if column.varies else {})


@dataclass(frozen=True)
class Audio(Field):
    """16-bit sound, `[N]` or `[N, channels]`: `Audio(16_000)`.

    A value is int16, or floats from -1 to 1. Beside frames, it is cut or padded to their span.
    Sound that outlasts them by over 2 s is refused.

    Args:
        rate: In hertz. With None, each sample gives its own, as `sample_rate`.
        channels: How many there are. With one, the array has no axis for them.
        optional: Whether a sample may lack the field.
        codec: "flac" or "zstd" to store it compressed. With "copy", a value may also be a file's
            path or bytes, or an `Excerpt` of one, and its own packets are stored.
    """

    rate: int | None = None
    channels: int = 1

    def __post_init__(self) -> None:
        if not (self.rate is None or values.is_count(self.rate)):
            raise ConfigError(f"Audio's rate is {self.rate!r}. Give whole hertz, or None.")
        if not (values.is_count(self.channels) and self.channels <= 256):
            raise ConfigError(f"Audio's channels is {self.channels!r}. Give 1 to 256.")
        object.__setattr__(self, "rate", self.rate and int(self.rate))
        object.__setattr__(self, "channels", int(self.channels))
        super().__post_init__()

    def _columns(self, name: str) -> list[Column]:
        shape = () if self.channels == 1 else (self.channels,)
        return [Column(name, name, np.dtype("int16"), shape, f"{name}_samples")]

    def encode(self, value: Any) -> list[np.ndarray]:
        return [values.pcm(value, self.channels)]

    def index_columns(self, name: str) -> dict[str, str]:
        rate = {f"{name}_rate": "int64"} if self.rate is None else {}
        levels = {f"{name}_{level}": "float64" for level in LEVELS}
        return {f"{name}_samples": "int64"} | rate | levels


@dataclass(frozen=True)
class Timed(_Typed):
    """Rows at irregular times, in seconds from the sample's start, with a validity mask.

    A value is `{"values": [L, ...], "times": [L], "valid": [L]}`; `valid` may be left out.
    With `intervals=True`, `"intervals": [L, 2]` takes the place of `"times"`.

    Args:
        dtype: A dtype, or its name: bool, an integer or a float, which may be bfloat16.
        shape: The shape of one row.
        intervals: Whether a row has a start and an end, rather than one time.
        optional: Whether a sample may lack the field.
        codec: "zstd" to store it compressed.
    """

    _: KW_ONLY
    intervals: bool = False

    @property
    def clock(self) -> str:
        return "intervals" if self.intervals else "times"

    def _columns(self, name: str) -> list[Column]:
        count, shape = f"{name}_rows", (2,) if self.intervals else ()
        return [
            self._values(name, count),
            Column(f"{name}.{self.clock}", name, np.dtype("float64"), shape, count),
            Column(f"{name}.valid", name, np.dtype("bool"), (), count),
        ]

    def encode(self, value: Any) -> list[np.ndarray]:
        needed = {"values", self.clock}
        if not (isinstance(value, Mapping) and needed <= set(value) <= needed | {"valid"}):
            raise SampleError(f"must be a dict of 'values', {self.clock!r} and, if any, 'valid'")
        rows = values.checked(value["values"], self.dtype, (None, *self.shape))
        shape = (len(rows), 2) if self.intervals else (len(rows),)
        times = values.checked(value[self.clock], "float64", shape, part=self.clock, cast=True)
        valid = value.get("valid", np.ones(len(rows), bool))
        valid = values.checked(valid, "bool", (len(rows),), part="valid", cast=True)
        for part, array in (("values", rows), (self.clock, times)):
            if not np.isfinite(array[valid]).all():
                raise SampleError(f"has NaN or infinite {part}. Mark those rows false in 'valid'")
        return [rows, times, valid]

    def decode(self, arrays: Sequence[np.ndarray]) -> Any:
        return dict(zip(("values", self.clock, "valid"), arrays, strict=True))

    def index_columns(self, name: str) -> dict[str, str]:
        return super().index_columns(name) | {f"{name}_duration": "float64"}


@dataclass(frozen=True)
class Ragged(_Typed):
    """A list of any length for each frame.

    A value is a list of lists, or `{"values": [V, ...], "offsets": [frames + 1]}`.

    Args:
        dtype: A dtype, or its name: bool, an integer or a float, which may be bfloat16.
        shape: The shape of one entry of a list.
        optional: Whether a sample may lack the field.
        codec: "zstd" to store it compressed.
    """

    def _columns(self, name: str) -> list[Column]:
        offsets = Column(f"{name}.offsets", name, np.dtype("int64"), (), "source_frames", extra=1)
        return [self._values(name, f"{name}_rows"), offsets]

    def encode(self, value: Any) -> list[np.ndarray]:
        shape = (None, *self.shape)
        if isinstance(value, list | tuple | np.ndarray):
            lists = [values.checked(row, self.dtype, shape) for row in value]
            flat = np.concatenate([np.empty((0, *self.shape), self.dtype), *lists])
            return [flat, np.cumsum([0, *map(len, lists)], dtype=np.int64)]
        if not (isinstance(value, Mapping) and set(value) == {"values", "offsets"}):
            raise SampleError("must be a list of lists, or a dict of 'values' and 'offsets'")
        flat = values.checked(value["values"], self.dtype, shape)
        offsets = values.checked(value["offsets"], "int64", (None,), part="offsets", cast=True)
        if not values.are_offsets(offsets, len(flat)):
            raise SampleError(f"needs offsets that rise from 0 to {len(flat)}, its count of values")
        return [flat, offsets]

    def decode(self, arrays: Sequence[np.ndarray]) -> Any:
        if not values.are_offsets(arrays[1], len(arrays[0])):
            raise DamageError("its offsets do not fit its values. Run `streamdata verify`.")
        return dict(zip(("values", "offsets"), arrays, strict=True))


@dataclass(frozen=True)
class Array(_Typed):
    """No clock: an embedding, `Array("float32", (512,))`, or a table, with shape `(None, 12)`.

    It is served whole, however the sample is cut.

    Args:
        dtype: A dtype, or its name: bool, an integer or a float, which may be bfloat16.
        shape: The shape of the whole value. A size of None differs by sample.
        optional: Whether a sample may lack the field.
        codec: "zstd" to store it compressed.
    """

    def _columns(self, name: str) -> list[Column]:
        return [self._values(name, f"{name}_rows")._replace(shape=self.shape[1:])]

    def encode(self, value: Any) -> list[np.ndarray]:
        return [values.checked(value, self.dtype, self.shape)]


@dataclass(frozen=True)
class Encoded(Field):
    """A file's bytes as they came, such as a JPEG from someone else's tar; decoded on read."""

    extension: str

    def __post_init__(self) -> None:
        if not (isinstance(self.extension, str) and EXTENSION.fullmatch(self.extension)):
            raise ConfigError(f"{self.extension!r} is not a file extension such as 'jpg'.")
        super().__post_init__()

    def _columns(self, name: str) -> list[Column]:
        return [Column(name, name, np.dtype("uint8"), (), f"{name}_rows")]

    def encode(self, value: Any) -> list[np.ndarray]:
        if not isinstance(value, bytes):
            raise SampleError(f"must be the bytes of a .{self.extension} file")
        return [np.frombuffer(value, np.uint8)]

    def decode(self, arrays: Sequence[np.ndarray]) -> Any:
        from streamdata.format.members import decode_member

        return decode_member(arrays[0].tobytes(), self.extension)
