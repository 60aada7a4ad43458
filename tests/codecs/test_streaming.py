"""Streams and datasets of coded fields, and of sizes that differ by sample."""

import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import streamdata as sd
from streamdata.codecs import PictureCodec
from streamdata.errors import ConfigError, DamageError
from streamdata.reading.source import source_for
from tests.codecs import footage
from tests.codecs.footage import flip_bit, moving, write_one
from tests.codecs.test_copying import write_video
from tests.loading.packs import MIXED_SCHEMA, digests, mixed, small, through, write_mixed
from tests.packs.forging import run

LOSSLESS = dict.fromkeys(MIXED_SCHEMA, "zstd:group=9") | {"audio": "flac", "room": "flac"}


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """Every kind of field: raw, and with lossless codecs."""
    folder = tmp_path_factory.mktemp("everything")
    sd.convert(write_mixed(folder / "raw"), folder / "coded", codec=LOSSLESS, workers=0)
    return folder / "raw", folder / "coded"


def converted(pack, out, **codecs):
    sd.convert(pack, out, codec=codecs, workers=0)
    return out


@pytest.fixture
def decoded_groups(monkeypatch):
    """The bytes of each group of pictures, as often as it is decoded."""
    calls, decode = Counter(), PictureCodec.decode_some

    def counted(codec, group, *arguments):
        calls[bytes(group)] += 1
        return decode(codec, group, *arguments)

    monkeypatch.setattr(PictureCodec, "decode_some", counted)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"fps": 12.5, "collate": "pad", "verify": True, "pool": {"gaze": "words"}},
        {"fps": 30, "shuffle_window": "300kB", "sample_rate": {"room": 12_000}},
        {"window": None, "context": 0, "on_damage": "mask", "augment": {}},
    ],
)
def test_lossless_codecs_change_no_byte_of_any_batch(everything, keys):
    (raw, coded), config = everything, mixed(**keys)
    wanted = digests(sd.Stream(raw, config))
    assert digests(sd.Stream(coded, config, layout="tar", threads=2)) == wanted
    assert digests(sd.Stream(coded, config, layout="memmap", read_ahead="20kB")) == wanted
    assert digests(through("dataset", coded, config)) == wanted


def test_a_saved_state_moves_between_a_raw_and_a_lossless_pack(everything):
    config = mixed(shuffle_window="300kB")
    for first, second in (everything, everything[::-1]):
        loader = sd.Loader(sd.Stream(first, config))
        batches = iter(loader)
        next(batches), next(batches)
        resumed = sd.Loader(sd.Stream(second, config))
        resumed.load_state_dict(loader.state_dict())
        assert digests(resumed) == digests(batches) != []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("codec", "shape"), [("h264:group=7", (24, 24)), ("h264", (25, 31, 3)), ("jpeg", (24, 24, 3))]
)
def test_lossy_batches_are_those_of_the_decoded_pack(tmp_path, codec, shape):
    coded = footage.write_tracks(tmp_path / "coded", {"faces": codec}, shape=shape)
    plain = converted(coded, tmp_path / "plain", faces="none")
    for config in [
        small(window=17, context=5),
        small(fps=8, window=5, context=0, augment={}, dtypes={"faces": "float32"}),
        sd.Config(batch_size=4, collate="pad"),
    ]:
        wanted = digests(sd.Stream(plain, config))
        assert digests(sd.Stream(coded, config, threads=2)) == wanted
        assert digests(sd.Stream(coded, config, layout="tar", read_ahead="1kB")) == wanted
        assert digests(through("dataset", coded, config)) == wanted


@pytest.mark.slow
def test_s3_the_cache_and_workers_change_nothing(tmp_path, s3_url):
    footage.write_tracks(s3_url, footage.LOSSY)
    plain, config = converted(s3_url, tmp_path / "plain", faces="none", audio="none"), small()
    wanted = digests(sd.Stream(plain, config))
    assert digests(through("loader", s3_url, config, workers=2)) == wanted
    assert digests(through("dataset", s3_url, config, layout="memmap")) == wanted
    for _ in range(2):
        assert digests(sd.Stream(s3_url, config, cache=tmp_path / "cache")) == wanted


