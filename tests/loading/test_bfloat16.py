"""Fields of bfloat16, which NumPy lacks: cached latents and embeddings."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import streamdata as sd
from streamdata import stages as st
from streamdata.cli import main
from streamdata.errors import SampleError
from tests.loading.packs import through
from tests.stages.corpora import run


def values(number):
    draws, frames = torch.Generator().manual_seed(number), 3 + number

    def normal(*shape):
        return torch.randn(shape, generator=draws).bfloat16()

    return {
        "latents": normal(frames, 16, 24, 20 + 4 * number),
        "text": normal(5 - number, 8) * 1e30,  # more than float16 holds
        "level": normal(frames),
        "pose": {"values": normal(4, 2), "times": np.arange(4) / 40},
        "lists": [normal(n % 3) for n in range(frames)],
    }


@pytest.fixture(scope="module", params=[None, "zstd"])
def pack(request, tmp_path_factory):
    url, codec = tmp_path_factory.mktemp("latents"), {"codec": request.param}
    schema = {
        "latents": sd.Frames(torch.bfloat16, (16, None, None), **codec),
        "text": sd.Array("bfloat16", (None, 8), **codec),
        "level": sd.Frames("bfloat16", **codec),
        "pose": sd.Timed("bfloat16", (2,), **codec),
        "lists": sd.Ragged("bfloat16", **codec),
    }
    with sd.Writer(url, schema, layout="both") as writer:
        for number in range(3):
            writer.add(str(number), values(number), fps=25)
    return str(url)


def check(batch, pad=0):
    for at, name in enumerate(batch["sample_id"]):
        given = values(int(name))
        given["pose"] = given["pose"]["values"]
        given["lists"] = torch.nn.utils.rnn.pad_sequence(given["lists"], batch_first=True)
        for key, value in given.items():
            wanted = torch.full_like(batch[key][at], pad * (key == "text"))
            wanted[tuple(map(slice, value.shape))] = value
            assert batch[key].dtype == torch.bfloat16
            assert torch.equal(batch[key][at], wanted), key


@pytest.mark.parametrize("layout", ["memmap", "tar"])
@pytest.mark.parametrize("way", ["stream", "dataset"])
def test_it_is_served_as_it_was_given(pack, way, layout):
    (batch,) = through(way, pack, sd.Config(batch_size=3, pad_values={"text": -2}), layout=layout)
    check(batch, -2)


def test_it_passes_through_workers_transforms_and_a_device(pack):
    config = sd.Config(batch_size=3, transforms=[lambda chunk, generator: None])
    stream = sd.Stream(pack, config.replace(stages=[st.ToDevice(), st.Cast("level", "bfloat16")]))
    (batch,) = sd.Loader(stream, num_workers=1, multiprocessing_context="fork", device="cpu")
    check(batch)


@pytest.mark.parametrize("on_device", [False, True])
def test_stages_take_it_and_make_it(pack, on_device):
    plain = run(pack)
    planes = st.NameAxes("latents", ["channel", "height", "width"])
    stages = [planes, st.Crop("latents", 20), st.ChannelsFirst("latents", before_time=True)]
    stages += [st.Standardize("level", 0, 0.5), st.Cast("level", "bfloat16", into="twice")]
    batch = run(pack, *stages, on_device=on_device)
    assert torch.equal(batch["latents"][0], plain["latents"][0, :, :, 2:22, :20].transpose(0, 1))
    assert batch["twice"].dtype == torch.bfloat16
    assert torch.equal(batch["twice"], 2 * plain["level"])
    with pytest.raises(sd.StreamDataError, match="which float16 can't"):
        run(pack, st.Cast("text", "float16"), on_device=on_device)


def test_statistics_and_means_are_as_those_of_float32(pack, tmp_path):
    schema = {"level": sd.Frames("float32"), "pose": sd.Timed("float32", (2,))}
    with sd.Writer(tmp_path, schema) as writer:
        for number, sample in enumerate(sd.open(pack)):
            pose = sample["pose"] | {"values": sample["pose"]["values"].astype("float32")}
            writer.add(str(number), {"level": sample["level"].astype("f4"), "pose": pose}, fps=25)
    keys = {"normalize": {"level": "zscore"}, "stats": "fit", "pool": {"pose": "frames"}}
    found, wanted = run(pack, fps=25, **keys), run(tmp_path, fps=25, **keys)
    for key in schema:
        assert torch.equal(found[key], wanted[key].to(found[key].dtype))


def test_a_pack_gives_arrays_and_needs_version_3(pack, tmp_path):
    sd.convert(pack, tmp_path, to="tar", codec={"text": "zstd"}, progress=False, workers=0)
    text = sd.open(tmp_path)[1]["text"]
    assert text.dtype.name == "bfloat16"
    assert text.astype("float32").tolist() == values(1)["text"].tolist()
    assert json.loads((tmp_path / "dataset.json").read_text())["version"] == 3


def test_the_commands_show_it(pack, tmp_path):
    page, config = tmp_path / "page.html", tmp_path / "config.yaml"
    config.write_text("batch_size: 2")
    for command in (
        ["verify"],
        ["info"],
        ["plan", "--config", str(config)],
        ["preview", "--out", str(page)],
    ):
        done = CliRunner().invoke(main, [*command, pack], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        assert "bfloat16" in done.output or command != ["info"]
    assert "bfloat16 [3, 16, 24, 20]" in page.read_text()


def test_other_floats_are_not_narrowed_without_a_word(tmp_path):
    with sd.Writer(tmp_path, {"x": sd.Array("bfloat16", (2,))}) as writer:
        with pytest.raises(SampleError, match="float32, but must be bfloat16"):
            writer.add("a", {"x": torch.ones(2)})
        writer.add("a", {"x": [1.5, 2]})
    assert sd.open(tmp_path)[0]["x"].tolist() == [1.5, 2]


@pytest.mark.slow
@pytest.mark.parametrize("pack", [None], indirect=True)
def test_a_new_process_reads_it_and_loads_the_type_only_then(pack):
    code = f"""import sys, streamdata as sd
assert sd.Frames("uint8") and sd.Pack and "ml_dtypes" not in sys.modules
assert sd.open({pack!r})[0]["level"].dtype.name == "bfloat16"
"""
    subprocess.run([sys.executable, "-c", code], check=True)
