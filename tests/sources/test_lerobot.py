import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs

from streamdata import Config, Frames, Stream
from streamdata.codecs.video.copying import CopyableVideo
from streamdata.errors import ConfigError
from tests.sources.commands import assert_same, packed, refusal, run, skipped
from tools.lerobot_corpus import TASKS, write_dataset

LENGTHS = (5, 8, 3, 6, 4)
TOP, WRIST = "observation_images_top", "observation_images_wrist"
H264 = ("libx264", {"g": "4", "preset": "ultrafast"})


def draw(camera, episode, frame):
    """Eight bars spell the picture's number, so they outlast any codec and any size."""
    bits = (128 * camera + 16 * episode + frame) >> np.arange(8) & 1
    return np.full((64, 96, 3), (30 + 190 * bits).repeat(12)[:, None], np.uint8)


def shown(pictures):
    pictures = np.asarray(pictures)
    middles = ((np.arange(8) + 0.5) * pictures.shape[-2] / 8).astype(int)
    return ((pictures[..., 4, middles, 1] > 125) << np.arange(8)).sum(-1).tolist()


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    forms = {"v3.0": {}, "v2.1": {"version": "v2.1", "encoder": H264}, "images": {"encoder": None}}
    folder = tmp_path_factory.mktemp("lerobot")
    return {n: write_dataset(folder / n, LENGTHS, draw, **form) for n, form in forms.items()}


@pytest.fixture
def copy_of(originals, tmp_path):
    return lambda name: shutil.copytree(originals[name], tmp_path / name)


