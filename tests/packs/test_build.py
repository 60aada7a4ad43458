import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import streamdata as sd
from streamdata.errors import ConfigError, PackError, SampleError, StorageError
from streamdata.packs.jobs.fingerprint import fingerprint
from tests.packs.writing import (
    SCHEMA,
    assert_same_samples,
    assert_sound,
    digests,
    ids,
    sample,
    shard_times,
    write,
)

ROOT = Path(__file__).parents[2]


def build(items, make, url, **options):
    return sd.build(items, make, SCHEMA, url, **{"unit_size": 3, "progress": False} | options)


class Corpus:
    """Three samples an item. Files in `folder` break them, and record which items were made."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, item):
        (self.folder / f"made-{item}").touch()
        for number in range(3 * item, 3 * item + 3):
            if (self.folder / f"broken-{number}").exists():
                yield SampleError(f"Clip {number} is truncated.")
            else:
                yield sample(number)

    def made(self):
        paths = list(self.folder.glob("made-*"))
        for path in paths:
            path.unlink()
        return sorted(int(path.name[5:]) for path in paths)


@pytest.mark.slow
def test_a_build_holds_what_a_writer_would_whatever_the_workers(tmp_path, s3_url, capsys):
    options = {"layout": "tar", "shard_size": "90kB"}
    summary = build(range(7), Corpus(tmp_path), tmp_path / "one", progress=True, **options)
    assert (summary.samples, summary.skipped, summary.report) == (21, 0, None)
    assert "100%" in (bar := capsys.readouterr().err) and "left" in bar
    build(range(7), Corpus(tmp_path), s3_url, workers=2, **options)
    assert digests(s3_url) == digests(tmp_path / "one")
    assert_same_samples(sd.open(tmp_path / "one"), sd.open(write(tmp_path / "plain", range(21))))


@pytest.mark.parametrize("remedy", ["mend", "skip"])
def test_a_job_stops_at_a_bad_sample_and_keeps_every_finished_shard(tmp_path, remedy):
    corpus, out, options = Corpus(tmp_path), tmp_path / "pack", {"shard_size": 1}
    (tmp_path / "broken-17").touch()
    with pytest.raises(SampleError, match=r"Clip 17 is truncated.\n.*item 5.*--skip-bad"):
        build(range(7), corpus, out, **options)
    with pytest.raises(PackError, match="no pack"):
        sd.open(out)
    finished = shard_times(out)
    assert len(finished) == 16 and corpus.made() == [0, 1, 2, 3, 4, 5]

    if remedy == "mend":
        (tmp_path / "broken-17").unlink()
    build(range(7), corpus, out, skip_bad=remedy == "skip", **options)
    assert corpus.made() == [5, 6] and shard_times(out).items() >= finished.items()
    build(range(7), corpus, tmp_path / "clean", skip_bad=True, **options)
    assert digests(out) == digests(tmp_path / "clean")


def tagged(tag, stop, item):
    if item == 7 and stop.exists():
        raise StorageError("The disk is gone.")
    return SampleError("Bad.") if item == 1 and tag == "bad" else sample(item, tag=tag)


CHANGES = {
    "items": {"items": [8, 1, 2, 3, 4, 5, 6, 7]},
    "make": {"tag": "new"},
    "schema": {"schema": SCHEMA | {"more": sd.Array("int8", optional=True)}},
    "layout": {"layout": "both"},
    "shard_size": {"shard_size": 1},
    "unit_size": {"unit_size": 2},
}


@pytest.mark.parametrize("change", CHANGES)
def test_work_from_another_job_is_not_reused(tmp_path, change):
    def run(url, items=range(8), tag="old", schema=SCHEMA, **options):
        make = partial(tagged, tag, tmp_path / "stop")
        sd.build(items, make, schema, url, **{"unit_size": 3, "progress": False} | options)
        return digests(url)

    (tmp_path / "stop").touch()
    with pytest.raises(StorageError):
        run(tmp_path / "pack", skip_bad=True)
    (tmp_path / "stop").unlink()
    assert run(tmp_path / "pack", **CHANGES[change]) == run(tmp_path / "new", **CHANGES[change])


def test_what_was_skipped_stops_a_rerun_without_skip_bad(tmp_path):
    make = partial(tagged, "bad", tmp_path / "stop")
    (tmp_path / "stop").touch()
    with pytest.raises(StorageError):
        build(range(8), make, tmp_path / "pack", skip_bad=True)
    with pytest.raises(SampleError, match="item 1"):
        build(range(8), make, tmp_path / "pack")


def test_a_damaged_leftover_is_made_again(tmp_path):
    corpus, out = Corpus(tmp_path), tmp_path / "pack"
    (tmp_path / "broken-29").touch()
    with pytest.raises(SampleError):
        build(range(10), corpus, out)
    first, second, _ = sorted(out.glob("shard-*"))
    (first / "faces.npy").write_bytes(b"")
    (second / "index.json").write_bytes(
        (second / "index.json").read_bytes().replace(b"clip", b"klip")
    )
    corpus.made()
    build(range(10), corpus, out, skip_bad=True)
    assert corpus.made() == [0, 1, 2, 3, 4, 5, 9]
    assert_sound(out)


def test_a_fingerprint_follows_content_and_is_equal_across_processes():
    def scaled(factor):
        return lambda x: x * factor

    assert fingerprint(scaled(2)) == fingerprint(scaled(2)) != fingerprint(scaled(3))
    assert fingerprint(lambda x: x + 1) != fingerprint(lambda x: x - 1)
    assert fingerprint(eval("lambda: SIZE", {"SIZE": 1})) != fingerprint(
        eval("lambda: SIZE", {"SIZE": 2})
    )
    assert fingerprint(lock := threading.Lock()) != fingerprint(lock)
    code = "from streamdata.packs.jobs.fingerprint import *; print(fingerprint(set('abcd')))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == fingerprint(set("dcba"))


def test_skipped_samples_are_listed_in_the_pack(tmp_path):
    def make(name):
        if name == "=é.wav":
            raise ValueError("no header in\nhttps://127.0.0.1/a?Signature=secret \udc80")
        return {"good": sample(0), "none": None, "shapeless": sd.Sample("s", {})}[name]

    summary = build(["good", "=é.wav", "none", "shapeless"], make, tmp_path, skip_bad=True)
    assert (summary.samples, summary.skipped) == (1, 2) and "skipped 2" in str(summary)
    assert [str(tmp_path / name) for name in sd.open(tmp_path).manifest.reports] == [summary.report]
    text = Path(summary.report).read_text(encoding="utf-8")
    first, second = map(json.loads, text.splitlines())
    assert (first["item"], first["name"]) == (1, "=é.wav") and "é" in text and "secret" not in text
    assert first["reason"].startswith("ValueError: no header")
    assert "'s': field 'faces' is missing" in second["reason"]
    assert_sound(tmp_path)


def test_a_job_that_skips_everything_replaces_nothing(tmp_path):
    before = digests(write(tmp_path, [0]))
    with pytest.raises(SampleError, match=r"all 4 samples.*ZeroDivisionError"):
        build(range(4), lambda item: item / 0, tmp_path, skip_bad=True, overwrite=True)
    assert digests(tmp_path) == before


def test_a_full_disk_is_no_bad_sample(tmp_path):
    def make(item):
        if item:
            raise OSError(errno.ENOSPC, "No space left on device")
        return sample(item)

    with pytest.raises(StorageError, match="free some space"):
        build(range(2), make, tmp_path, skip_bad=True)


def test_clashes_between_units_are_refused_or_skipped_as_one_process_would(tmp_path):
    def make(item):
        name, kind = item
        return sample(ord(name), name, kind=kind)

    # The third unit learns of "a" only when its first "a" has been refused for its type.
    items = [*zip("abcdbe", [1] * 6, strict=True), ("f", "text"), ("a", 2), ("g", 3)]
    with pytest.raises(SampleError, match="Sample 'b' is already"):
        build(items, make, tmp_path / "pack")
    for url, options in {"pack": {}, "parallel": {"workers": 2}, "one": {"unit_size": 9}}.items():
        summary = build(items, make, tmp_path / url, skip_bad=True, **options)
        assert ids(tmp_path / url) == list("abcdeg")
        assert Path(summary.report).read_bytes() == next(tmp_path.glob("pack/rep*")).read_bytes()
    assert digests(tmp_path / "pack") == digests(tmp_path / "parallel")


def test_a_duplicate_comes_back_when_the_earlier_one_goes(tmp_path):
    make = partial(tagged, "old", tmp_path / "stop")
    (tmp_path / "stop").touch()
    with pytest.raises(StorageError):
        build([0, 1, 2, 2, 3, 4, 7], make, tmp_path / "pack", skip_bad=True)
    (tmp_path / "stop").unlink()
    build([0, 1, 5, 2, 3, 4, 7], make, tmp_path / "pack", skip_bad=True)
    assert ids(tmp_path / "pack") == [f"clip:{number}" for number in (0, 1, 5, 2, 3, 4, 7)]


def test_mistakes_get_clear_messages(tmp_path):
    lock = threading.Lock()
    with pytest.raises(ConfigError, match=r"`make` can't be sent.*workers=1"):
        build(range(4), lambda item: lock and sample(item), tmp_path, workers=2)
    with pytest.raises(ConfigError, match="make gave a dict"):
        build(range(4), lambda item: sample(item).fields, tmp_path, skip_bad=True)
    with pytest.raises(ConfigError, match="fixed order"):
        build({1, 2}, sample, tmp_path)
    with pytest.raises(ConfigError, match="unit_size"):
        build([1], sample, tmp_path, unit_size=0)
    with pytest.raises(SampleError, match="ZeroDivisionError") as raised:
        build([1], lambda item: item / 0, tmp_path, workers=2)
    assert "in <lambda>" in raised.value.__notes__[0]


def test_workers_share_the_cores(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def make(item):
        return sample(item, threads=int(os.environ["OMP_NUM_THREADS"]), pid=os.getpid())

    build(range(2), make, tmp_path, workers=2, unit_size=1)
    index = sd.open(tmp_path).index
    assert len({os.getpid(), *index["pid"].to_pylist()}) == 3
    assert max(index["threads"].to_pylist()) <= max(1, os.cpu_count() // 2)


@pytest.mark.slow
def test_a_dead_worker_is_replaced_and_then_reported(tmp_path):
    def make(item):
        if item == 4 and (lives := list(tmp_path.glob("kill-*"))):
            lives[0].unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample(item)

    for number in range(4):
        (tmp_path / f"kill-{number}").touch()
    with pytest.raises(sd.StreamDataError, match=r"died 3 times \(signal 9\) on items 3 to 5"):
        build(range(7), make, tmp_path / "pack", workers=2)
    build(range(7), make, tmp_path / "pack", workers=2)
    build(range(7), make, tmp_path / "clean")
    assert digests(tmp_path / "pack") == digests(tmp_path / "clean")
    assert not list(tmp_path.glob("pack/**/.*"))


SCRIPT = """
import os, sys, time
import streamdata as sd
from tests.packs.writing import SCHEMA, sample

