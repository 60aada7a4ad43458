"""A Stream in other people's loaders, and the methods that a Loader inherits."""

import contextlib
import itertools
import shutil

import pytest
import torch
import webdataset as wds
from torchdata.stateful_dataloader import StatefulDataLoader

import streamdata as sd
from streamdata.stages import TimeMask
from tests.loading.packs import face_tracks, write_faces
from tests.trainers.loaders import SHUFFLED, epochs, ids, loader_of, resumed

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital'")


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, 120])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, True), (3, False)])
def test_the_stock_loader_starts_at_a_step_once(numbers, window, workers, persistent):
    stream = sd.Stream(numbers, SHUFFLED.replace(shuffle_window=window))
    options = {"num_workers": workers, "persistent_workers": persistent}
    loader = wds.WebLoader(stream, batch_size=None, **options)
    with pytest.warns(match="as many ranks and workers") if window else contextlib.nullcontext():
        stream.set_epoch(3, step=5)
    assert len(stream) == 12
    rest, whole = ids(loader), ids(loader)
    assert len(whole) == 12 and rest == whole[5:]
    assert sorted(whole) == sorted(epochs(numbers, 3, config=stream.config))


def test_nothing_before_the_step_is_read(tmp_path):
    write_faces(tmp_path, face_tracks(6, side=4), layout="memmap", shard_size=1)
    stream = sd.Stream(tmp_path, sd.Config())
    for shard in sorted(tmp_path.glob("shard-*"))[:3]:
        shutil.rmtree(shard)
    stream.set_epoch(0, step=3)
    served = ids(wds.WebLoader(stream, batch_size=None, num_workers=2))
    assert served == [["clip1:1"], ["clip2:0"], ["clip2:1"]]
    stream.set_epoch(0, step=7)
    with pytest.raises(sd.StreamDataError, match="has only 6"):
        list(stream)
    with pytest.raises(sd.StreamDataError, match="steps count from 0"):
        stream.set_epoch(0, step=-1)


