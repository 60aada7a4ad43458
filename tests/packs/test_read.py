"""`pack.read` gives a stretch of a sample, and fetches no more."""

import numpy as np
import pytest

import streamdata as sd
from streamdata.errors import ConfigError
from tests.codecs.footage import moving, tone, write_one
from tests.loading.packs import write_mixed


@pytest.fixture(
    scope="module", params=[{}, dict.fromkeys(["faces", "pose", "tokens", "audio"], "zstd")]
)
def pack(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("read")
    sd.convert(write_mixed(folder / "raw"), folder / "pack", codec=request.param, progress=False)
    return sd.open(folder / "pack")


@pytest.mark.parametrize(
    ("start", "end"), [(0.4, 1.3), (None, 0.5), (0.7, None), (0.2, 99), (50, 60), (1, 1)]
)
def test_a_stretch_is_that_part_of_the_whole_sample(pack, start, end):
    for key in range(6):
        whole, part, row = pack[key], pack.read(key, start=start, end=end), pack.meta(key)
        low, high = start or 0, 1e6 if end is None else end
        assert part.keys() == whole.keys()

        def at(rate, low=low, high=high):
            return slice(int(low * rate + 0.5 + 1e-6), int(high * rate + 0.5 + 1e-6))

        frames = at(row["source_fps"])
        cuts = {"audio": at(16_000), "room": at(row["room_rate"] or 1)}
        cuts |= dict.fromkeys(["faces", "labels", "depth"], frames)
        cuts |= dict.fromkeys(["table", "voice"], slice(None))
        for name in cuts.keys() & whole.keys():
            np.testing.assert_array_equal(part[name], whole[name][cuts[name]], strict=True)
        own, lists = (
            np.split(one["tokens"]["values"], one["tokens"]["offsets"][1:])[:-1]
            for one in (part, whole)
        )
        assert list(map(list, own)) == list(map(list, lists[frames]))
        times = whole["pose"]["times"]
        rows = {"pose": (times >= low) & (times < high)}
        if "words" in whole:
            starts, ends = whole["words"]["intervals"].T
            rows["words"] = (starts < high) & (ends > low)
        for name, chosen in rows.items():
            for column, values in whole[name].items():
                np.testing.assert_array_equal(part[name][column], values[chosen])


def test_fields_are_chosen_by_name(pack):
    assert list(pack.read(1, ["audio", "faces"])) == ["audio", "faces"]
    assert list(pack.read(0, "voice")) == []  # That sample lacks it.
    with pytest.raises(ConfigError, match=r"no field 'face'\. Did you mean 'faces'"):
        pack.read(0, ["face"])
    with pytest.raises(ConfigError, match="start is 2 and end is 1"):
        pack.read(0, start=2, end=1)


def test_frames_without_a_rate_have_no_seconds(tmp_path):
    with pytest.raises(ConfigError, match="'a' has no frame rate"):
        write_one(tmp_path, sd.Frames("uint8"), np.zeros(5, np.uint8)).read("a", end=1)


def test_only_the_groups_of_a_stretch_are_fetched(s3_url):
    schema = {
        "video": sd.Frames("uint8", (64, 64), codec="h264"),
        "audio": sd.Audio(16_000, codec="flac"),
    }
    with sd.Writer(s3_url, schema) as writer:
        writer.add("a", {"video": moving(1500, (64, 64)), "audio": tone(60 * 16_000)}, fps=25)
    pack, fetched = sd.open(s3_url), []
    for stretch in ({"start": 30, "end": 32}, {}):
        before = pack.store.counters()["bytes_fetched"]
        sample = pack.read("a", **stretch)
        fetched.append((sample["video"], pack.store.counters()["bytes_fetched"] - before))
    (part, few), (whole, many) = fetched
    np.testing.assert_array_equal(part, whole[750:800])
    assert few < many / 20
