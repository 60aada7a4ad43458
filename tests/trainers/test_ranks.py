import os
import pickle

import pytest
import webdataset as wds
from torch.utils.data import DataLoader

import streamdata as sd
from streamdata.loading import ranks
from tests.trainers.loaders import SHUFFLED, epochs, ids, loader_of

SRUN = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=3"


@pytest.fixture
def launched(monkeypatch):
    def launched(settings):
        for setting in settings.split():
            monkeypatch.setenv(*setting.split("="))

    return launched


@pytest.mark.parametrize(
    "environment",
    [
        "RANK=1 WORLD_SIZE=3",
        "WORLD_SIZE=3 LOCAL_RANK=1 NODE_RANK=0",
        f"{SRUN} SLURM_PROCID=1",
        f"{SRUN} SLURM_PROCID=0 RANK=1 WORLD_SIZE=3",
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3",
    ],
)
def test_a_pass_has_the_real_rank_whatever_was_asked_before(numbers, launched, environment):
    wanted = epochs(numbers, 0, rank=1, world_size=3)
    stream, dataset = sd.Stream(numbers, SHUFFLED), sd.Dataset(numbers, SHUFFLED)
    sampler = dataset.batch_sampler()
    sources = [
        stream,
        loader_of(numbers),
        DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate),
    ]
    assert all(len(source) == 12 and next(iter(source)) for source in sources)
    launched(environment)
    for source in sources:
        assert (len(source), ids(source)) == (4, wanted)


def test_running_workers_learn_the_rank(numbers, launched):
    stream, loader = sd.Stream(numbers, SHUFFLED), loader_of(numbers, workers=1)
    stock = wds.WebLoader(stream, batch_size=None, num_workers=1, persistent_workers=True)
    assert len(ids(stock)) == len(ids(loader)) == 12
    launched("RANK=1 WORLD_SIZE=2")
    stream.set_epoch(1)
    assert ids(stock) == ids(loader) == epochs(numbers, 1, rank=1, world_size=2)


def test_a_pickled_loader_takes_the_rank_of_its_new_process(numbers, launched):
    loader = loader_of(numbers).with_epoch(4)
    assert next(iter(loader))
    copy = pickle.loads(pickle.dumps(loader))
    launched("RANK=1 WORLD_SIZE=3")
    assert ids(copy) == epochs(numbers, 0, rank=1, world_size=3)


@pytest.mark.parametrize(
    "environment", ["WORLD_SIZE=3", "WORLD_SIZE=3 LOCAL_RANK=0 NODE_RANK=1", "LOCAL_RANK=1", SRUN]
)
def test_several_processes_without_a_rank_are_refused(numbers, launched, environment):
    launched(environment)
    loader = loader_of(numbers)
    assert len(loader) in (4, 12)
    with pytest.raises(sd.StreamDataError, match="several processes, but not which"):
        next(iter(loader))
    assert len(ids(loader_of(numbers, world_size=1))) == 12


def test_a_batch_script_is_not_one_of_its_jobs_tasks(numbers, launched):
    launched("SLURM_JOB_ID=7 SLURM_NTASKS=3 SLURM_PROCID=0")
    with pytest.warns(UserWarning, match="srun did not start"):
        assert len(ids(loader_of(numbers))) == 12


@pytest.mark.parametrize(
    ("environment", "threads"),
    [
        ("", 8),
        ("RANK=0 WORLD_SIZE=16 LOCAL_WORLD_SIZE=4", 3),
        ("RANK=0 WORLD_SIZE=16 LOCAL_SIZE=2", 6),
        ("WORLD_SIZE=4 LOCAL_RANK=1 NODE_RANK=0", 3),
        (f"{SRUN} SLURM_PROCID=1 SLURM_STEP_TASKS_PER_NODE=2,1", 6),
        (f"{SRUN} SLURM_PROCID=1 SLURM_CPUS_ON_NODE=30", 5),
    ],
)
def test_threads_are_shared_among_the_local_ranks(launched, monkeypatch, environment, threads):
    monkeypatch.setattr(ranks, "usable_cores", lambda: 24)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    launched(environment)
    assert ranks.default_threads(2, ranks.find_launch()) == threads


def test_sets_are_put_in_order(numbers, tmp_path):
    urls = [str(tmp_path / name) for name in "abcdef"]
    for url in urls:
        os.symlink(numbers, url)
    stream = sd.Stream(set(urls), SHUFFLED)
    assert stream._pipeline.sources == urls
    assert sd.Config(fields=set("fedcba")).fields == tuple("abcdef")
    with pytest.raises(sd.StreamDataError, match="a set has no order"):
        sd.Stream(set(urls), SHUFFLED.replace(weights=range(6)))


@pytest.mark.parametrize("front", [sd.Stream, sd.Dataset])
@pytest.mark.parametrize(
    ("keyword", "hint"),
    [("word_size", "world_size"), ("shuffle", "key of the config"), ("num_workers", "loader")],
)
def test_an_unknown_keyword_is_named(numbers, front, keyword, hint):
    for packs in (numbers, sd.open(numbers)):
        with pytest.raises(sd.errors.ConfigError, match=f"no option '{keyword}'.*{hint}"):
            front(packs, SHUFFLED, **{keyword: 2})


def test_a_keyword_that_would_do_nothing_is_reported(numbers):
    with pytest.raises(sd.errors.ConfigError, match="Dataset has no option 'threads'"):
        sd.Dataset(numbers, SHUFFLED, threads=2)
    with pytest.warns(UserWarning, match="layout has no effect"):
        sd.Stream(sd.open(numbers), SHUFFLED, layout="tar")
