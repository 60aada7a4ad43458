import dataclasses
import subprocess
import sys
import threading

import numpy as np
import pytest
import webdataset as wds

import streamdata as sd
from streamdata.errors import ConfigError, PackError, SampleError
from streamdata.packs.writing.file_names import is_ours, shard_name
from tests.packs.writing import (
    SCHEMA,
    add,
    assert_same_fields,
    assert_same_samples,
    assert_sound,
    digests,
    ids,
    sample,
    write,
)

ODD_IDS = ["a.1", "a.2", "a_1", "A_1", "x/../y", "--q", "é" * 300, "./ \n"]


def test_every_kind_of_field_comes_back_from_both_layouts(tmp_path):
    url = tmp_path / "pack"
    write(url, range(9), layout="both", shard_size="40kB", attrs={"by": ["x"]})
    memmaps, tars = sd.open(url, layout="memmap"), sd.open(url, layout="tar")
    assert_same_samples(memmaps, tars)
    for number in range(9):
        assert_same_fields(tars[f"clip:{number}"], sample(number).fields)
        assert tars.meta(number).items() >= sample(number).meta.items()
    assert tars.attrs == {"by": ["x"]}
    assert_sound(url)


def test_the_same_input_gives_the_same_bytes_anywhere(tmp_path, s3_url):
    first, second = (write(u, range(6), layout="both") for u in (tmp_path / "a", s3_url))
    assert digests(first) == digests(second)


def test_shard_size_bounds_files_and_changes_no_sample(tmp_path):
    small = write(tmp_path / "small", range(20), layout="tar", shard_size=50_000)
    sizes = [path.stat().st_size for path in small.glob("*.tar")]
    assert len(sizes) > 4 and max(sizes) <= 50_000
    assert_same_samples(sd.open(small), sd.open(write(tmp_path / "one", range(20))))
    assert len(list(write(tmp_path / "tiny", range(3), shard_size=1).glob("shard-*"))) == 3


@pytest.mark.slow
def test_long_meta_ends_a_shard_before_its_index_is_too_large_to_read(tmp_path):
    with sd.Writer(tmp_path, SCHEMA) as writer:
        for number in range(3):
            add(writer, sample(number, text="x" * (25 << 20)))
    assert [shard.samples for shard in sd.open(tmp_path).manifest.shards] == [2, 1]


def test_shard_names_sort_in_sample_order():
    names = [shard_name(1, 0, number) + ".tar" for number in (0, 9_999, 10_000, 10_001, 123_456)]
    assert names == sorted(set(names)) and all(map(is_ours, names))


def changed(**parts):
    made = sample(1, "bad")
    fields = made.fields | parts.pop("fields", {})
    return dataclasses.replace(made, fields=fields, **parts)


