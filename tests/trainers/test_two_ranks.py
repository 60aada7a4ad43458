"""Each framework trains on two ranks with a validation loader, is killed, and resumes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.trainers import logs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
ROOT = Path(__file__).parents[2]
RUNS = [
    "stock_webloader",
    "stock_webloader_with_a_state",
    "torchdata",
    "fabric",
    "accelerate_with_a_loader",
    "accelerate_with_a_dataset",
    "hugging_face",
    "lightning_under_srun",
]


def python(module, *arguments):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-m", f"tests.trainers.{module}", *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def runs(tracks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return folder, python("runs", tracks, folder, *RUNS).stderr


@pytest.mark.parametrize("name", RUNS)
def test_each_frame_is_scored_once(tracks, runs, name):
    folder, errors = runs
    assert (folder / name / "killed-and-finished").exists(), errors
    keeps_length = name.startswith(("hugging_face", "lightning"))
    logs.check(tracks, folder / name, logs.STEADY if keeps_length else logs.TRAIN)


def test_lightnings_own_launcher_after_an_early_len(tracks, tmp_path):
    killed = python("lightning_run", tracks, tmp_path)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = python("lightning_run", tracks, tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    logs.check(tracks, tmp_path, logs.STEADY)
