import json

import numpy as np
import pytest

import streamdata as sd
from streamdata.errors import ConfigError, DamageError, SampleError
from streamdata.format import Encoded, Schema
from streamdata.format.text import decode_text, parse_size

FLAG = sd.Frames("bool")


def test_a_schema_survives_json():
    schema = Schema(
        {
            "faces": sd.Frames(np.uint8, [112, np.int64(112)], optional=True),
            "audio": sd.Audio(None, channels=2),
            "words": sd.Timed("float32", 300, intervals=True),
            "tokens": sd.Ragged("uint16"),
            "table": sd.Array("int64", (None, 12)),
            "text": Encoded("txt.gz"),
        }
    )
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema
    assert schema["faces"] == sd.Frames("uint8", (112, 112), optional=True)
    assert {name: (c.row_bytes, c.count) for name, c in schema.columns.items()} == {
        "faces": (12544, "faces_rows"),
        "audio": (4, "audio_samples"),
        "words": (1200, "words_rows"),
        "words.intervals": (16, "words_rows"),
        "words.valid": (1, "words_rows"),
        "tokens": (2, "tokens_rows"),
        "tokens.offsets": (8, "source_frames"),
        "table": (96, "table_rows"),
        "text": (1, "text_rows"),
    }


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (sd.Frames, [object]),
        (sd.Frames, ["U3"]),
        (sd.Frames, ["complex64"]),
        (sd.Frames, [None]),
        (sd.Ragged, ["uint8", (None, 2)]),
        (sd.Frames, ["uint8", (0,)]),
        (sd.Frames, ["uint8", (1.5,)]),
        (sd.Frames, ["uint8", (1,) * 7]),
        (sd.Array, ["uint8", (2, None)]),
        (sd.Audio, [16_000.5]),
        (sd.Audio, [16_000, 0]),
        (Encoded, ["../x"]),
    ],
)
def test_impossible_fields_are_refused(kind, arguments):
    with pytest.raises(ConfigError):
        kind(*arguments)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "dict of fields"),
        ({"x": "uint8"}, "Use sd.Frames"),
        ({"Faces": FLAG}, "must match"),
        ({"a.b": FLAG}, "must match"),
        ({"scored": FLAG}, "batch key"),
        ({"words_valid": FLAG, "words": sd.Timed("float32")}, "batch key"),
        ({"source": sd.Timed("float32")}, "source_duration"),
        ({f"f{number}": FLAG for number in range(257)}, "256 fields"),
    ],
)
def test_impossible_schemas_are_refused(fields, message):
    with pytest.raises(ConfigError, match=message):
        Schema(fields)


def test_float_audio_is_rounded_and_clipped_with_time_first():
    (mono,) = sd.Audio(8000).encode(np.array([[0.5, -1.0, 1.0, 1.6 / 32768]]))
    assert (mono.dtype, mono.tolist()) == (np.int16, [16384, -32768, 32767, 2])
    (stereo,) = sd.Audio(8000, 2).encode(np.arange(6, dtype=np.int16).reshape(2, 3))
    assert stereo.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_ragged_takes_lists_or_offsets_and_checks_what_it_reads():
    field = sd.Ragged("int32")
    value = field.decode(field.encode([[1, 2], [], [3]]))
    np.testing.assert_equal(value, {"values": [1, 2, 3], "offsets": [0, 2, 2, 3]})
    np.testing.assert_equal(field.decode(field.encode(value)), value)
    with pytest.raises(DamageError, match="offsets"):
        field.decode([value["values"], np.array([0, 9])])


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (sd.Frames("uint8"), np.zeros(2), "dtype float64"),
        (sd.Frames("uint8"), [256], "must be uint8"),
        (sd.Frames("uint8", (2,)), np.zeros((2, 3), np.uint8), r"shape \(n, 2\)"),
        (sd.Array("int8", (3,)), [1, 2], r"shape \(3,\)"),
        (sd.Audio(8000), np.array([np.nan]), "NaN"),
        (sd.Audio(8000), np.zeros(2, np.int32), "must be int16"),
        (sd.Timed("float32"), {"values": [1.0]}, "'times'"),
        (sd.Timed("float32"), {"values": [-np.inf], "times": [0]}, "false in 'valid'"),
        (sd.Ragged("int8"), {"values": [1], "offsets": [0, 2]}, "rise from 0 to 1"),
        (Encoded("txt"), "text", "bytes"),
    ],
)
def test_wrong_values_are_explained(field, value, message):
    with pytest.raises(SampleError, match=message):
        field.encode(value)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_reads_the_same_in_any_encoding(encoding):
    assert decode_text("café €".encode(encoding), "a file") == "café €"


@pytest.mark.parametrize("text", ["", "7", "BMW, a car", "ID3 é", "a+AGE-b", "日本語"])
def test_utf_8_that_looks_like_something_else_stays_as_it_is(text):
    assert decode_text(text.encode(), "a file") == text


def test_what_is_not_text_is_refused():
    with pytest.raises(sd.StreamDataError, match="a file is not text"):
        decode_text(bytes(range(8)), "a file")


def test_a_late_accent_counts():
    text = "a,b\n" * 100_000 + "café\n"
    assert decode_text(text.encode("cp1252"), "a file") == text


def test_sizes():
    sizes = [parse_size(size, "size") for size in (7, "1GB", " 1.5 kib", "2m")]
    assert sizes == [7, 10**9, 1536, 2 * 10**6]
    for size in (0, True, "1 parsec", "-1GB", float("nan")):
        with pytest.raises(ConfigError, match="size is"):
            parse_size(size, "size")
