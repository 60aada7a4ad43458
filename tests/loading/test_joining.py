"""Small batches are built as one and split again, which must change nothing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdata as sd
from streamdata import stages
from streamdata.errors import DamageError
from streamdata.loading.batching import joining
from streamdata.loading.batching.assembler import Assembler
from tests.loading.packs import digests

CUTS = [
    {},
    {"window": 20, "context": 4, "jitter": True},
    {"window": 16, "stride": 7},
    {"window": 9, "clips": 2},
    {"frames": {"fps": 5, "place": "random"}, "pad_values": {"audio": "wrap", "depth": "edge"}},
    {"frame_step": 3, "fps": None, "window": 9, "lengths": "2k+1"},
    {"offsets": {"labels": [-3, 0, 40], "depth": [0, 1]}, "batch_size": 50},
]
keys = st.fixed_dictionaries(
    {
        "fps": st.sampled_from([25, 12.5]),
        "collate": st.sampled_from(["crop", "pad"]),
        "shuffle": st.booleans(),
        "normalize": st.sampled_from([None, {"pose": "zscore", "audio": "loudness"}]),
        "pad_values": st.sampled_from([None, {"tokens": -1, "pose": 7, "depth": -2}]),
        "stages": st.sampled_from([(), (stages.Standardize("gaze"),)]),
        "seed": st.integers(0, 99),
    }
)


def served(url, config, **options):
    """The batches, and the most that were built as one."""
    counts, make = [], Assembler.make

    def counting(self, batch, sizes, for_device=False):
        counts.append(len(sizes))
        return make(self, batch, sizes, for_device)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Assembler, "make", counting)
        return digests(sd.Stream(url, config, **options)), max(counts)


@pytest.mark.slow
@settings(max_examples=10)
@given(st.sampled_from(CUTS), keys, st.integers(1, 3))
def test_joining_changes_no_byte(everything, cut, keys, ranks):
    lists = {"ragged": {"tokens": {"width": 4}}, "columns": ["mood", "number"]}
    config = sd.Config(exclude=["room"], stats="fit", **{"batch_size": 2} | lists | keys | cut)
    seat = {"rank": ranks - 1, "world_size": ranks}
    joined, most = served(everything, config, **seat)
    assert most > 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joining, "_MOST_CHUNKS", 0)
        assert served(everything, config, **seat) == (joined, 1)


def test_a_users_stage_gets_one_batch_at_a_time(everything):
    class Mine(stages.Standardize):
        pass

    assert served(everything, sd.Config(fields=["pose"], stages=[Mine("pose")]))[1] == 1


def test_damage_is_raised_at_its_own_batch(tmp_path):
    with sd.Writer(tmp_path, {"x": sd.Frames("uint8")}) as writer:
        for number in range(20):
            writer.add(f"s{number}", {"x": np.full(10, number, np.uint8)}, fps=25)
    (file,) = tmp_path.rglob("x.npy")
    file.write_bytes(file.read_bytes().replace(bytes([13] * 10), bytes(10)))
    firsts = []
    with pytest.raises(DamageError, match="'s13'"):
        firsts += (int(batch["x"][0, 0]) for batch in sd.Stream(tmp_path, sd.Config(batch_size=2)))
    assert firsts == [0, 2, 4, 6, 8, 10]