def make(item):
    if item >= 4 and "HANG" in os.environ:
        open(f"{os.environ['HANG']}/hung-{os.getpid()}", "w").close()
        time.sleep(600)
    return sample(item)

sd.build(range(8), make, SCHEMA, sys.argv[1], unit_size=2, workers=int(sys.argv[2]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "how"), [(2, signal.SIGKILL), (2, signal.SIGINT), (1, signal.SIGINT)]
)
def test_a_signal_ends_every_process_and_a_rerun_finishes(tmp_path, workers, how):
    """The script has no `__main__` guard, and needs none."""
    (script := tmp_path / "job.py").write_text(SCRIPT)
    out, environment = tmp_path / "pack", os.environ | {"PYTHONPATH": str(ROOT)}
    job = psutil.Popen(
        [sys.executable, script, out, str(workers)],
        env=environment | {"HANG": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(list(tmp_path.glob("hung-*"))) < workers:
        assert job.poll() is None
        time.sleep(0.02)
    processes, finished = [job, *job.children()], shard_times(out)
    job.send_signal(how)
    job.wait(20)
    deadline = time.monotonic() + 20
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.02)

    subprocess.run([sys.executable, script, out, "1"], env=environment, check=True)
    assert len(finished) == 2 and shard_times(out).items() >= finished.items()
    build(range(8), sample, tmp_path / "clean", unit_size=2)
    assert digests(out) == digests(tmp_path / "clean") and not list(out.rglob(".*"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_module_that_builds_as_it_is_imported_is_told_to_use_a_guard(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    ended = subprocess.run(
        [sys.executable, "-c", "import job", tmp_path / "pack", "2"],
        env=os.environ | {"PYTHONPATH": f"{ROOT}:{tmp_path}"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ended.returncode and '__name__ == "__main__"' in ended.stderr


def test_shards_that_the_caller_cannot_see_are_never_committed(tmp_path):
    def make(item):
        if item == 3:
            shutil.rmtree(next(tmp_path.glob("shard-*")))
        return sample(item)

    with pytest.raises(PackError, match="was written but is not there"):
        build(range(4), make, tmp_path)
    assert not (tmp_path / "dataset.json").exists()