def edit_info(root, edit):
    info = json.loads((root / "meta/info.json").read_text())
    edit(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def edit_tables(root, pattern, **columns):
    """Set each column to what its function makes of the table."""
    for path in root.glob(pattern):
        table = pq.ParquetFile(path).read()
        cells = dict(zip(table.column_names, table.columns, strict=True))
        pq.write_table(pa.table(cells | {n: make(table) for n, make in columns.items()}), path)


def assert_whole(pack):
    assert pack.index["sample_id"].to_pylist() == [f"episode_{n:06d}" for n in range(len(LENGTHS))]
    for number, (episode, length) in enumerate(zip(pack, LENGTHS, strict=True)):
        frames = np.arange(length)
        assert shown(episode[TOP]) == (16 * number + frames).tolist()
        assert shown(episode[WRIST]) == (128 + 16 * number + frames).tolist()
        action = (1000 * number + frames[:, None] + np.arange(6)).astype("float32")
        np.testing.assert_array_equal(episode["action"], action, strict=True)
        np.testing.assert_array_equal(episode["observation_state"], np.sin(action), strict=True)
        np.testing.assert_array_equal(episode["next_done"], frames == length - 1, strict=True)
        assert episode["index"].tolist() == (sum(LENGTHS[:number]) + frames).tolist()
        wanted = {"task": TASKS[number % 2], "episode_index": number, "split": "train"}
        assert pack.meta(number).items() >= (wanted | {"source_fps": 30}).items()


@pytest.mark.parametrize(
    ("form", "options", "size", "codec"),
    [
        ("v3.0", [], (64, 96), "copy"),
        ("v2.1", ["--layout", "tar"], (64, 96), "copy"),
        ("images", [], (64, 96), "zstd"),
        ("v3.0", ["--size", 34], (34, 52), "jpeg"),
        ("v3.0", ["--codec", "h264:group=2"], (64, 96), "h264:group=2"),
        ("v2.1", ["--size", "32X40", "--codec", "none"], (40, 32), None),
        ("images", ["--size", 32, "--codec", "h264"], (32, 48), "h264"),
    ],
)
def test_each_episode_is_a_sample(originals, tmp_path, form, options, size, codec):
    pack = packed("lerobot", originals[form], tmp_path, *options)
    assert pack.schema[TOP] == pack.schema[WRIST] == Frames("uint8", (*size, 3), codec=codec)
    assert_whole(pack)
    assert pack.attrs["source"]["tasks"] == {"0": TASKS[0], "1": TASKS[1]}


@pytest.mark.parametrize("options", [[], ["--size", 32]])
def test_the_preset_serves_each_frame_as_lerobot_does(originals, tmp_path, options):
    pack, served = packed("lerobot", originals["v3.0"], tmp_path, *options), []
    for batch in Stream(pack, Config.load("episodes_train", batch_size=7)):
        for at, episode in enumerate(batch["episode_index"].tolist()):
            item = {key: value[at] for key, value in batch.items()}
            frame, last = int(item["frame_index"]), LENGTHS[episode] - 1
            past, future = frame + np.arange(-1, 1), frame + np.arange(16)
            assert item["action"][:, 0].tolist() == (1000 * episode + future.clip(0, last)).tolist()
            assert item["action_valid"].tolist() == (future <= last).tolist()
            states = pack[episode]["observation_state"][past.clip(0)]
            np.testing.assert_array_equal(item["observation_state"], states)
            assert shown(item[WRIST]) == (128 + 16 * episode + past.clip(0)).tolist()
            assert item[f"{TOP}_valid"].tolist() == [frame > 0, True]
            assert item["task"] == TASKS[episode % 2]
            served.append(int(item["index"]))
    assert served != sorted(served) == list(range(sum(LENGTHS)))


def test_a_field_that_is_named_keeps_its_offsets_beside_a_pattern(originals, tmp_path):
    pack = packed("lerobot", originals["v3.0"], tmp_path)
    offsets = {"observation_state": [0], "observation_*": [-2, -1, 0]}
    batch = next(iter(Stream(pack, Config(offsets=offsets, exclude=[WRIST], batch_size=2))))
    assert (batch["observation_state"].shape[1], batch[TOP].shape[1]) == (1, 3)
    assert WRIST not in batch and batch["action"].shape == (2, 6)
    with pytest.raises(ConfigError, match=r"unknown field 'camera_\*'"):
        Stream(pack, Config(offsets={"camera_*": [0]}))


def test_a_shared_video_is_read_once_and_loses_nothing(originals, tmp_path, monkeypatch):
    opened, read = [], CopyableVideo.__init__
    monkeypatch.setattr(CopyableVideo, "__init__", lambda *a: opened.append(a[1].name) or read(*a))
    pack = packed("lerobot", originals["v3.0"], tmp_path)
    assert sorted(opened) == sorted(map(str, originals["v3.0"].rglob("*.mp4")))
    with av.open(min(opened)) as file:
        pictures = [frame.to_ndarray(format="rgb24") for frame in file.decode()]
    np.testing.assert_array_equal(pack[1][TOP], pictures[LENGTHS[0] :])


def test_one_camera_can_have_its_own_codec(originals, tmp_path):
    codecs = ["--codec", "observation.images.top=jpeg", "--codec", "action=zstd"]
    schema = packed("lerobot", originals["v3.0"], tmp_path, *codecs).schema
    assert [schema[name].codec for name in (TOP, WRIST, "action")] == ["jpeg", "copy", "zstd"]


@pytest.mark.slow
def test_workers_on_s3_make_the_same_pack(originals, s3_url, tmp_path, minio):
    s3fs.S3FileSystem(**minio.options()).put(f"{originals['v3.0']}/", s3_url, recursive=True)
    remote = packed("lerobot", s3_url, tmp_path / "remote", "--workers", 2)
    assert_same(remote, packed("lerobot", originals["v3.0"], tmp_path / "local"))


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_datasets_share_a_pack_and_keep_their_tasks(originals, copy_of, tmp_path, options):
    root, out, texts = copy_of("v2.1"), tmp_path / "out", ["Wipe the table", TASKS[0]]
    lines = (json.dumps({"task_index": n, "task": text}) for n, text in enumerate(texts))
    (root / "meta/tasks.jsonl").write_text("\n".join(lines))
    packed("lerobot", originals["v3.0"], out, "--dataset", "a", *options)
    pack = packed("lerobot", root, out, "--dataset", "b", "--append", *options)
    assert pack.meta("b:episode_000001")["dataset"] == "b"
    assert shown(pack["b:episode_000001"][TOP]) == shown(pack["a:episode_000001"][TOP])
    source = pack.attrs["source"]
    assert list(source["stats"]) == ["a", "b"] and len(source["tasks"]) == 3
    for sample_id, text in {
        "a:episode_000000": TASKS[0],
        "a:episode_000001": TASKS[1],
        "b:episode_000000": texts[0],
        "b:episode_000001": texts[1],
    }.items():
        assert {source["tasks"][str(n)] for n in pack[sample_id]["task_index"]} == {text}
        assert pack.meta(sample_id)["task"] == text


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "its own --dataset NAME"), (["--dataset", "b", "--size", 32], "schemas must be equal")],
)
def test_what_cannot_be_appended_is_foreseen(originals, tmp_path, options, message):
    packed("lerobot", originals["v3.0"], tmp_path)
    for more in ([*options, "--dry-run"], options):
        assert message in refusal("lerobot", originals["v2.1"], tmp_path, "--append", *more)


