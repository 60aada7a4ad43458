"""Each pass is a new epoch, a peek is no pass, and `set_epoch` decides once it is called."""

import itertools

import pytest
import webdataset as wds
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import streamdata as sd
from tests.trainers.loaders import SHUFFLED, epochs, ids, loader_of, resumed

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital'")
KEPT = {"num_workers": 2, "persistent_workers": True}


def stock(kind=wds.WebLoader, **options):
    return lambda stream: kind(stream, batch_size=None, **options)


def sampled(**options):
    def make(dataset):
        sampler = dataset.batch_sampler()
        return DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate, **options)

    return make


STREAMS = {
    "stream": lambda stream: stream,
    "loader": sd.Loader,
    "loader with workers": lambda stream: sd.Loader(stream, num_workers=2),
    "webloader": stock(),
    "webloader with workers": stock(num_workers=3, prefetch_factor=8),
    "dataloader with kept workers": stock(DataLoader, **KEPT),
}
OTHERS = {
    "spawned workers": stock(
        num_workers=1, multiprocessing_context="spawn", persistent_workers=True
    ),
    "torchdata": stock(StatefulDataLoader, num_workers=2),
    "pipeline in workers": lambda stream: stock(**KEPT)(wds.DataPipeline(stream, wds.map(dict))),
    "sampler": sampled(),
    "sampler with workers": sampled(**KEPT),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAMS | OTHERS)
def test_passes_move_on_and_peeks_do_not(numbers, name):
    source = (sd.Dataset if name.startswith("sampler") else sd.Stream)(numbers, SHUFFLED)
    loader = (STREAMS | OTHERS)[name](source)
    for epoch, steps in enumerate([None, 2, 11, None]):
        wanted = epochs(numbers, epoch)
        assert next(iter(loader))["sample_id"] == wanted[0]
        assert source.epoch == max(epoch - 1, 0)
        served = [(batch["sample_id"], source.epoch) for batch in itertools.islice(loader, steps)]
        assert served == [(batch, epoch) for batch in wanted[:steps]]
    source.set_epoch(1)
    assert [ids(itertools.islice(loader, 3)) for _ in range(2)] == [epochs(numbers, 1)[:3]] * 2


ACTIONS = st.lists(
    st.tuples(st.just("take"), st.sampled_from([1, 1, 2, 5, None]))
    | st.tuples(st.just("set"), st.tuples(st.integers(0, 3), st.sampled_from([0, 0, 7])))
    | st.tuples(st.just("resume"), st.sampled_from(list(STREAMS))),
    min_size=4,
    max_size=9,
)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.sampled_from(list(STREAMS)), ACTIONS)
def test_any_history_serves_what_a_simple_model_does(numbers, name, actions):
    stream = sd.Stream(numbers, SHUFFLED)
    loader, is_set, loaded = STREAMS[name](stream), False, None
    saved = upcoming = (0, 0)
    for action, value in [*actions, ("take", None)]:
        if action == "set":
            stream.set_epoch(value[0], step=value[1])
            keeps = loaded and value == (loaded[0], 0)
            saved = upcoming = loaded if keeps else value
            is_set = True
        elif action == "resume":
            stream = resumed(sd.Stream(numbers, SHUFFLED), stream)
            loader, is_set, loaded = STREAMS[value](stream), False, saved
            upcoming = (saved[0] + 1, 0) if saved[1] == 12 else saved
        else:
            epoch, step = upcoming
            served = ids(itertools.islice(loader, value))
            assert served == epochs(numbers, epoch)[step:][:value]
            if value != 1 or not served:
                saved, loaded = (epoch, step + len(served)), None
                moves_on = not is_set or (isinstance(loader, sd.Loader) and saved[1] == 12)
                upcoming = (epoch + moves_on, 0)


def test_an_epoch_of_one_batch_moves_on(numbers):
    config = SHUFFLED.replace(batch_size=24)
    loader = stock(num_workers=2)(sd.Stream(numbers, config))
    assert next(iter(loader))
    assert ids(loader) + ids(loader) == epochs(numbers, 0, 1, config=config)


def test_a_capped_stock_loader_serves_new_epochs(numbers):
    loader = stock()(sd.Stream(numbers, SHUFFLED)).with_epoch(15)
    wanted = [epochs(numbers, *pair)[:15] for pair in [(0, 1), (2, 3)]]
    assert [ids(loader), ids(loader)] == wanted


def test_a_pipeline_that_repeats_in_a_worker_serves_new_epochs(numbers):
    pipeline = wds.DataPipeline(sd.Stream(numbers, SHUFFLED)).repeat(2)
    assert ids(stock(num_workers=2)(pipeline)) == epochs(numbers, 0, 1)