def test_excerpts_of_reordered_video_are_served_in_any_windows(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    schema = {"x": sd.Frames("uint8", (None, None, 3), codec="copy")}
    with sd.Writer(tmp_path / "coded", schema) as writer:
        for number, (start, end) in enumerate([(0, None), (0.2, 1.1), (0.5, 0.7)]):
            writer.add(str(number), {"x": sd.Excerpt(path, start, end)})
    plain = converted(tmp_path / "coded", tmp_path / "plain", x="none")
    for window, fps in [(1, None), (7, None), (5, 10)]:
        config = sd.Config(window=window, fps=fps, batch_size=5, shuffle=True, collate="pad")
        assert digests(sd.Stream(tmp_path / "coded", config)) == digests(sd.Stream(plain, config))


@pytest.mark.parametrize("augment", [{}, {"x": {}}])
def test_a_group_is_decoded_once_for_a_batch(tmp_path, decoded_groups, augment):
    write_one(tmp_path, sd.Frames("uint8", (24, 24), codec="h264"), moving(75, (24, 24)), fps=25)
    (batch,) = sd.Stream(tmp_path, sd.Config(window=8, context=4, batch_size=20, augment=augment))
    assert len(batch["x"]) > 6
    assert list(decoded_groups.values()) == [1, 1, 1]


def test_frames_that_a_lower_rate_skips_are_not_decoded(tmp_path, decoded_groups):
    write_one(tmp_path, sd.Frames("uint8", (24, 24), codec="jpeg"), moving(50, (24, 24)), fps=25)
    (batch,) = sd.Stream(tmp_path, sd.Config(fps=5, batch_size=1))
    assert batch["x"].shape[1] == decoded_groups.total() == 10


@pytest.mark.parametrize(
    ("source", "codec"), [("h264", "h264"), ("h264", "copy"), ("hevc", "copy")]
)
def test_a_clip_skips_the_frames_before_it_that_nothing_refers_to(tmp_path, source, codec):
    path = write_video(tmp_path / "a.mp4", source, frames=12)
    pack = write_one(tmp_path / "pack", sd.Frames("uint8", (64, 80), codec=codec), path)
    frames = sd.Dataset(pack, sd.Config(window=1, batch_size=1))
    np.testing.assert_array_equal([frames[n]["x"][0] for n in range(12)], pack[0]["x"])
    request = sd.stages.RowRequest("x", np.array([0]), 8, 9)
    (source := source_for(pack.reader, [request], "raise")).arrays(request)
    assert source.tally["frames_decoded"] == 4  # frames 0, 4, 2 and 8


def test_decoded_rows_do_not_wait_for_stages(tmp_path):
    field = sd.Frames("uint8", (128, 128), codec="h264")
    write_one(tmp_path, field, np.zeros((768, 128, 128), np.uint8), fps=25)
    config = sd.Config(window=12, batch_size=64, augment={"x": {"effects": ["mirror"]}})
    stream = sd.Stream(tmp_path, config, threads=1)
    tracemalloc.start()
    (batch,) = stream
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * batch["x"].numel()  # Buffers come in powers of two.


@pytest.mark.parametrize(("name", "row"), [("faces", 15), ("audio", 9000)])
def test_a_damaged_group_raises_or_is_masked(tmp_path, name, row):
    footage.write_tracks(tmp_path, footage.LOSSY)
    config = sd.Config(window=7, batch_size=4, collate="pad", on_damage="mask")
    sound = list(sd.Stream(tmp_path, config))
    flip_bit(sd.open(tmp_path), "clip:2", name, row)
    for front in ("stream", "dataset"):
        with pytest.raises(DamageError, match=f"'{name}' of sample 'clip:2'"):
            list(through(front, tmp_path, config.replace(on_damage="raise")))
    hit = []
    for read_ahead in ("1kB", "1MB"):
        stream = sd.Stream(tmp_path, config, read_ahead=read_ahead)
        for found, wanted in zip(stream, sound, strict=True):
            bad = found["damaged"]
            assert not found[name][bad].any() and not found["scored"][bad].any()
            assert found[name][~bad].equal(wanted[name][~bad])
            hit += [found["sample_id"][at] for at in bad.nonzero().flatten()]
    assert hit == ["clip:2"] * 4  # Two chunks need that group.


def config_option(folder, **keys):
    (folder / "config.json").write_text(json.dumps(keys))
    return ["--config", folder / "config.json"]


def test_plan_and_preview_know_coded_fields(tmp_path):
    pack = sd.open(footage.write_tracks(tmp_path / "pack", footage.LOSSY))
    options = config_option(tmp_path, batch_size=6, collate="pad", fields=["faces"])
    facts = json.loads(run("plan", pack.url, *options, "--json").output)
    stored = sum(len(footage.stored_file(pack, n, "faces")) for n in range(len(pack)))
    assert 0.6 * stored < facts["bytes_stored"] <= stored
    assert facts["largest_batch"]["bytes"] == 6 * 24 * 24 * max(len(s["faces"]) for s in pack)
    for more in ([], options):
        assert run("preview", pack.url, "--out", tmp_path / "page.html", *more).exit_code == 0


SHAPES = [(2, 10, 12), (1, 10, 31), (3, 10, 12), None]


def write_sizes(url, codec, numbers=range(4), shape=(None, 10, None)):
    schema = {"x": sd.Frames("uint8", shape, codec=codec, optional=True), "y": sd.Frames("uint8")}
    with sd.Writer(url, schema, layout="both") as writer:
        for n in numbers:
            x = SHAPES[n] and moving(9 + n, SHAPES[n], n)
            writer.add(f"s{n}", {"x": x, "y": np.ones(9 + n, np.uint8)}, fps=25)
    return url


@pytest.mark.parametrize("codec", [None, "zstd", "h264:crf=0"])
@pytest.mark.parametrize("keys", [{}, {"fps": 25, "dtypes": {"x": "int16"}, "verify": True}])
def test_a_batch_pads_sizes_that_differ_and_gives_them(tmp_path, codec, keys):
    write_sizes(tmp_path, codec)
    config, wanted = sd.Config(batch_size=4, collate="pad", **keys), np.zeros((4, 12, 3, 10, 31))
    for n, (speakers, _, width) in enumerate(SHAPES[:3]):
        wanted[n, : 9 + n, :speakers, :, :width] = moving(9 + n, SHAPES[n], n)
    for front in ("stream", "dataset"):
        (batch,) = through(front, tmp_path, config)
        np.testing.assert_array_equal(batch["x"], wanted)
        assert batch["x_sizes"].tolist() == [*map(list, SHAPES[:3]), [0, 10, 0]]
    assert sd.Dataset(tmp_path, config)[1]["x"].shape == (10, 1, 10, 31)
    alone = config.replace(batch_size=1)
    assert digests(through("dataset", tmp_path, alone)) == digests(sd.Stream(tmp_path, alone))
    options = config_option(tmp_path, batch_size=4, collate="pad")
    facts = json.loads(run("plan", tmp_path, *options, "--json").output)
    assert facts["largest_batch"]["fields"]["x"] == wanted.size


def test_packs_that_differ_in_such_sizes_or_in_codec_share_a_stream(tmp_path):
    config = sd.Config(batch_size=3, window=5, collate="pad", shuffle=True, where="source_frames>9")
    parts = [
        write_sizes(tmp_path / "a", "h264:crf=0", [0, 1]),
        write_sizes(tmp_path / "b", None, [2], SHAPES[2]),
        write_sizes(tmp_path / "c", "zstd", [3], (5, 10, 5)),
    ]
    whole = write_sizes(tmp_path / "whole", None)
    for checked in (config, config.replace(verify=True)):
        assert digests(sd.Stream(parts, checked)) == digests(sd.Stream(whole, checked))
    assert "x_sizes" in next(iter(sd.Stream(parts[1:], config)))
    with pytest.raises(ConfigError, match="differ by sample"):
        sd.Stream(parts, config.replace(normalize={"x": "zscore"}, stats="fit"))
