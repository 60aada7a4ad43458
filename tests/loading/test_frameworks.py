import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import lightning
import pytest
import torch

from tests.loading.packs import digest, digests, every_frame, small, through
from tools.services.minio import free_port

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def torchrun(ranks, *command):
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [*launch, *map(str, command)], env=environment, capture_output=True, text=True, timeout=150
    )


@pytest.mark.slow
def test_two_ranks_are_killed_and_three_finish_the_epoch(tmp_path, faces_on_s3):
    script = Path(__file__).with_name("rank_script.py")
    assert "SIGKILL" in torchrun(2, script, faces_on_s3, tmp_path, 3).stderr
    second = torchrun(3, script, faces_on_s3, tmp_path, -1)
    assert second.returncode == 0, second.stderr
    logs = [log.read_text().splitlines() for log in tmp_path.glob("*.log")]
    assert len(logs) == 5
    assert Counter(tuple(json.loads(line)) for log in logs for line in log) == every_frame(
        faces_on_s3
    )


@pytest.mark.slow
def test_the_training_tool_resumes_under_torchrun(tmp_path, faces_on_s3):
    arguments = [ROOT / "tools/train", faces_on_s3, "--checkpoint", tmp_path / "run.pt"]
    first = torchrun(2, *arguments, "--epochs", 1, "--device", "cpu")
    assert re.findall(r"epoch (\d): loss", first.stdout) == ["0"], first.stderr
    second = subprocess.run([*arguments, "--epochs", "2"], capture_output=True, text=True)
    assert re.findall(r"epoch (\d): loss", second.stdout) == ["1"], second.stderr
    assert "average precision" in first.stdout and "average precision" in second.stdout


@pytest.mark.slow
def test_the_training_tool_resumes_with_workers_that_are_not_forked(tmp_path, faces):
    (tmp_path / "sitecustomize.py").write_text(
        "import multiprocessing\nmultiprocessing.set_start_method('forkserver')"
    )
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}"}
    command = [sys.executable, ROOT / "tools/train", faces, "--front=webloader", "--workers=1"]
    for epoch in range(2):
        options = [f"--epochs={epoch + 1}", "--checkpoint", tmp_path / "run.pt", "--device=cpu"]
        run = subprocess.run([*command, *options], env=environment, capture_output=True, text=True)
        assert re.findall(r"epoch (\d): loss", run.stdout) == [str(epoch)], run.stderr


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch, _):
        self.seen.append(digest(batch))
        return (self.weight * batch["labels"]).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, folder, resume=None, **options):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, every_n_train_steps=1
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[saving], **quiet, **options)
    trainer.fit(model := Recorder(), loader, ckpt_path=resume)
    return model.seen


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_lightning_resumes_from_its_own_checkpoints(tmp_path, faces, workers):
    config = small(balance="dataset", max_samples=8)
    steady = config.replace(steady_steps=True)
    epochs = [digests(through("stream", faces, steady, epoch=epoch)) for epoch in range(3)]
    wanted, steps = [batch for epoch in epochs for batch in epoch], len(epochs[0])
    assert fit(through("loader", faces, config, workers), tmp_path, max_epochs=3) == wanted
    for step in (3, steps, steps + 2):
        loader, saved = through("loader", faces, config, workers), tmp_path / f"step={step}.ckpt"
        assert fit(loader, tmp_path / str(step), saved, max_epochs=3) == wanted[step:], step


@pytest.mark.slow
def test_lightning_sets_the_epoch_of_either_front(tmp_path, faces):
    config = small(batch_size=8)
    wanted = [d for epoch in (0, 1) for d in digests(through("stream", faces, config, epoch=epoch))]
    for front in ("loader", "dataset"):
        assert fit(through(front, faces, config), tmp_path / front, max_epochs=2) == wanted