@pytest.mark.parametrize("steps", [-1, 9])
def test_with_epoch_goes_on_after_a_break(numbers, steps):
    loader, served = loader_of(numbers).with_epoch(steps), []
    for _ in range(4):
        assert next(iter(loader))
        served += ids(itertools.islice(loader, 7))
    assert served == epochs(numbers, 0, 1, 2)[:28]


def test_a_peek_takes_nothing_from_batches_that_wait(numbers):
    def passes(peeks):
        loader = loader_of(numbers).shuffle(6).with_epoch(5)
        return [ids(loader) for _ in range(5) if not peeks or next(iter(loader))]

    served = sum(passes(peeks=False), [])  # noqa: RUF017
    assert sorted(served[:12]) == sorted(epochs(numbers, 0))
    assert passes(peeks=True) == passes(peeks=False)


def test_a_bare_batch_sampler_moves_on(numbers):
    sampler = sd.Dataset(numbers, SHUFFLED).batch_sampler()
    assert next(iter(sampler))
    served = [[str(index) for index in batch] for _ in range(2) for batch in sampler]
    assert served == epochs(numbers, 0, 1)


@pytest.mark.parametrize("options", [{}, KEPT])
def test_any_sampler_gets_new_draws_with_each_pass(numbers, options):
    config = sd.Config(transforms=[lambda chunk, generator: chunk | {"luck": generator.random()}])
    dataset = sd.Dataset(numbers, config)
    loader = DataLoader(dataset, 6, collate_fn=dataset.collate, **options)
    draws = [luck for _ in range(3) for batch in loader for luck in batch["luck"].tolist()]
    assert len(set(draws)) == 3 * 24


@pytest.mark.parametrize("window", [None, 120])
def test_a_streams_state_fits_a_stock_loader_with_other_workers_and_ranks(numbers, window):
    config, served, state = SHUFFLED.replace(shuffle_window=window, batch_size=1), [], None
    for ranks, workers, steps in [(2, 2, 3), (1, 3, 4), (2, 0, None)]:
        streams = [sd.Stream(numbers, config, rank=r, world_size=ranks) for r in range(ranks)]
        for stream in streams:
            if state:
                stream.load_state_dict(state)
            served += ids(itertools.islice(stock(num_workers=workers)(stream), steps))
        state = streams[0].state_dict()
    assert sorted(served) == sorted([str(number)] for number in range(24))


def test_a_step_that_may_have_been_counted_on_other_ranks_is_reported(numbers):
    with pytest.warns(UserWarning, match="Step 2 is the right place only on as many ranks as"):
        sd.Stream(numbers, SHUFFLED, rank=0, world_size=2).set_epoch(0, step=2)


def test_a_state_is_refused_while_workers_may_hold_batches_back(numbers):
    stream = sd.Stream(numbers, SHUFFLED)
    batches = iter(stock(num_workers=1)(wds.DataPipeline(stream, wds.shuffle(4))))
    assert next(batches)
    with pytest.raises(sd.StreamDataError, match="waiting in a DataLoader's workers"):
        stream.state_dict()
    assert len(list(batches)) == 11
    assert ids(resumed(loader_of(numbers), stream)) == epochs(numbers, 1)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, KEPT])
def test_torchdata_moves_on_from_its_own_states(numbers, options):
    def make():
        return stock(StatefulDataLoader, **options)(sd.Stream(numbers, SHUFFLED))

    loader = make()
    list(loader)
    states = [loader.state_dict() for _ in loader]
    for state, rest in [(states[4], epochs(numbers, 1)[5:]), (loader.state_dict(), [])]:
        (later := make()).load_state_dict(state)
        served = ids(later) + ids(later) + ids(later)
        assert served[: len(rest) + 24] == rest + epochs(numbers, 2, 3)


@pytest.mark.filterwarnings("error:This stream is hidden")
def test_a_stream_that_its_dataloader_cannot_find_is_reported(numbers):
    stream = sd.Stream(numbers, SHUFFLED)

    class Hiding(IterableDataset):
        def __iter__(self):
            return iter(stream)

    loader = stock(num_workers=1, multiprocessing_context="fork")(Hiding())
    with pytest.raises(UserWarning, match="Call set_epoch"):
        list(loader)
    stream.set_epoch(2)
    assert ids(loader) == epochs(numbers, 2)


def test_other_peoples_dataloaders_are_left_alone():
    batches = iter(DataLoader(range(4), 2))
    assert type(batches).__module__ == DataLoader.__module__ and len(batches) == 2