EMPTY = {"faces": np.zeros((0, 8, 8), "uint8"), "labels": [], "tokens": [], "boxes": None}
REFUSALS = {
    "'clip:0' is already": changed(id="clip:0"),
    "'bad'.*'faces' has shape": changed(fields={"faces": np.zeros((3, 8, 9), "uint8")}),
    "'bad'.*'vector' has dtype float32": changed(fields={"vector": np.zeros(5, "float32")}),
    "'bad'.*frame counts differ": changed(fields={"labels": np.zeros(99, "uint8")}),
    "'bad'.*is empty": changed(fields=EMPTY),
    "'bad'.*'audio' is missing": changed(fields={"audio": None}),
    "'bad'.*Did you mean 'faces'\\?$": changed(fields={"face": 1}),
    "'bad'.*NaN": changed(fields={"audio": np.array([np.nan])}),
    "'bad'.*fps is -1": changed(fps=-1),
    "'bad'.*without fps": changed(fps=None),
    "'bad'.*'number' is a string": changed(meta={"number": "one"}),
    "'bad'.*'tags' is a list": changed(meta={"tags": [1]}),
    "'bad'.*kept for the index": changed(meta={"audio_rms": 1}),
    "non-empty string": changed(id=""),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refused_sample_is_named_and_leaves_no_trace(tmp_path, message):
    with sd.Writer(tmp_path / "pack", SCHEMA, layout="both") as writer:
        add(writer, sample(0))
        with pytest.raises(SampleError, match=message):
            add(writer, REFUSALS[message])
        add(writer, sample(1))
    assert digests(tmp_path / "pack") == digests(write(tmp_path / "clean", [0, 1], layout="both"))


def test_audio_is_rounded_and_fitted_to_the_frames(tmp_path):
    schema = {"labels": sd.Frames("uint8"), "audio": sd.Audio(None)}
    with sd.Writer(tmp_path, schema) as writer:
        for name, audio in {"short": [1.0, -1.0, 0.5], "long": np.arange(9, dtype="int16")}.items():
            writer.add(name, {"labels": [0, 1], "audio": audio}, fps=2, sample_rate=4)
    pack = sd.open(tmp_path)
    assert pack["short"]["audio"].tolist() == [32767, -32768, 16384, 0]
    assert pack["long"]["audio"].tolist() == [0, 1, 2, 3]


def test_what_would_be_lost_in_storing_is_refused(tmp_path):
    with sd.Writer(tmp_path, {"x": sd.Frames("float16"), "audio": sd.Audio(16_000)}) as writer:
        at_48_khz = {"x": [0] * 50, "audio": np.ones(96_000, "int16")}
        with pytest.raises(SampleError, match=r"'audio' lasts 6\.00 s at 16000 Hz, but .* 2\.00 s"):
            writer.add("a", at_48_khz, fps=25)
        with pytest.raises(SampleError, match="too large for float16"):
            writer.add("a", {"x": [1e6], "audio": [0.0]}, fps=25)
        writer.add("a", {"x": [float("inf"), 0.1], "audio": [0.0]}, fps=25)


def test_odd_ids_stay_distinct_in_stock_webdataset_and_tar(tmp_path):
    with sd.Writer(tmp_path / "pack", SCHEMA, layout="tar") as writer:
        for number, name in enumerate(ODD_IDS):
            add(writer, sample(number, name))
    assert ids(tmp_path / "pack") == ODD_IDS
    (shard,) = (tmp_path / "pack").glob("*.tar")
    read = list(wds.WebDataset([str(shard)], shardshuffle=False).decode())
    assert [found["json"]["sample_id"] for found in read] == ODD_IDS

    (folder := tmp_path / "extracted").mkdir()
    subprocess.run(["tar", "-xf", shard, "-C", folder], check=True)
    assert len({path.name.lower() for path in folder.glob("*.json")}) == len(ODD_IDS)
    for number, found in enumerate(read):
        fields = sample(number).fields
        np.testing.assert_array_equal(found["tokens.offsets.npy"], fields["tokens"]["offsets"])
        extracted = np.load(folder / f"{found['__key__']}.faces.npy")
        np.testing.assert_array_equal(extracted, fields["faces"])


def test_nothing_is_overwritten_unasked(tmp_path):
    url = tmp_path / "pack"
    before = digests(write(url, range(2)))
    with pytest.raises(PackError, match="already a pack"):
        sd.Writer(url, SCHEMA)
    assert digests(url) == before
    assert ids(write(url, [5], overwrite=True, layout="tar")) == ["clip:5"]
    assert_sound(url)


def test_a_folder_of_other_things_is_refused_even_with_overwrite(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(PackError, match=r"thesis\.txt"):
        sd.Writer(tmp_path, SCHEMA, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_leaves_the_earlier_pack_alone(tmp_path, error):
    before = digests(write(tmp_path, range(2)))
    with pytest.raises(error), sd.Writer(tmp_path, SCHEMA, overwrite=True, shard_size=1) as writer:
        for number in range(3):
            add(writer, sample(number))
        raise error
    for thread in threading.enumerate():
        if thread.name == "streamdata-release":  # Ctrl-C does not wait for a slow disk.
            thread.join()
    assert digests(tmp_path) == before and not list(tmp_path.rglob(".*"))
    with pytest.raises(PackError, match="stopped by an error"):
        add(writer, sample(9))


def test_an_empty_pack_opens_and_can_grow(tmp_path):
    assert ids(write(tmp_path, [], layout="both")) == []
    assert ids(write(tmp_path, [1], append=True)) == ["clip:1"]


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "zip"},
        {"shard_size": "big"},
        {"attrs": {"a": {1}}},
        {"append": 1, "overwrite": 1},
    ],
)
def test_bad_options_are_refused_and_hold_no_lock(tmp_path, options):
    with pytest.raises(ConfigError):
        sd.Writer(tmp_path, SCHEMA, **options)
    assert ids(write(tmp_path, [0])) == ["clip:0"]


PEAK_MEMORY = """
import resource, sys
import numpy as np, s3fs
from streamdata import Frames, Writer, convert

def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

start, faces = peak(), np.ones((400, 112, 112), "uint8")
with Writer(sys.argv[1], {"faces": Frames("uint8", (112, 112))}, shard_size="1TB") as writer:
    for number in range(70):
        writer.add(str(number), {"faces": faces + number})
convert(sys.argv[1], sys.argv[2], to="tar", shard_size="1TB")
print(peak() - start)
"""


@pytest.mark.slow
def test_a_shard_of_350_mb_is_written_and_converted_in_little_memory(tmp_path, s3_url):
    # Through a shell that forks, since a child's peak starts from that of its parent.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", PEAK_MEMORY, tmp_path, s3_url]
    assert int(subprocess.check_output(command)) < 250e6
    assert sd.open(s3_url)["69"]["faces"].min() == 70
