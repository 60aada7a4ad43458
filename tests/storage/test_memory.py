"""Memory follows the settings, not the longest sample."""

import tracemalloc

import numpy as np
import pytest

import streamdata as sd
from streamdata.reading.downloads import Downloads
from streamdata.reports.preview import choosing, page, pieces

MONTH = 30 * 86_400


def write_sparse(url, seconds, count=1):
    with sd.Writer(url, {"x": sd.Timed("float32", (4,))}) as writer:
        for number in range(count):
            value = {"times": np.linspace(0, seconds, 100), "values": np.ones((100, 4), "float32")}
            writer.add(f"s{number}", {"x": value})


@pytest.mark.parametrize(
    ("seconds", "count", "keys"),
    [
        (MONTH, 1, {}),
        (MONTH / 30, 16, {"batch_size": 16}),
        (MONTH, 1, {"window": f"{MONTH // 2}s"}),
        (MONTH, 1, {"fps": 50}),
    ],
)
@pytest.mark.parametrize("front", [sd.Stream, sd.Dataset])
def test_a_mask_that_dwarfs_its_data_is_refused(tmp_path, front, seconds, count, keys):
    write_sparse(tmp_path, seconds, count)
    with pytest.raises(sd.errors.ConfigError, match=r"'s0'.* limit is 67,108,864.*fps.*window"):
        next(iter(front(tmp_path, sd.Config(**keys))))


@pytest.mark.parametrize("keys", [{"fps": 0.01}, {"window": "40000s"}])
def test_the_keys_that_the_refusal_names_serve_every_row(tmp_path, keys):
    write_sparse(tmp_path, MONTH)
    batches = sd.Stream(tmp_path, sd.Config(**keys, dtypes={"x_times": "float64"}))
    times = np.concatenate([batch["x_times"][0][batch["x_valid"][0]] for batch in batches])
    np.testing.assert_array_equal(times, np.linspace(0, MONTH, 100))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_sample_larger_than_the_shuffle_window_comes_in_parts(s3_url, monkeypatch, shuffle):
    window, lengths = 1 << 20, [2] * 20 + [3000] + [2] * 20
    with sd.Writer(s3_url, {"x": sd.Frames("int32", (1024,))}) as writer:
        for number, length in enumerate(lengths):
            rows = np.broadcast_to(np.arange(length, dtype="int32")[:, None], (length, 1024))
            writer.add(str(number), {"x": rows}, fps=25)
    held, request = {}, Downloads.request

    def note(self, file, start, out):
        held[id(out.base)] = out.base  # the memory of a whole part
        return request(self, file, start, out)

    monkeypatch.setattr(Downloads, "request", note)
    config = sd.Config(window=20, batch_size=2, shuffle=shuffle, shuffle_window=window)
    config = config.replace(verify=False)  # Checks take whole blocks.
    served = 0
    for batch in sd.Stream(s3_url, config):
        frames = batch["start"][:, None].numpy() + np.arange(batch["x"].shape[1])
        assert (batch["x"][..., 0].numpy() == frames)[batch["scored"].numpy()].all()
        served += int(batch["scored"].sum())
    assert served == sum(lengths)
    assert max(map(len, held.values())) <= 1.5 * window
    assert sum(map(len, held.values())) < 1.2 * 4096 * served


@pytest.fixture(scope="module")
def long_sample(tmp_path_factory):
    """Every field has about 8 MB."""
    random, frames = np.random.default_rng(0), 20_000
    schema = {
        "video": sd.Frames("uint8", (20, 20)),
        "features": sd.Frames("float32", (100,), codec="zstd"),
        "level": sd.Frames("float32"),
        "audio": sd.Audio(2500, 2),
        "events": sd.Timed("float32", (4,)),
        "tokens": sd.Ragged("int32"),
        "table": sd.Array("float32", (None, 10)),
    }
    events = {
        "values": random.random((500_000, 4), "float32"),
        "times": np.arange(500_000) / 1024,
        "valid": np.arange(500_000) % 100_000 < 70_000,
    }
    tokens = {
        "values": random.integers(0, 99, 100 * frames, "int32"),
        "offsets": np.arange(frames + 1) * 100,
    }
    fields = {
        "video": random.integers(0, 256, (frames, 20, 20), "uint8"),
        "features": random.random((frames, 100), "float32"),
        "level": random.standard_normal(frames, "float32"),
        "audio": (random.standard_normal((100 * frames, 2)) * 999).astype("int16"),
        "events": events,
        "tokens": tokens,
        "table": random.random((200_000, 10), "float32"),
    }
    folder = tmp_path_factory.mktemp("long")
    with sd.Writer(folder, schema) as writer:
        writer.add("long", fields, fps=25)
    return folder


@pytest.mark.slow
def test_a_preview_in_pieces_is_the_same_and_holds_no_field(long_sample, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 1 << 30)
    whole = page.render(choosing.stored(sd.open(long_sample), [], 1))
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 200_000)
    read, sizes = pieces.ColumnRows.__getitem__, []

    def note(*arguments):
        sizes.append((rows := read(*arguments)).nbytes)
        return rows

    monkeypatch.setattr(pieces.ColumnRows, "__getitem__", note)
    tracemalloc.start()
    preview = choosing.stored(sd.open(long_sample), [], 1)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert page.render(preview) == whole
    assert max(sizes) <= 200_008
    assert kept < 2_000_000