def test_a_missing_video_is_named_and_the_job_goes_on_once_it_is_back(copy_of, originals, tmp_path):
    root, out = copy_of("v3.0"), tmp_path / "out"
    video = root / "videos/observation.images.wrist/chunk-001/file-000.mp4"
    assert "Would pack 5 samples" in run("lerobot", root, out, "--dry-run").output
    away = video.rename(tmp_path / "away.mp4")
    assert f"'episode_000004': {video} does not exist" in refusal("lerobot", root, out, "--dry-run")
    assert not out.exists()
    assert len(packed("lerobot", root, tmp_path / "rest", "--skip-bad")) == 4
    assert f"{video} does not exist" in refusal("lerobot", root, out, "--shard-size", 1)
    finished = {path: path.stat().st_mtime_ns for path in out.glob("shard-*/index.json")}
    away.rename(video)
    assert_whole(packed("lerobot", root, out, "--shard-size", 1))
    assert len(finished) == 3 and all(p.stat().st_mtime_ns == t for p, t in finished.items())


@pytest.mark.parametrize("options", [[], ["--size", 32]])
def test_bad_episodes_are_skipped_each_with_its_reason(copy_of, tmp_path, options):
    root = copy_of("v2.1")
    top = root / "videos/chunk-000/observation.images.top"
    shutil.copy(top / "episode_000000.mp4", top / "episode_000001.mp4")  # It is too short.
    (root / "data/chunk-001/episode_000002.parquet").write_text("version https://git-lfs.github")
    edit_tables(root, "data/*/*3.parquet", task_index=lambda table: [7] * len(table))
    last = root / "data/chunk-002/episode_000004.parquet"
    pq.write_table(pq.ParquetFile(last).read()[:3], last)
    assert len(packed("lerobot", root, tmp_path / "out", "--skip-bad", *options)) == 1
    wanted = ["5 frames for its 8 rows", "git lfs pull", "lists no task 7", "has 3 rows of it"]
    for number, pair in enumerate(zip(wanted, skipped(tmp_path / "out"), strict=True), 1):
        assert pair[0] in pair[1] and f"'episode_00000{number}'" in pair[1]


@pytest.mark.parametrize(("version", "more"), [("v3.0", []), ("v2.1", ["--scan"])])
def test_in_place_the_cameras_stay_where_they_are(originals, tmp_path, version, more):
    pack = packed("lerobot", originals[version], tmp_path / "a", "--in-place", *more)
    assert_same(pack, packed("lerobot", originals[version], tmp_path / "b"))
    assert pack.reader.source_url(TOP, 3).startswith(f"{originals[version]}/videos/")
    said = refusal("lerobot", originals[version], tmp_path / "c", "--in-place", "--size", 32)
    assert "streamdata convert" in said


