"""The promises about batches, where an epoch has several rounds. Rounds are tiny here."""

import itertools
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdata as sd
from streamdata.planning import catalog, plan
from streamdata.reports import epoch_report
from streamdata.reports.preview import choosing
from tests.loading.packs import digest, digests, every_frame, mixed, scored_frames, small, through
from tests.loading.test_promises import other_keys, stages


@pytest.fixture(autouse=True, scope="module")
def tiny_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalog, "ROUND_CHUNKS", 9)
        yield


@pytest.mark.slow
@settings(max_examples=8)
@given(other_keys, stages, st.integers(1, 3))
def test_place_threads_and_front_change_no_byte(everything, everything_on_s3, others, keys, ranks):
    config = mixed(**keys | others | {"shuffle_window": None})
    seat = {"epoch": 1, "rank": ranks - 1, "world_size": ranks}
    wanted = digests(through("loader", everything, config, threads=1, **seat))
    assert wanted
    assert digests(through("stream", everything_on_s3, config, threads=3, **seat)) == wanted
    assert digests(through("dataset", everything, config, **seat)) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("front", ["stream", "loader", "dataset"])
def test_workers_change_no_byte(faces, front):
    stream = sd.Stream(faces, config := small())
    assert stream._pipeline.planner.rounds.count > 4
    steps, wanted = len(stream), digests(stream)
    assert digests(through(front, faces, config, 3)) == wanted and len(wanted) == steps
    assert [digest(stream.batch_at(0, step)) for step in range(steps)] == wanted


@pytest.mark.parametrize("steps", [1, 5, 11])
def test_every_frame_comes_once_after_a_resume_on_other_ranks(faces, steps):
    config = small(collate="pad")
    first = [sd.Loader(sd.Stream(faces, config, rank=r, world_size=2)) for r in range(2)]
    passes = list(map(iter, first))
    served = [batch for own in passes for batch in itertools.islice(own, steps)]
    later = [sd.Loader(sd.Stream(faces, config, rank=r, world_size=3)) for r in range(3)]
    for loader in later:
        loader.load_state_dict(first[0].state_dict())
    lengths, rest = [len(loader) - steps for loader in later], list(map(list, later))
    assert len({*lengths, *map(len, rest)}) == 1
    assert scored_frames(itertools.chain(served, *rest)) == every_frame(faces)


def test_a_round_is_planned_ahead_and_no_other_is_needed(faces, monkeypatch):
    planned, schedule = [], plan.Planner.schedule

    def noted(self, *arguments):
        planned.append((arguments[-1], threading.current_thread() is threading.main_thread()))
        return schedule(self, *arguments)

    monkeypatch.setattr(plan.Planner, "schedule", noted)
    stream = sd.Stream(faces, small())
    steps = len(stream)
    assert planned == []
    stream._progress.ask(0, steps // 2)
    assert len(list(stream)) == steps - steps // 2
    numbers, by_the_loop = zip(*planned, strict=True)
    assert numbers[0] > 0 and numbers == tuple(range(numbers[0], numbers[-1] + 1))
    assert by_the_loop[0] and len(by_the_loop) > 1 and not any(by_the_loop[1:])


def test_a_dataset_numbers_the_chunks_as_its_sampler_does(faces):
    dataset = sd.Dataset(faces, small(speed=[0.5, 1, 2], augment=None))
    indices = {int(i): i for batch in dataset.batch_sampler() for i in batch if not i.ticket.filler}
    assert sorted(indices) == list(range(len(dataset)))
    assert all(dataset._ticket(number).chunk == i.ticket.chunk for number, i in indices.items())


def test_plan_and_preview_see_all_rounds(faces):
    stream = sd.Stream(faces, config := small())
    facts = epoch_report.describe(faces, config, world_size=1, workers=0)
    batches = list(stream)
    assert facts["steps"] == len(batches)
    assert facts["frames_scored"] == len(scored_frames(batches))
    first_steps = {}
    for step, batch in enumerate(batches):
        if batch["scored"].any():
            first_steps = dict.fromkeys(batch["sample_id"], step) | first_steps
    name = max(first_steps, key=first_steps.get)
    cards = choosing.served(faces, config, [name], None).cards
    assert any(f"step {first_steps[name]}" in " ".join(card.notes) for card in cards)
