import contextlib
import ipaddress
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import streamdata as sd
from tests.packs.writing import SCHEMA, digests, sample

# Started by `ray.init`, since a cluster from `ray start` reports even that its statistics are off.
# Ray Train 2.50 takes a core beside those of its two workers.
HEAD = """
import sys, ray
context = ray.init(
    "local", num_cpus=3, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
    object_store_memory=100 << 20, _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def cluster(minio):
    """The address of a Ray that talks to this machine alone, and the environment of a client."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata servers where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = {n: v for n, v in os.environ.items() if not n.startswith("RAY_")} | {
            "HOME": home,
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps it on loopback.
        }
        command, pipe = [sys.executable, "-c", HEAD, home], subprocess.PIPE
        with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, environment
            assert set(outside_peers(psutil.Process(head.pid))) == set()


def outside_peers(head):
    for process in head.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                peer = connection.raddr and connection.raddr.ip.removeprefix("::ffff:")
                if peer and not ipaddress.ip_address(peer).is_loopback:
                    yield peer


JOB = """
import os, signal, sys
import streamdata as sd
from streamdata.cli import main
from tests.packs.writing import SCHEMA, sample

address, url, victim, converted = sys.argv[1:]

def make(item):
    assert "ray" in sys.modules and os.getpid() != driver
    if item == 5 and os.path.exists(victim):
        os.unlink(victim)
        os.kill(os.getpid(), signal.SIGKILL)
    return sample(item % 7)

driver = os.getpid()
sd.build(range(8), make, SCHEMA, url, layout="tar", unit_size=3, skip_bad=True, ray=address)
main(["convert", url, converted, "--to", "memmap", "--ray", address])
"""


@pytest.mark.slow
def test_jobs_on_ray_give_the_same_bytes_though_a_worker_is_killed(cluster, tmp_path, s3_url):
    address, environment = cluster
    (victim := tmp_path / "victim").touch()
    arguments = [address, s3_url, victim, tmp_path / "converted"]
    subprocess.run([sys.executable, "-c", JOB, *arguments], env=environment, check=True)
    assert not victim.exists()

    here, options = tmp_path / "here", {"layout": "tar", "unit_size": 3, "skip_bad": True}
    sd.build(range(8), lambda item: sample(item % 7), SCHEMA, here, progress=False, **options)
    assert digests(s3_url) == digests(here)
    sd.convert(here, tmp_path / "converted-here", to="memmap", progress=False)
    assert digests(tmp_path / "converted") == digests(tmp_path / "converted-here")


@pytest.mark.slow
def test_without_ray_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(sd.StreamDataError, match="pip install ray"):
        sd.build([0], sample, SCHEMA, tmp_path, ray="127.0.0.1:1")
