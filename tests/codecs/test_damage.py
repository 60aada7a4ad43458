"""Damaged and forged groups."""

from collections import defaultdict

import numpy as np
import pytest

import streamdata as sd
from streamdata.codecs import CodedFile, parse_codec
from streamdata.codecs.video import group_header
from streamdata.errors import DamageError
from streamdata.packs.integrity.repairing import repair
from streamdata.packs.integrity.verifying import verify
from tests.codecs import footage
from tests.codecs.footage import flip_bit, moving, tone
from tests.packs import writing

ROWS = {
    "h264": moving(12, (32, 32)),
    "jpeg:group=12": moving(12, (32, 32, 3)),
    "zstd": moving(12, (32, 32)),
    "flac": tone(8000),
}


def decode(codec, group, like, shape):
    return parse_codec(codec).decode(memoryview(group), like.dtype, shape, defaultdict(float))


def only_group(codec):
    file = parse_codec(codec).encode(ROWS[codec], 16_000 if codec == "flac" else 25)
    (size,) = file.groups["bytes"].tolist()
    return file.data[-size:].tobytes()


@pytest.mark.parametrize(
    ("name", "codec"), [("faces", "h264"), ("faces", "jpeg"), ("faces", "zstd"), ("audio", "flac")]
)
def test_a_flipped_bit_is_an_error_that_names_the_sample_and_is_repaired(tmp_path, name, codec):
    footage.write_tracks(tmp_path, {name: codec})
    before, pack = writing.digests(tmp_path), sd.open(tmp_path)
    flip_bit(pack, "clip:2", name, 15)
    with pytest.raises(DamageError, match=rf"'{name}' of sample 'clip:2' in .*checksum"):
        pack["clip:2"]
    assert [damage.samples for damage in verify(tmp_path).damage] == [["clip:2"]]
    assert repair(tmp_path).damage == []
    assert writing.digests(tmp_path) == before


@pytest.mark.parametrize(
    ("layout", "lost"),
    [("tar", "*index*"), ("memmap", "*/index.json"), ("memmap", "*.parquet"), ("both", "*.tar")],
)
def test_lost_files_are_rebuilt_with_their_groups(tmp_path, layout, lost):
    for name in ("whole", "hurt"):
        footage.write_tracks(tmp_path / name, footage.LOSSY, layout=layout)
    for path in (tmp_path / "hurt").glob(lost):
        path.unlink()
    assert verify(tmp_path / "hurt").damage
    assert repair(tmp_path / "hurt").damage == []
    writing.assert_same_samples(sd.open(tmp_path / "hurt"), sd.open(tmp_path / "whole"))


@pytest.mark.parametrize("codec", ROWS)
def test_a_group_of_other_sizes_or_counts_than_the_index_says_is_refused(codec):
    rows, group = ROWS[codec], only_group(codec)
    count, *row_shape = rows.shape
    other_row = (row_shape[0] + 2, *row_shape[1:]) if row_shape else (2,)
    for shape in [(count + 1, *row_shape), (count, *other_row), (1000 * count, *row_shape)]:
        with pytest.raises(DamageError):
            decode(codec, group, rows, shape)
    with pytest.raises(DamageError):
        decode(codec, group[: len(group) // 2], rows, rows.shape)
    assert footage.psnr(decode(codec, group, rows, rows.shape), rows) > 30  # It still works.


@pytest.mark.parametrize("codec", ["h264", "jpeg:group=12"])
@pytest.mark.parametrize("side", [16, 40])
def test_packets_of_other_sizes_than_their_header_says_are_refused(codec, side):
    rows, group = ROWS[codec], only_group(codec)
    header, start = group_header.parse(memoryview(group))
    forged = header._replace(stream=header.stream._replace(width=side, height=side))
    with pytest.raises(DamageError, match="decodes to"):
        decode(codec, forged.to_bytes() + group[start:], rows, (12, side, side, *rows.shape[3:]))


@pytest.mark.parametrize("codec", ROWS)
def test_any_bytes_decode_or_raise_and_leave_the_decoder_sound(codec):
    rows, group, rng = ROWS[codec], only_group(codec), np.random.default_rng(0)
    wanted, refused = decode(codec, group, rows, rows.shape), 0
    for _ in range(150):
        forged = np.frombuffer(group, np.uint8).copy()
        reach = rng.choice([40, 200, len(group)])
        forged[rng.integers(0, reach, 3)] = rng.integers(0, 256, 3)
        try:
            decode(codec, forged.tobytes(), rows, rows.shape)
        except DamageError:
            refused += 1
        np.testing.assert_array_equal(decode(codec, group, rows, rows.shape), wanted)
    assert refused > 30


def test_groups_that_do_not_add_up_are_refused_when_the_pack_opens(tmp_path, monkeypatch):
    honest = CodedFile.of

    def forged(*arguments):
        file = honest(*arguments)
        file.groups["rows"][0] += 1
        return file

    monkeypatch.setattr(CodedFile, "of", forged)
    footage.write_tracks(tmp_path, footage.LOSSY, range(1))
    with pytest.raises(DamageError, match="do not add up"):
        sd.open(tmp_path)


def test_convert_names_a_damaged_sample_or_skips_it(tmp_path):
    flip_bit(sd.open(footage.write_tracks(tmp_path / "in", footage.LOSSY)), "clip:1", "faces", 3)
    options = {"codec": {"faces": "none"}, "workers": 0}
    with pytest.raises(DamageError, match="clip:1"):
        sd.convert(tmp_path / "in", tmp_path / "out", **options)
    assert sd.convert(tmp_path / "in", tmp_path / "out", skip_bad=True, **options).skipped == 1
