"""Robot episodes: with cameras beside LeRobot's own loader, and pi0's steps without them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import streamdata as sd
from benchmarks.bench import CORES, Bench, page_in, size_of
from benchmarks.contender import Contender
from benchmarks.corpora import clips, windows
from benchmarks.corpora.episodes import dataset
from benchmarks.headline import DISK, S3, Place, compare, named
from benchmarks.lineup import LOCAL_WORKERS, bare_decoding, ours, peer
from benchmarks.loaders.policy import HORIZON, RELATIVE, WIDTH
from benchmarks.results import Result
from tools.lerobot_corpus import CAMERAS

_BATCH_SIZE = 8  # LeRobot's default
_POLICY_BATCH_SIZE = 32  # openpi's


def episodes(bench: Bench) -> Result:
    files = bench.kept("robot", partial(dataset, bench, episodes=2 * bench.scaled(24)))
    read = partial(ours, preset="episodes_train", config={"batch_size": _BATCH_SIZE}, unit="item")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    lerobot = replace(
        peer("lerobot", "lerobot_loader:read", root=files, batch_size=_BATCH_SIZE),
        environment=offline | {"HF_HOME": str(bench.scratch)},
        python=partial(bench.peer_python, "-lerobot", "3.12"),
    )
    cameras = [min((files / "videos" / key).rglob("*.mp4")) for key in CAMERAS]
    limit, stored = bare_decoding(cameras, clip=2, per=2 * len(cameras)), size_of(files)
    places = {
        DISK: Place(read(clips.in_place(bench, files, kind="lerobot")), [lerobot], stored, limit),
        S3: Place(read(clips.in_place_on_s3(bench, files, kind="lerobot")), [], stored),
    }

    def first_two(out: Path) -> None:
        source = sd.open(clips.in_place(bench, files, kind="lerobot"), allow_external=True)
        sd.convert(source, out, where="episode_index < 2", size=224, progress=False)

    page_in(small := bench.kept("robot-224", first_two))
    encodings = [(read(small, name="224 pixels", copies=24), size_of(small) / size_of(*cameras))]
    return compare(bench, "Robot episodes", "item", places, encodings, stretch=1.5)[0]


def pi0(bench: Bench) -> Result:
    count, both = bench.scaled(400, 10), ["state", "action"]
    page_in(pack := bench.kept(f"episodes-{count}", partial(windows.write_episodes, count=count)))
    config = {"offsets": {"action": list(range(HORIZON))}, "batch_size": _POLICY_BATCH_SIZE}
    config |= {"shuffle": True}
    stages = [
        {"subtract": {"field": "action", "other": "state", "mask": RELATIVE}},
        {"normalize": {"field": both}},
        {"pad": {"field": both, "size": WIDTH}},
    ]
    own, remote = (
        ours(place, None, config | {"stages": stages, "stats": "fit"}, unit="item")
        for place in (pack, bench.mirrored(pack))
    )
    unstaged = ours(pack, None, config, unit="item", name="streamdata, plain offsets")
    options = {"pack": pack, "batch_size": _POLICY_BATCH_SIZE}
    plain = Contender("a Dataset in memory", "policy:plain", options, LOCAL_WORKERS, "slice")
    limit = Contender("gathering rows", "policy:gather", options | {"threads": CORES})
    places = {DISK: Place(own, [plain], size_of(pack), limit), S3: Place(remote, [], size_of(pack))}
    result, race = compare(bench, "pi0's states and actions", "item", places, others=[unstaged])
    share = race.cpu(unstaged.name) / race.cpu(named(own, DISK))
    result.at_least("by CPU time, over plain offsets", share, 0.5)
    return result