def test_the_ways_of_earlier_releases_and_converters_read_the_same(copy_of, tmp_path):
    root = copy_of("v3.0")
    tasks = pa.table({"task_index": [1, 0], "__index_level_0__": TASKS[::-1]})
    pq.write_table(tasks, root / "meta/tasks.parquet")
    wrong = {f"data/{name}_index": lambda _: [0.0] * 5 for name in ("chunk", "file")}
    edit_tables(root, "meta/episodes/*/*", **wrong)
    edit_tables(
        root,
        "data/*/*",
        action=lambda table: table["action"].to_pylist(),  # lists of any length, of float64
        index=lambda table: [[number] for number in table["index"].to_pylist()],
    )
    edit_info(root, lambda i: i["features"]["observation.images.top"].update(shape=[3, 64, 96]))
    assert_whole(packed("lerobot", root, tmp_path / "out"))


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n\r\n"), ("utf-16", "\r")])
def test_meta_that_was_edited_by_hand_reads_the_same(copy_of, tmp_path, encoding, end):
    root = copy_of("v2.1")
    for path in (root / "meta").iterdir():
        path.write_bytes(path.read_text().replace("\n", end).encode(encoding))
    assert_whole(packed("lerobot", root, tmp_path / "out"))


def test_other_features_are_stored_renamed_or_left_out_aloud(copy_of, tmp_path):
    root, long = copy_of("v3.0"), "observation.Joints.left-arm-torque-in-newton"
    features = {
        long: {"dtype": "float64", "shape": [2, 2]},
        "length": {"dtype": "int16", "shape": [1]},
        "language.note": {"dtype": "string", "shape": [1]},
        "language_events": {"dtype": "language", "shape": [1]},
    }
    edit_info(root, lambda info: info["features"].update(features))
    columns = {
        long: lambda table: [[[0.1, 2], [3, 4]]] * len(table),
        "length": lambda table: table["frame_index"],
        "language.note": lambda table: [f"step {n}" for n in table["frame_index"].to_pylist()],
    }
    edit_tables(root, "data/*/*", **columns)
    said = run("lerobot", root, tmp_path / "out").output
    assert "language_events is left out" in said and "length is stored as feature_length" in said
    pack = packed("lerobot", root, tmp_path / "again")
    assert pack[2]["joints_left_arm_torque_in_newton"].tolist() == [[[0.1, 2], [3, 4]]] * 3
    assert pack[2]["feature_length"].tolist() == [0, 1, 2]
    assert pack.meta(2)["language_note"] == "step 0"
    config = Config(offsets={"action": [0]}, fields="action", columns=["language_note"])
    notes = [batch["language_note"] for batch in Stream(pack, config.replace(max_samples=1))]
    assert notes == [[f"step {n}"] for n in range(5)]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"codebase_version": "v1.6"}, [], "'v1.6', and only v3.0"),
        ({"fps": 0}, [], "info.json is malformed at fps"),
        ({"data_path": "../{file_index}.parquet"}, [], "no file inside the dataset"),
        ({"video_path": "{video_key.__class__}"}, [], "no file inside the dataset"),
        ({"absent": {"dtype": "int8"}}, [], "with --exclude absent"),
        ({}, ["--exclude", "acton"], "--exclude acton names no feature. Did you mean 'action'"),
        ({}, ["--size", 32, "--codec", "copy"], "since --size changes"),
        ({}, ["--codec", "top=jpeg"], "no field 'top'"),
    ],
)
def test_mistakes_are_named(copy_of, tmp_path, changes, options, message):
    def edit(info):
        for key, value in changes.items():
            if isinstance(value, dict):
                info["features"][key] = info["features"].get(key, {}) | value
            else:
                info[key] = value

    edit_info(root := copy_of("v3.0"), edit)
    for more in (["--dry-run"], []):
        assert message in refusal("lerobot", root, tmp_path / "out", *options, *more)
    assert not (tmp_path / "out/dataset.json").exists()


def test_a_folder_that_is_no_dataset_is_named(tmp_path):
    assert "has no meta/info.json" in refusal("lerobot", tmp_path, tmp_path / "out")
