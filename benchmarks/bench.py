"""What the suites share: settings, the folder of corpora, and the servers."""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import s3fs

from benchmarks.contender import ROOT, CannotRun, Contender
from benchmarks.race import Race, race
from streamdata.storage.process import usable_cores
from tools.services.minio import BUCKET, Certificate, Minio
from tools.services.proxy import Proxy

CORES = usable_cores()


@dataclass
class Bench:
    folder: Path
    scale: float
    rounds: int
    seconds: float
    only: str
    peers: Path | None  # their environment
    services: contextlib.ExitStack
    _peer_pythons: dict[str, str | CannotRun] = field(default_factory=dict)

    def scaled(self, count: int, least: int = 1) -> int:
        return max(round(count * self.scale), least)

    def race(
        self, contenders: Iterable[Contender], *, rounds: int | None = None, stretch: float = 1
    ) -> Race:
        """`rounds` is a cap, and `stretch` lengthens each."""
        chosen = [one for one in contenders if re.search(self.only, one.name, re.IGNORECASE)]
        rounds = self.rounds if rounds is None else min(rounds, self.rounds)
        return race(chosen, rounds=rounds, seconds=self.seconds * stretch)

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """The folder `name`, which `make` fills the first time."""
        path, done = self.folder / name, self.folder / f"{name}.done"
        done.parent.mkdir(exist_ok=True)
        with (self.folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Another run may be making it.
            if not (done.exists() and path.exists()):
                print(f"  making {path}", file=sys.stderr)
                done.unlink(missing_ok=True)
                empty(path)
                make(path)
                done.touch()
        return path

    def uploaded(self, name: str, upload: Callable[[str], object]) -> str:
        """The URL of `name` in MinIO, which `upload` fills the first time."""
        url = s3_url(name)
        self.kept(f"minio/{name}", lambda _: upload(url))
        return url

    def mirrored(self, folder: Path) -> str:
        """The URL of a copy of `folder` in MinIO."""
        files = s3fs.S3FileSystem(**self.minio.options())
        url = self.uploaded(folder.name, lambda url: files.put(f"{folder}/", url, recursive=True))
        page_in(self.served_from(url))
        return url

    def served_from(self, url: str) -> Path:
        return self.folder / "minio" / "data" / url.removeprefix("s3://")

    @property
    def scratch(self) -> Path:
        """It lasts for one suite."""
        return self.folder / f"scratch-{os.getpid()}"

    @cached_property
    def minio(self) -> Minio:
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        return self.services.enter_context(Minio(self.folder / "minio" / "data"))

    @cached_property
    def minio_tls(self) -> Minio:
        """The same objects as `minio`'s, over TLS. Upload them through that one."""
        certificate = Certificate(Path(self.services.enter_context(tempfile.TemporaryDirectory())))
        return self.services.enter_context(Minio(self.minio.folder, certificate))

    def proxy(self, delay: float = 0) -> Proxy:
        return Proxy(self.minio.endpoint, delay=delay, process=True)

    def peer_python(self, suffix: str = "", version: str | None = None) -> str:
        """The Python that has `peers<suffix>.txt` installed.

        Without a `version` of its own, it is ours, and sees our packages too.
        """
        if suffix not in self._peer_pythons:
            self._peer_pythons[suffix] = self._install_peers(suffix, version)
        if isinstance(found := self._peer_pythons[suffix], CannotRun):
            raise found
        return found

    def _install_peers(self, suffix: str, version: str | None) -> str | CannotRun:
        if self.peers is None:
            return CannotRun("--no-peers was given")
        pins = Path(__file__).with_name(f"peers{suffix}.txt")
        folder = self.peers.with_name(self.peers.name + suffix)
        python, stamp = folder / "bin" / "python", folder / pins.name
        if not stamp.exists() or stamp.read_text() != pins.read_text():
            if not (base := shutil.which(f"python{version}") if version else sys.executable):
                return CannotRun(f"it needs python{version} on PATH")
            print(f"  installing the peers into {folder}", file=sys.stderr)
            settings = os.environ | ({"PYENV_VERSION": version} if version else {})
            if subprocess.run([base, "-m", "venv", folder], env=settings).returncode:
                return CannotRun(f"{base} could not make an environment")
            if not version:
                packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
                (packages / "ours.pth").write_text(sysconfig.get_path("purelib"))
            if subprocess.run([python, "-m", "pip", "install", "-q", "-r", pins]).returncode:
                return CannotRun(f"pip could not install {pins.relative_to(ROOT)}")
            shutil.copy(pins, stamp)
        return str(python)


def s3_url(name: str) -> str:
    return f"s3://{BUCKET}/{name}"


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def files_in(paths: Sequence[Path]) -> list[Path]:
    found = (file for path in paths for file in [path, *sorted(path.rglob("*"))])
    return [file for file in found if file.is_file()]


def size_of(*paths: Path) -> int:
    return sum(file.stat().st_size for file in files_in(paths))


def page_in(*paths: Path) -> None:
    buffer = bytearray(8 << 20)
    for path in files_in(paths):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
