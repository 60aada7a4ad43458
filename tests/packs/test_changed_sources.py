"""A resumed job gives the pack that a fresh one would, also if source files have changed."""

import contextlib
import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import streamdata as sd
from streamdata.errors import StorageError
from streamdata.packs.jobs.tars.indexing import index_tars
from streamdata.packs.writing.transaction import Transaction
from streamdata.storage import Store
from tests.clips.files import RATE, column, noise, sound
from tests.packs import forging
from tests.packs.version4 import make_tracks, write_version4
from tests.packs.writing import digests, shard_times
from tests.pinned import sources
from tests.sources.commands import run
from tools.lerobot_corpus import write_dataset
from tools.services.proxy import Proxy

pytestmark = pytest.mark.filterwarnings("ignore:Some source files may have changed")
AUDIO = {"audio": sd.Audio(RATE)}


@contextlib.contextmanager
def stopped():
    """A job in here finishes every shard, and fails just before its commit."""

    def fail(*_):
        raise StorageError("The job was stopped.")

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(StorageError):
        patch.setattr(Transaction, "commit_samples", fail)
        yield


def put(root, files):
    store = Store(root)
    for name, content in files.items():
        store.write_bytes(name, content.encode() if isinstance(content, str) else content)


def clip_files(count, seed=0):
    """With another seed, each file has other content of the same size."""
    waves = {f"{n // 2}/{n}.wav": sound(noise([n, seed])) for n in range(count)}
    return waves | {f"{n // 2}/{n}.txt": f"words {n} {seed}" for n in range(count)}


def lerobot(root):
    write_dataset(root, (3, 4), lambda *_: np.zeros((32, 32, 3), np.uint8), version="v2.1")
    return ["pack", "lerobot", root]


@pytest.mark.slow
@pytest.mark.parametrize(
    "write",
    [
        *(sources.ava_clips, sources.ava_videos, sources.manifest, sources.manifest_of_videos),
        *(sources.meld, sources.meld_listed, sources.features, sources.events, lerobot),
    ],
    ids=lambda write: write.__name__,
)
def test_every_file_of_every_source_is_watched(write, tmp_path):
    root, out = tmp_path / "corpus", tmp_path / "pack"

    def shards():
        with stopped():
            assert "was stopped" in run(*command, out, "--shard-size", 1).output
        return shard_times(out)

    command = write(root)[1:]
    before = shards()
    assert shards() == before
    is_table = (".csv", ".jsonl", ".json")  # What a table says is part of the items.
    files = [path for path in root.rglob("*") if path.is_file() and path.suffix not in is_table]
    for path in {(path.parent, path.suffix): path for path in sorted(files)}.values():
        os.utime(path, (0, path.stat().st_mtime - 1))
        after = shards()
        assert after != before, path
        before = after


@pytest.mark.slow
@pytest.mark.parametrize("form", ["folder", "table", "tar", "tgz"])
@pytest.mark.parametrize("changed", ["1/3.wav", "1/3.txt"])
def test_changed_clips_are_packed_again(url, tmp_path, monkeypatch, form, changed):
    def save(files):
        if form in ("tar", "tgz"):
            members = [(name, c.encode() if isinstance(c, str) else c) for name, c in files.items()]
            data = forging.tar_bytes(sorted(members))
            put(url, {f"a.{form}": gzip.compress(data) if form == "tgz" else data})
        else:
            put(url, {name: files[name] for name in files if files[name] != saved.get(name)})
        saved.update(files)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files, saved, out = clip_files(6), {}, tmp_path / "out"
    source = {"folder": url, "table": f"{url}/clips.csv"}.get(form, f"{url}/a.{form}")
    save(files)
    if form == "table":
        put(url, {"clips.csv": "path\n" + "\n".join(n for n in files if n.endswith("wav"))})
    with stopped():
        run("clips", source, out, "--shard-size", 1)
    before = shard_times(out)
    save(files | {changed: clip_files(6, seed=1)[changed]})

    assert run("clips", source, out, "--shard-size", 1).exit_code == 0
    pack, is_sound = sd.open(out), changed.endswith("wav")
    np.testing.assert_array_equal(pack["1/3"]["audio"], noise([3, int(is_sound)]))
    assert column(pack, "text")["1/3"] == f"words 3 {int(not is_sound)}"
    kept = len(shard_times(out).items() & before.items())
    assert (len(before), kept) == (6, 0 if form in ("tar", "tgz") else 3)


