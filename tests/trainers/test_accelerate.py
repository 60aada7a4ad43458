import itertools

import pytest
import webdataset as wds
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

import streamdata as sd
from tests.trainers.loaders import SHUFFLED

FRONTS = {
    "stream": lambda stream: stream,
    "loader": sd.Loader,
    "with_epoch": lambda stream: sd.Loader(stream).with_epoch(12),
    "webloader": lambda stream: wds.WebLoader(stream, batch_size=None, num_workers=2),
}


@pytest.fixture
def accelerator():
    AcceleratorState._reset_state(reset_partial_state=True)
    yield Accelerator(cpu=True, gradient_accumulation_steps=5)
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("front", FRONTS)
def test_accumulate_sees_the_end_of_each_epoch(numbers, accelerator, front):
    loader = accelerator.prepare(FRONTS[front](sd.Stream(numbers, SHUFFLED)))
    held_out, synced = sd.Loader(sd.Stream(numbers, SHUFFLED)), []
    for _ in range(2):
        for step, batch in enumerate(loader, 1):
            with accelerator.accumulate():
                synced += [step] if accelerator.sync_gradients else []
            assert len(accelerator.gather_for_metrics(batch["x"])) == 2
            if step in (3, 11):
                assert list(itertools.islice(held_out, 2 if step == 3 else None))
    assert synced == [5, 10, 12] * 2 and not accelerator.gradient_state.in_dataloader
