import itertools
import json
import shutil
from pathlib import Path

import pytest
import torch.distributed.checkpoint as dcp
from hypothesis import strategies as st

import streamdata as sd
from tests.loading.packs import (
    digest,
    digests,
    every_frame,
    face_tracks,
    mixed,
    scored_frames,
    small,
    write_faces,
)
from tests.properties import count_outcomes


def loader_of(url, config, workers=0, state=None, **options):
    loader = sd.Loader(sd.Stream(url, config, **options), num_workers=workers)
    if state is not None:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.slow
@pytest.mark.parametrize(("window", "workers"), [(None, 0), ("500kB", 0), ("500kB", 2)])
def test_restoring_at_every_step_gives_all_that_follows(everything, window, workers):
    config = mixed(shuffle_window=window, frame_budget=240, max_batch=8)
    loader = loader_of(everything, config, workers)
    states, first = [loader.state_dict()], []
    for batch in loader:
        first.append(digest(batch))
        states.append(loader.state_dict())
    second = digests(loader)
    assert len(first) > 5 and not set(first) & set(second)
    assert len(json.dumps(states[-1])) < 2000
    resumed = loader_of(everything, config, workers, layout="tar")
    for step, state in enumerate(states):
        resumed.load_state_dict(state)
        assert len(resumed) == len(first)
        if step < len(first):
            assert digests(resumed) == first[step:]
        assert digests(resumed) == second


def test_with_a_global_shuffle_the_workers_may_change(faces, faces_on_s3):
    config = small(shuffle_window=None)
    loader = loader_of(faces, config, 3, rank=1, world_size=2)
    batches = iter(loader)
    list(itertools.islice(batches, 2))
    resumed = loader_of(faces_on_s3, config, 2, loader.state_dict(), rank=1, world_size=2)
    rest = digests(batches)
    assert rest and digests(resumed) == rest


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, "500kB"])
def test_ranks_and_workers_may_change_again_and_again(everything, window):
    config, state, served = mixed(shuffle_window=window, collate="pad", frame_budget=80), None, []
    for ranks, workers, steps in [(2, 2, 3), (3, 0, 1), (3, 2, 1), (1, 0, 0), (7, 0, None)]:
        loaders = [
            loader_of(everything, config, workers, state, rank=rank, world_size=ranks)
            for rank in range(ranks)
        ]
        running = list(map(iter, loaders))
        shares = [list(itertools.islice(batches, steps)) for batches in running]
        state = loaders[-1].state_dict()
        assert len({len(share) for share in shares}) == len(set(map(len, loaders))) == 1
        assert all(loader.state_dict() == state for loader in loaders)
        served += itertools.chain(*shares)
    assert shares[0] and scored_frames(served) == every_frame(everything)


def test_a_resume_reads_nothing_that_came_before(tmp_path):
    write_faces(tmp_path, layout="memmap", shard_size=1)
    config = sd.Config(batch_size=4)
    loader = loader_of(tmp_path, config)
    batches = iter(loader)
    list(itertools.islice(batches, 5))
    state, rest = loader.state_dict(), digests(batches)
    for shard in sorted(tmp_path.glob("shard-*"))[:20]:
        shutil.rmtree(shard)
    assert digests(loader_of(tmp_path, config, state=state)) == rest


def test_set_epoch_keeps_the_place_of_a_loaded_state(faces):
    loader = loader_of(faces, small())
    loader.set_epoch(4)
    whole = []
    for batch in loader:
        whole.append(digest(batch))
        if len(whole) == 3:
            middle = loader.state_dict()
    for state, rest in [(middle, whole[3:]), (loader.state_dict(), [])]:
        resumed = loader_of(faces, small(), state=state)
        assert resumed.state_dict() == state
        resumed.set_epoch(resumed.epoch)
        assert (resumed.epoch, digests(resumed)) == (4, rest)
    resumed = loader_of(faces, small(), state=middle)
    resumed.set_epoch(5)
    assert digests(resumed) == digests(loader)


def test_after_set_epoch_a_full_pass_moves_on_and_a_broken_one_starts_again(faces):
    loader = loader_of(faces, small())
    loader.set_epoch(0)
    first = digests(itertools.islice(loader, 3))
    whole = digests(itertools.islice(loader, len(loader)))  # It never sees the end.
    assert whole[:3] == first
    assert digests(loader) != whole and loader.epoch == 1
    loader.set_epoch(0)
    assert digests(loader) == whole


