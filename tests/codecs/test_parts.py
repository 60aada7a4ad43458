"""Before a crop, only its box of a video's pictures is turned into RGB."""

import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.media.pictures import PictureConverter
from tests.codecs.footage import moving
from tests.stages.corpora import run


@pytest.fixture(scope="module", params=["h264:group=4", "jpeg", "zstd"])
def pack(request, tmp_path_factory):
    url, video = (
        tmp_path_factory.mktemp("parts"),
        sd.Frames("uint8", (None, None, 3), codec=request.param),
    )
    with sd.Writer(url, {"video": video}) as writer:
        for seed, size in enumerate([(288, 400), (270, 362), (301, 333)]):
            writer.add(str(seed), {"video": moving(6, (*size, 3), seed)}, fps=25)
    return url


@pytest.mark.parametrize("keys", [{"fps": 30}, {"window": 2}, {"window": 2, "batch_size": 1}])
@pytest.mark.parametrize(
    "stages",
    [
        [st.Crop("video", (41, 77), random=True)],
        [st.RandomResizedCrop("video", 32, scale=(0.01, 0.3)), st.Flip("video")],
        [st.Flip("video"), st.Crop("video", 50), st.Crop("video", 20, random=True)],
        [st.RandomEffect("video", crop_scale=(0.1, 0.4))],
        [st.Crop("video", 9, views=2)],
    ],
)
def test_a_part_has_the_pixels_of_the_whole(pack, stages, keys):
    whole_first = [lambda chunk, generator: None, *stages]
    found, wanted = (
        sd.Stream(pack, sd.Config(stages=s, **{"batch_size": 9} | keys))
        for s in (stages, whole_first)
    )
    for one, other in zip(found, wanted, strict=True):
        assert torch.equal(one["video"], other["video"])


@pytest.mark.parametrize("pack", ["h264"], indirect=True)
def test_the_rest_is_not_converted(pack, monkeypatch):
    monkeypatch.delattr(PictureConverter, "convert")
    assert run(pack, st.Crop("video", 64), where="sample_id == '0'")["video"].any()
