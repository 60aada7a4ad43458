"""Several views of a chunk, from one reading of it."""

import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from tests.loading.packs import digests, through
from tests.stages.corpora import close, run

both_places = pytest.mark.parametrize("on_device", [False, True])


@both_places
def test_crops_are_spread_along_the_side_with_more_room(clips, on_device):
    plain = run(clips)
    stages = st.Crop("video", (28, 25), views=3), st.Crop("faces", (9, 20), views=2)
    batch = run(clips, *stages, st.Crop("faces", 5, into="small"), on_device=on_device)
    videos = [plain["video"][:, :, 1:29, left : left + 25] for left in (0, 7, 15)]
    assert torch.equal(batch["video"], torch.stack(videos, 1))
    faces = [plain["faces"][..., top : top + 9, 2:22] for top in (0, 15)]
    assert torch.equal(batch["faces"], torch.stack(faces, 1))
    assert torch.equal(batch["small"], batch["faces"][..., 2:7, 8:13])
    one = run(clips, st.Crop("video", 20, views=1), on_device=on_device)["video"]
    assert torch.equal(one, plain["video"][:, None, :, 5:25, 10:30])


@both_places
@pytest.mark.parametrize(
    "stage",
    [
        st.Flip("video"),
        st.RandomResizedCrop("video", 12),
        st.RandAugment("video"),
        st.Erase("video", prob=1),
        st.TimeMask("video", 6, 6),
    ],
)
def test_later_stages_draw_for_each_view(clips, stage, on_device):
    views = run(clips, st.Crop("video", (30, 40), views=3), stage, on_device=on_device)["video"]
    assert torch.equal(views[:, 0], run(clips, stage, on_device=on_device)["video"])
    assert not torch.equal(views[:, 0], views[:, 1]) and not torch.equal(views[:, 1], views[:, 2])


def test_fields_share_the_draws_of_each_view(clips):
    twin, both = st.Crop("video", (30, 40), into="twin"), ["video", "twin"]
    batch = run(clips, twin, st.RandomResizedCrop(both, 12, views=2), st.Flip(both))
    assert torch.equal(batch["video"], batch["twin"])
    assert not torch.equal(batch["video"][:, 0], batch["video"][:, 1])


@both_places
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("before_time", [False, True])
def test_views_come_before_time_and_channels(clips, before_time, place, on_device):
    stages = [st.Crop("video", 20, views=2), st.Grey("video")]
    wanted = run(clips, *stages, on_device=on_device)["video"]
    assert wanted.shape == (6, 2, 60, 20, 20)
    stages.insert(place, st.ChannelsFirst("video", before_time))
    found = run(clips, *stages, on_device=on_device)["video"]
    assert torch.equal(found, wanted.unsqueeze(2 if before_time else 3))


@both_places
def test_each_view_has_its_own_statistics_and_all_swap_their_speakers(clips, on_device):
    later = st.Standardize("video"), st.SwapChannels(["faces", "labels"])
    cut = [st.Crop("video", 30, views=2), st.Crop("faces", 24, views=3)]
    batch, plain = run(clips, *cut, *later, on_device=on_device), run(clips, later[1])
    assert torch.equal(batch["faces"], torch.stack([plain["faces"]] * 3, 1))
    first = batch["video"][4]  # the longest, which has no padding
    close(first.mean((1, 2, 3)), torch.zeros(2, 3), 1e-4)
    close(first.std((1, 2, 3)), torch.ones(2, 3), 1e-4)


@pytest.mark.parametrize("collate", ["pad", "crop"])
def test_views_pass_through_items_and_transforms(clips, collate):
    stages = [st.RandomResizedCrop("video", 9, views=2), st.Flip("video")]
    config = sd.Config(stages=stages, fields=["video"], batch_size=3, collate=collate)
    wanted = digests(through("stream", clips, config))
    assert digests(through("dataset", clips, config)) == wanted
    config = config.replace(stages=[stages[0], lambda chunk, generator: None, stages[1]])
    assert digests(through("stream", clips, config)) == wanted
    assert sd.Dataset(clips, config)[0]["video"].shape == (2, 31, 9, 9, 3)


def test_views_of_views_are_refused(clips):
    with pytest.raises(ConfigError, match="has views already"):
        run(clips, st.Crop("video", 20, views=2), st.RandomResizedCrop("video", 9, views=2))