@pytest.mark.slow
def test_on_s3_a_resumed_job_asks_for_a_listing_and_not_for_each_file(s3_url, tmp_path, minio):
    put(s3_url, clip_files(40))
    paths = [f"{s3_url}/{name}" for name in clip_files(40) if name.endswith("wav")]

    def make(path):
        with Store(path.rpartition("/")[0]).open(path.rpartition("/")[2]) as file:
            return sd.Sample(path, {"audio": soundfile.read(file, dtype="int16")[0]})

    with Proxy(minio.endpoint) as proxy:
        options = minio.options(proxy.endpoint)
        words = [f"--storage-option={key}={value}" for key, value in options.items()]
        with stopped():
            run("clips", s3_url, tmp_path / "clips", *words)
        proxy.reset()
        assert run("clips", s3_url, tmp_path / "clips", *words).exit_code == 0
        assert not [request for request in proxy.log if request.path.endswith(".txt")]

        proxy.reset()
        with stopped():
            sd.build(paths, make, AUDIO, tmp_path / "own", storage_options=options, progress=False)
        put(s3_url, {"1/3.wav": sound(noise(99))})
        sd.build(paths, make, AUDIO, tmp_path / "own", storage_options=options, progress=False)
        assert proxy.requests == 2
    np.testing.assert_array_equal(sd.open(tmp_path / "own")[3]["audio"], noise(99))


def test_a_skipped_file_that_has_come_back_is_packed(url, tmp_path):
    files = {"clips.csv": "path\na.wav\nb.wav\n", "a.wav": sound(noise(0))}
    put(url, files)
    with stopped():
        run("clips", f"{url}/clips.csv", tmp_path / "out", "--skip-bad")
    put(url, {"b.wav": sound(noise(1))})
    result = run("clips", f"{url}/clips.csv", tmp_path / "out", "--skip-bad")
    assert "Wrote 2 samples" in result.output


def test_a_skipped_ava_video_that_has_come_back_is_packed(tmp_path):
    command = [*sources.ava_videos(tmp_path / "ava")[1:], tmp_path / "out", "--skip-bad"]
    video = next(tmp_path.rglob("vid_b.*"))
    video.rename(tmp_path / "away")
    with stopped():
        run(*command)
    (tmp_path / "away").rename(video)
    assert "Wrote 3 samples" in run(*command).output


def read_wave(path):
    return soundfile.read(path, dtype="int16")[0]  # It opens the file in C, unseen by Python.


ITEMS = {
    "path": (lambda path: path, lambda item: item),
    "text": (str, Path),
    "tuple": (lambda path: (7, str(path)), lambda item: Path(item[1])),
    "dict": (lambda path: {"files": [path]}, lambda item: item["files"][0]),
    "folder": (lambda path: str(path.parent), lambda item: next(Path(item).glob("*.wav"))),
}


@pytest.mark.parametrize("kind", [*ITEMS, "declared"])
@pytest.mark.parametrize("changed", ["wav", "txt"])
def test_build_watches_the_paths_in_its_items_and_the_files_that_make_opens(
    tmp_path, kind, changed
):
    root, out = tmp_path / "corpus", tmp_path / "pack"
    for n in range(4):
        put(root, {f"{n}/{n}.wav": sound(noise(n)), f"{n}/{n}.txt": f"words {n} 0"})
    item_of, path_of = ITEMS.get(kind, (lambda path: path.stem, lambda n: root / n / f"{n}.wav"))

    def make(item):
        path = path_of(item)
        with tempfile.NamedTemporaryFile() as scratch:
            Path(scratch.name).read_bytes()
        meta = {"text": path.with_suffix(".txt").read_text()}
        return sd.Sample(path.stem, {"audio": read_wave(path)}, meta=meta)

    def build(url):
        files = {"files": lambda n: [root / n]} if kind == "declared" else {}
        items = map(item_of, sorted(root.rglob("*.wav")))
        sd.build(items, make, AUDIO, url, shard_size=1, unit_size=2, progress=False, **files)

    with stopped():
        build(out)
    before = shard_times(out)
    put(root, {f"1/1.{changed}": clip_files(2, seed=1)[f"0/1.{changed}"]})
    with pytest.warns(UserWarning, match=f"changed since the last run, such as {root}/1"):
        build(out)
    build(tmp_path / "fresh")
    assert digests(out) == digests(tmp_path / "fresh")
    assert len(shard_times(out).items() & before.items()) == 3