def test_streams_and_loaders_take_each_others_states(numbers):
    stream, wanted = sd.Stream(numbers, SHUFFLED), epochs(numbers, 2)
    stream.set_epoch(2)
    assert ids(itertools.islice(stream, 5)) == wanted[:5]
    loader = resumed(loader_of(numbers), stream)
    assert ids(itertools.islice(loader, 2)) == wanted[5:7]
    stream = resumed(sd.Stream(numbers, SHUFFLED), loader)
    stream.set_epoch(2)
    assert (len(stream), ids(wds.WebLoader(stream, batch_size=None, num_workers=2))) == (
        12,
        wanted[7:],
    )
    assert ids(resumed(loader_of(numbers), stream)) == epochs(numbers, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_torchdata_resumes_in_the_saved_epoch(numbers, workers, persistent):
    def make(state=None):
        options = {"num_workers": workers, "persistent_workers": persistent}
        loader = StatefulDataLoader(sd.Stream(numbers, SHUFFLED), batch_size=None, **options)
        if state:
            loader.load_state_dict(state)
        return loader

    loader = make()
    loader.dataset.set_epoch(4)
    states = [loader.state_dict() for _ in loader]
    after_the_loop = loader.state_dict()
    for steps in (1, 7):
        loader = make(states[steps - 1])
        assert ids(loader) == epochs(numbers, 4)[steps:] and loader.dataset.epoch == 4
    loader.dataset.set_epoch(5)
    assert ids(loader) == epochs(numbers, 5)
    loader = make(after_the_loop)
    loader.dataset.set_epoch(5)
    assert ids(loader) == epochs(numbers, 5)


@pytest.mark.parametrize(("workers", "steps"), [(0, 5), (0, 12), (0, 30), (2, 5)])
def test_with_epoch_goes_on_through_the_data(numbers, workers, steps):
    def make(workers=0):
        return loader_of(numbers, workers=workers).with_epoch(steps)

    loader, wanted = make(workers), epochs(numbers, *range(13))
    passes = [wanted[first : first + steps] for first in range(0, 5 * steps, steps)]
    assert len(loader) == steps
    assert [ids(loader) for _ in range(3)] == passes[:3]
    assert ids(resumed(make(), loader)) == passes[3]
    assert ids(itertools.islice(loader, 3)) == passes[3][:3]
    later = resumed(make(), loader)
    assert (later.epoch, len(later)) == (3, steps)
    assert [ids(later), ids(later)] == [passes[3][3:], passes[4]]
    loader = make()
    for number in (2, 3, 0):
        loader.set_epoch(number)
        assert ids(loader) == passes[number]


def test_repeat_runs_new_epochs(numbers):
    loader = loader_of(numbers).repeat(2)
    assert (len(loader), ids(loader)) == (24, epochs(numbers, 0, 1))
    assert ids(itertools.islice(loader, 15)) == epochs(numbers, 2, 3)[:15]
    assert ids(resumed(loader_of(numbers).repeat(2), loader)) == epochs(numbers, 3)[3:]
    assert ids(itertools.islice(loader_of(numbers).repeat(), 30)) == epochs(numbers, 0, 1, 2)[:30]


def first_id(batch):
    return batch["sample_id"][0]


def with_the_next(batches):
    """A step of the user's own that looks one batch ahead."""
    return (batch for batch, _ in itertools.pairwise(itertools.chain(batches, [None])))


CHAINS = {
    "map": lambda loader: loader.map(first_id),
    "map_dict": lambda loader: loader.map_dict(x=torch.sum).map(first_id),
    "tuples": lambda loader: loader.to_tuple("sample_id").map_tuple(tuple),
    "rename": lambda loader: loader.rename(name="sample_id").extract_keys("name"),
    "slice": lambda loader: loader.map(first_id).slice(1, 11, 2),
    "listed": lambda loader: loader.map(first_id).listed(5),
    "batched": lambda loader: loader.map(first_id).batched(5, tuple, partial=False),
    "compose": lambda loader: loader.compose(lambda batches: map(first_id, batches)),
    "with_length": lambda loader: loader.map(first_id).with_length(12, silent=True),
    "select": lambda loader: loader.map(first_id).select(lambda name: int(name) % 3),
    "rsample": lambda loader: loader.map(first_id).rsample(0.6),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_inherited_methods_keep_length_and_place(numbers, name):
    def make():
        return CHAINS[name](loader_of(numbers))

    whole, second = (list(loader) for loader in [make()] * 2)
    assert len(whole) > 1 and whole != second
    if name in ("select", "rsample"):
        with pytest.raises(sd.errors.ConfigError, match="isn't known beforehand"):
            len(make())
    else:
        assert len(make()) == len(whole)
        loader = make()
        list(itertools.islice(loader, len(whole)))  # It never sees the end.
        assert list(resumed(make(), loader)) == list(loader) == second
    for steps in range(len(whole)):
        loader = make()
        assert list(itertools.islice(running := iter(loader), steps)) == whole[:steps]
        later = resumed(make(), loader)
        assert [list(later), list(later)] == [whole[steps:], second]
        assert list(running) == whole[steps:]


def test_map_adds_no_key(numbers):
    plain, mapped = next(iter(loader_of(numbers))), next(iter(loader_of(numbers).map(dict)))
    assert mapped.keys() == plain.keys()


@pytest.mark.parametrize(
    "chain",
    [
        lambda loader: loader.shuffle(6),
        lambda loader: loader.unbatched(),
        lambda loader: loader.compose(with_the_next),
    ],
)
def test_a_state_is_refused_while_batches_wait(numbers, chain):
    loader = chain(loader_of(numbers))
    batches = iter(loader)
    first = ids(itertools.islice(batches, 3))
    with pytest.raises(sd.errors.ConfigError, match="may be waiting"):
        loader.state_dict()
    assert first + ids(batches) == ids(chain(loader_of(numbers)))
    assert ids(resumed(chain(loader_of(numbers)), loader)) == ids(loader)


def test_unequal_steps_on_several_ranks_are_reported(numbers):
    loader = loader_of(numbers, rank=0, world_size=2).select(bool)
    with pytest.warns(UserWarning, match="unequal numbers of steps"):
        iter(loader)


def test_a_cache_holds_a_whole_epoch_that_never_changes(numbers):
    config = sd.Config(batch_size=2)
    for keys in [
        {"shuffle": True},
        {"stages": [TimeMask("x", longest=2)]},
        {"transforms": [lambda chunk, generator: chunk | {"x": generator.random()}]},
    ]:
        with pytest.raises(sd.errors.ConfigError, match="first epoch for ever"):
            loader_of(numbers, config.replace(**keys)).mcached()
    loader, wanted = loader_of(numbers, config), epochs(numbers, 0, config=config)
    list(itertools.islice(loader, 5))
    cached = resumed(loader_of(numbers, config).mcached(), loader)
    assert [ids(cached) for _ in range(3)] == [wanted[5:], wanted, wanted]
