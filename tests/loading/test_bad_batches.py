"""Finding a batch again, and learning why none comes."""

import itertools
import threading
import time
import warnings

import pytest
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from streamdata.errors import ConfigError
from streamdata.loading import stalls
from streamdata.reports.preview import choosing
from streamdata.storage import Store
from tests.loading.packs import digests, mixed, small, through


@pytest.mark.parametrize(("window", "workers"), [(None, 0), ("500kB", 2)])
def test_batch_at_gives_the_bytes_of_each_step_and_moves_nothing(everything, window, workers):
    config, seat = mixed(shuffle_window=window, frame_budget=100), {"rank": 1, "world_size": 2}
    wanted = list(through("loader", everything, config, workers, epoch=3, **seat))
    stream = sd.Stream(everything, config, **seat)
    state = stream.state_dict()
    found = [stream.batch_at(3, step, num_workers=workers) for step in range(len(wanted))]
    assert digests(found) == digests(wanted) and stream.state_dict() == state
    for epoch, step in [(3, len(wanted)), (3, -1), (-1, 0)]:
        with pytest.raises(ConfigError, match=r"from 0"):
            stream.batch_at(epoch, step)
    cards = choosing.served(everything, config, [], None, epoch=3, step=2, workers=workers, **seat)
    assert [card.title for card in cards.cards] == wanted[2]["sample_id"]


def test_batch_at_follows_a_resume_on_other_ranks(faces):
    first = sd.Stream(faces, small(), rank=1, world_size=3)
    before = list(itertools.islice(running := iter(first), 2))
    resumed = sd.Stream(faces, small(), rank=1, world_size=2)
    resumed.load_state_dict(first.state_dict())
    found = [resumed.batch_at(0, step) for step in range(len(resumed))]
    assert len(found) > 2 and digests(found) == digests([*before, *resumed])
    assert digests([first.batch_at(0, 2)]) == digests([next(running)])


def test_preview_shows_a_step(faces, tmp_path):
    (tmp_path / "c.yaml").write_text("{batch_size: 10, shuffle: true, window: 5}")
    config, out = sd.Config.load(tmp_path / "c.yaml"), tmp_path / "bad.html"
    words = ["preview", str(faces), "--out", str(out), "--config", str(tmp_path / "c.yaml")]
    seat = ["--epoch", "4", "--step", "1", "--rank", "2", "--world-size", "3"]
    assert not CliRunner().invoke(main, words + seat).exit_code
    page, batch = out.read_text(), sd.Stream(faces, config, rank=2, world_size=3).batch_at(4, 1)
    assert "Step 1 of epoch 4, on rank 2 of 3, as the model gets it: 10 of its 10 chunks" in page
    assert {i for i in sd.open(faces).index["sample_id"].to_pylist() if f">{i}<" in page} == set(
        batch["sample_id"]
    )
    assert "no step 999" in CliRunner().invoke(main, [*words, "--step", "999"]).output
    assert CliRunner().invoke(main, [*words, "--rank", "1"]).exit_code
    assert "give --config" in CliRunner().invoke(main, words[:4] + seat).output


class Stall:
    """`hold` returns once a warning with the `awaited` words has come."""

    def __init__(self):
        self.awaited, self.texts, self.came = "", [], threading.Event()

    def hold(self):
        assert self.came.wait(30), self.texts

    def show(self, message, *_):
        self.texts.append(str(message))
        if self.awaited in str(message):
            self.came.set()


@pytest.fixture
def stall(monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE", 0.05)
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = (stall := Stall()).show
        yield stall


@pytest.mark.parametrize("threads", [1, 3])
def test_a_stall_names_the_function_that_holds_it_up(faces, stall, threads):
    def slow(item, _):
        stall.hold()
        return item

    stall.awaited = f"Stall.hold, at line {Stall.hold.__code__.co_firstlineno + 1} of {__file__}"
    batch = next(iter(sd.Stream(faces, small(transforms=[slow]), threads=threads)))
    (text, *_) = (text for text in stall.texts if stall.awaited in text)
    assert text.startswith("No batch has come for") and repr(batch["sample_id"][0]) in text


@pytest.mark.parametrize("front", ["stream", "dataset"])
def test_a_stall_names_the_file_that_the_store_owes(everything_on_s3, stall, monkeypatch, front):
    batches = through(front, everything_on_s3, mixed(shuffle=False), layout="tar")
    read, stall.awaited = Store.read, ".tar, which was asked for"

    def slow(*arguments):
        if threading.current_thread().name.startswith("streamdata-fetch"):
            stall.hold()
        return read(*arguments)

    monkeypatch.setattr(Store, "read", slow)
    next(iter(batches))
    assert any(f"waiting for {everything_on_s3}" in text for text in stall.texts)


def test_the_parent_names_the_worker_that_is_late(faces, stall, tmp_path):
    def start(worker):
        while worker == 1 and not (tmp_path / "go").exists():
            time.sleep(0.01)

    def release():
        stall.came.wait(30)
        (tmp_path / "go").touch()

    stall.awaited = "worker 1 of 2"
    options = {"worker_init_fn": start, "multiprocessing_context": "fork"}
    batches = iter(sd.Loader(sd.Stream(faces, small()), num_workers=2, **options))
    next(batches)
    threading.Thread(target=release).start()
    list(batches)
    assert stall.came.is_set()


def test_the_time_of_a_training_step_does_not_count(faces, stall):
    batches = iter(sd.Stream(faces, small()))
    next(batches)
    time.sleep(0.1)  # A warning about that first batch may still be on its way.
    stall.texts.clear()
    time.sleep(0.3)
    assert not stall.texts
    batches.close()
    assert "streamdata-watch" not in [thread.name for thread in threading.enumerate()]