def test_a_folder_that_all_items_name_is_not_watched(tmp_path):
    def build():
        items = [(tmp_path / "corpus", number) for number in range(3)]
        make = lambda item: sd.Sample(str(item[1]), {"audio": noise(item[1])})  # noqa: E731
        sd.build(items, make, AUDIO, tmp_path / "pack", progress=False)

    put(tmp_path / "corpus", {"a": "1"})
    with stopped():
        build()
    before = shard_times(tmp_path / "pack")
    put(tmp_path / "corpus", {"b": "2"})
    build()
    assert before and shard_times(tmp_path / "pack") == before


@pytest.mark.slow
@pytest.mark.parametrize("job", ["append", "extend"])
def test_growing_a_pack_in_workers_notices_a_changed_file(tmp_path, job):
    def make(name):
        return sd.Sample(name, fields, meta={"text": (tmp_path / f"{name}.txt").read_text()})

    def grow():
        if job == "append":
            sd.build(["b"], make, AUDIO, tmp_path / "pack", append=True, workers=2, progress=False)
        else:
            sd.extend(tmp_path / "pack", make, workers=2, progress=False)

    name, fields = ("b", {"audio": noise(1)}) if job == "append" else ("a", {})
    with sd.Writer(tmp_path / "pack", AUDIO) as writer:
        writer.add("a", {"audio": noise(0)})
    put(tmp_path, {f"{name}.txt": "old"})
    with stopped():
        grow()
    put(tmp_path, {f"{name}.txt": "new"})
    grow()
    assert sd.open(tmp_path / "pack").meta(name)["text"] == "new"


SCRIPT = """
import json, sys, helper, streamdata as sd
LABELS = json.load(open("labels.json"))

def make(number):
    if number == 3 and len(sys.argv) > 1:
        sys.exit(0)
    print(number, end="")
    return sd.Sample(str(number), {"x": [helper.value()]}, meta={"label": LABELS["a"]})

sd.build(range(4), make, {"x": sd.Array("int64")}, "pack", progress=False)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{}, {"labels.json": '{"a": 2}'}, {"helper.py": "def value(): return 2"}], ids=str
)
def test_data_and_code_that_a_script_loaded_beforehand_count_too(tmp_path, change):
    def made(*words):
        command = [sys.executable, "-B", "job.py", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    put(tmp_path, {"labels.json": '{"a": 1}', "helper.py": "def value(): return 1"})
    put(tmp_path, {"job.py": SCRIPT})
    assert made("stop") == "012"
    put(tmp_path, change)
    assert made() == ("0123" if change else "23")


@pytest.mark.parametrize("form", ["muvap", "tars"])
def test_convert_notices_a_change_in_files_that_have_no_digest(url, tmp_path, form):
    def save(value):
        if form == "muvap":
            tracks = make_tracks(2)
            write_version4(url, [t | {"faces": np.full_like(t["faces"], value)} for t in tracks])
        else:  # Neither the spots nor the heads of the members change.
            array = np.zeros(1 << 20, np.uint8)
            array[100_000] = value
            put(url, {"a.tar": forging.tar_bytes([("a.faces.npy", array)])})

    save(1)
    if form == "tars":
        index_tars([f"{url}/a.tar"], url)
    with stopped():
        sd.convert(url, tmp_path / "out", progress=False)
    save(2)
    sd.convert(url, tmp_path / "out", progress=False)
    assert sd.open(tmp_path / "out")[0]["faces"].max() == 2


def test_a_signed_url_is_not_written_into_a_checkpoint(tmp_path):
    def build():
        sd.build(
            [0],
            lambda _: sd.Sample("a", {"audio": noise(0)}),
            AUDIO,
            tmp_path,
            files=lambda _: ["http://127.0.0.1:9/a.wav?Signature=hunter2"],
            progress=False,
        )

    with stopped():
        build()
    (checkpoint,) = tmp_path.glob("job-*")
    assert "a.wav" in checkpoint.read_text() and "hunter2" not in checkpoint.read_text()
    with pytest.warns(UserWarning, match=r"such as http://127\.0\.0\.1:9/a\.wav\. "):
        build()