def test_a_state_for_something_else_says_what_differs(tmp_path, faces):
    state = loader_of(faces, small()).state_dict()
    renamed = [track | {"sample_id": track["sample_id"] + "x"} for track in face_tracks()]
    for url, config, message in [
        (faces, small(window=41), "window was 40 and is 41"),
        (faces, small(seed=1), "seed was the default and is 1"),
        (faces, small(augment={"faces": {}}), "augment was"),
        (write_faces(tmp_path / "a", face_tracks(5)), small(), r"samples \(24 then, 5 now"),
        (write_faces(tmp_path / "b", renamed), small(), "their ids"),
    ]:
        with pytest.raises(sd.StreamDataError, match=message):
            loader_of(url, config, state=state)
    with pytest.raises(sd.StreamDataError, match="Upgrade"):
        loader_of(faces, small(), state=state | {"version": 3})
    assert len(loader_of(faces, small(verify=True), state=state))


def test_a_state_stays_small_with_a_long_list_of_ids(faces):
    config = small(where=[track["sample_id"] for track in face_tracks()] * 500)
    assert len(json.dumps(loader_of(faces, config).state_dict())) < 1000


def test_a_released_state_of_weighted_sampling_resumes_at_its_step():
    fixtures = Path(__file__).parents[1] / "fixtures"
    saved = json.loads((fixtures / "state-1.json").read_text())
    loader = loader_of(fixtures / "format-1", sd.Config(**saved["config"]), state=saved["state"])
    whole = loader_of(fixtures / "format-1", sd.Config(**saved["config"]))
    whole.set_epoch(2)
    assert loader.epoch == 2 and digests(loader) == digests(whole)[3:]


@pytest.mark.parametrize("name", ["1-steady", "1-passes", "2"])
def test_a_state_of_each_version_still_resumes(name):
    fixtures = Path(__file__).parents[1] / "fixtures"
    saved = json.loads((fixtures / f"state-{name}.json").read_text())
    loader = loader_of(fixtures / "format-1", sd.Config(**saved["config"]), state=saved["state"])
    if "with_epoch" in saved:
        assert loader.with_epoch(saved["with_epoch"]).epoch == saved["pass"]
    assert [[b["sample_id"], b["start"].tolist()] for b in loader] == saved["rest"]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_state_survives_torchs_distributed_checkpoint(faces, tmp_path):
    def fresh(config):
        return loader_of(faces, config).with_epoch(4)

    loader = fresh(config := small(seed=3))
    digests(loader), digests(itertools.islice(running := iter(loader), 2))
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    dcp.load({"loader": (restored := fresh(config))}, checkpoint_id=tmp_path)
    assert (restored.epoch, digests(restored)) == (1, digests(running))
    with pytest.raises(sd.StreamDataError, match="seed was 3"):
        dcp.load({"loader": fresh(small())}, checkpoint_id=tmp_path)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_released_state_loads_from_a_distributed_checkpoint(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures"
    saved = json.loads((fixtures / "state-1-steady.json").read_text())
    dcp.save({"loader": saved["state"]}, checkpoint_id=tmp_path)
    loader = loader_of(fixtures / "format-1", sd.Config(**saved["config"]))
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    dcp.load({"loader": loader}, checkpoint_id=tmp_path, planner=planner)
    assert [[b["sample_id"], b["start"].tolist()] for b in loader] == saved["rest"]


numbers = st.integers(-2, 9) | st.integers() | st.floats() | st.none() | st.text(max_size=2)
values = numbers | st.lists(numbers | st.lists(numbers, min_size=2, max_size=4), max_size=3)


@pytest.mark.slow
def test_a_mangled_state_is_refused_or_served(faces):
    def check(key, value):
        loader = loader_of(faces, sd.Config(fields=["labels"], batch_size=9))
        loader.load_state_dict(loader.state_dict() | {key: value})
        assert len(list(loader)) <= len(loader)

    keys = st.sampled_from(["version", "epoch", "legs", "samples", "config", "counts", "worker"])
    counts = count_outcomes(check, sd.StreamDataError, keys, values, max_examples=150)
    assert counts["checked"] >= 3 and counts["refused"] >= 50, counts
