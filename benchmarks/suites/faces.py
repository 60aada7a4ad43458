"""Raw face tracks."""

from dataclasses import replace

from benchmarks.bench import CORES, Bench, size_of
from benchmarks.contender import Contender
from benchmarks.corpora import faces
from benchmarks.headline import DISK, S3, Place, compare, named
from benchmarks.lineup import LOCAL_WORKERS, REMOTE_WORKERS, memcpy, ours, peer
from benchmarks.results import Result, speed_rows

_PLAIN = "a Dataset on memory maps"
_SINGLE = {"partners": None, "frame_budget": 2400, "max_batch": 48}  # as many faces in a batch
_STRETCH = 3  # In shorter rounds, webdataset's rate varies up to threefold.


def _link(url: str) -> Contender:
    return Contender("the link", "limits:link", {"pack": url, "threads": 2 * CORES}, round="slice")


def active_speakers(bench: Bench) -> Result:
    pack, url = faces.pack(bench, 0.25), faces.on_s3(bench, 0.85)
    plain = peer(_PLAIN, "plain:read", LOCAL_WORKERS, pack=pack)
    tars = replace(peer("webdataset", "tars:read", REMOTE_WORKERS, pack=url), settling=3)
    places = {
        DISK: Place(ours(pack, "asd_train"), [plain], size_of(pack), memcpy(pack)),
        S3: Place(ours(url, "asd_train"), [tars], size_of(bench.served_from(url)), _link(url)),
    }
    return compare(bench, "Active speakers", "frame", places, stretch=_STRETCH)[0]


def partners(bench: Bench) -> Result:
    """LoCoNet's batches. Absent faces and padding don't count."""
    pack, url = faces.pack(bench, 0.125, faces.scenes), faces.on_s3(bench, 0.5, faces.scenes)
    three = ours(pack, "asd_partners", unit="face")
    single = ours(pack, "asd_partners", _SINGLE, unit="face", name="streamdata, single tracks")
    plain = peer(_PLAIN, "partners:read", LOCAL_WORKERS, pack=pack)
    tars = replace(peer("webdataset", "partners:from_tars", REMOTE_WORKERS, pack=url), settling=3)
    remote, stored = ours(url, "asd_partners", unit="face"), size_of(bench.served_from(url))
    places = {
        DISK: Place(three, [plain], size_of(pack), memcpy(pack)),
        S3: Place(remote, [tars], stored, _link(url)),
    }
    result, race = compare(
        bench, "Faces with partners", "face", places, others=[single], stretch=_STRETCH
    )
    share = race.rate(named(three, DISK)) / race.rate(single.name)
    result.at_least("faces with partners, of single tracks", share, 0.8, "%")
    return result


def short_epochs(bench: Bench) -> Result:
    """Epochs so short that starting and ending one counts."""
    pack, result = faces.pack(bench, 0.25), Result()
    own = replace(ours(pack, "asd_train", {"augment": None, "verify": False}), round="epochs")
    race = bench.race([limit := memcpy(pack), own])
    result.add("Plain face tracks, in epochs of 60,000 frames", race, speed_rows(race))
    share = race.rate(own.name) / race.rate(limit.name)
    result.at_least("short epochs, of memcpy", share, 0.45, "%")
    return result
