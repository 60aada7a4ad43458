"""On S3, an item of robot episodes costs a request for each camera, and no other."""

import numpy as np
import pytest
import s3fs

import streamdata as sd
from streamdata.reading import small_columns
from tests.loading.packs import digests
from tests.sources.commands import packed
from tools.lerobot_corpus import CAMERAS, write_dataset
from tools.services.proxy import Proxy

EPISODES, FRAMES, ITEMS = 18, 60, 24
PRESETS = {
    "episodes_train": {},
    "policy_train": {"stages.tokenize": None, "stages.resize.size": [8, 8]},
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Noise, so that a camera's rows are large beside the others'."""
    pictures = np.random.default_rng(0).integers(0, 256, (7, 64, 64, 3), np.uint8)
    encoder = ("libx264", {"g": "2", "crf": "10", "preset": "ultrafast"})
    return write_dataset(
        tmp_path_factory.mktemp("lerobot"),
        [FRAMES] * EPISODES,
        lambda camera, episode, frame: pictures[(camera + episode + frame) % 7],
        per_file=6,
        encoder=encoder,
    )


@pytest.mark.parametrize("place", [[], ["--in-place"]], ids=["copied", "in place"])
@pytest.mark.parametrize("layout", ["memmap", "tar"])
def test_only_cameras_need_requests(dataset, minio, s3_url, tmp_path, monkeypatch, layout, place):
    # To scale, a corpus whose small rows take more than gigabytes, and many rounds of requests.
    monkeypatch.setattr(small_columns, "MOST_BYTES", 1000)
    monkeypatch.setattr(small_columns, "_SPANS_AT_ONCE", 5)
    s3fs.S3FileSystem(**minio.options()).put(f"{dataset}/", f"{s3_url}/dataset", recursive=True)
    packed("lerobot", f"{s3_url}/dataset", f"{s3_url}/pack", "--layout", layout, *place)
    local = packed("lerobot", dataset, tmp_path)

    for preset, keys in PRESETS.items():
        config = sd.Config.load(preset, batch_size=1, **keys)
        with Proxy(minio.endpoint) as proxy:
            options = {"storage_options": minio.options(proxy.endpoint), "allow_external": True}
            # With no room to read ahead, items can't share requests, as in a large corpus.
            stream = sd.Stream(f"{s3_url}/pack", config, read_ahead=1, **options)
            loader = sd.Loader(stream, num_workers=0)
            proxy.reset()
            found = digests(batch for _, batch in zip(range(ITEMS), loader, strict=False))
            requests = proxy.requests - loader.report()["hedges"]
        # Items; and the shard's checksums, looks at the manifest, and races not yet reported.
        ahead, once = 4, 8
        assert len(CAMERAS) * ITEMS <= requests <= len(CAMERAS) * (ITEMS + ahead) + once
        wanted = zip(range(ITEMS), sd.Stream(local, config), strict=False)
        assert found == digests(batch for _, batch in wanted)
