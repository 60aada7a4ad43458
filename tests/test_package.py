"""The package as users get it: built, installed outside the checkout, and quick to start."""

import ast
import json
import re
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import click
import pytest

from streamdata.cli import main
from tests.docs_data import write_videos

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Installed by, and pinned to, a declared dependency.
BROUGHT_BY = {"pydantic-core": "pydantic", "botocore": "s3fs", "aiohttp": "s3fs"}


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


@pytest.mark.slow
def test_the_wheel_holds_the_package_with_its_presets_and_assets(dist):
    files = [path for path in (ROOT / "streamdata").rglob("*.*") if path.suffix != ".pyc"]
    wanted = {path.relative_to(ROOT).as_posix() for path in files}
    wanted |= {f"streamdata/configs/{path.name}" for path in (ROOT / "configs").iterdir()}
    with zipfile.ZipFile(dist["wheel"]) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == wanted
    assert {"py.typed", "asd_train.yaml", "page.js", "page.css"} <= {Path(n).name for n in held}


def git_url(sdist, folder):
    with tarfile.open(sdist) as tar:
        tar.extractall(folder, filter="data")
    (tree,) = folder.iterdir()
    git = ["git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Release"]):
        run(*git, *step)
    return f"git+{tree.as_uri()}"


def install(source, folder):
    """In a new environment that borrows ours' other packages. A .pth file does not follow the
    .pth files in the folder that it names, so the checkout stays out of reach."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(folder / "bin/python", "-I", "-m", "pip", "install", "--no-compile", *options, source)
    # What torchcodec does on a machine without FFmpeg.
    (site / "torchcodec.py").write_text("raise RuntimeError('Could not load libtorchcodec.')")
    return folder / "bin"


USE = """
import json, sys, streamdata as sd
from streamdata.cli import main
main(["convert", "pack", sys.argv[1], "--to", "tar", "--workers", "0"], standalone_mode=False)
main(["preview", sys.argv[1], "--out", "page.html"], standalone_mode=False)
batches = list(sd.Loader(sd.Stream(sys.argv[1], sd.Config.load("lips_train"))))
homes = [module.__file__ for name, module in sys.modules.items() if name.startswith("streamdata")]
print(json.dumps([homes, [name for batch in batches for name in batch["sample_id"]]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_takes_clips_to_batches_from_s3(dist, source, tmp_path, minio, s3_url):
    package = dist["wheel"] if source == "wheel" else git_url(dist["sdist"], tmp_path / "git")
    commands = install(package, tmp_path / "env")
    without_ffmpeg = {"cwd": tmp_path, "env": {"PATH": str(commands), **minio.environment()}}
    write_videos(tmp_path / "talks", written := ["ana/1", "ben/1"])
    run("streamdata", "pack", "clips", "talks", "pack", "--size", 96, **without_ffmpeg)
    homes, served = json.loads(run("python", "-c", USE, s3_url, **without_ffmpeg).splitlines()[-1])
    assert sorted(served) == written
    assert all(Path(home).resolve().is_relative_to(tmp_path.resolve() / "env") for home in homes)
    assert "class Player" in (tmp_path / "page.html").read_text()


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_every_import_is_a_declared_dependency():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    extras = [names for extra, names in PROJECT["optional-dependencies"].items() if extra != "dev"]
    declared = {plain(name) for names in [PROJECT["dependencies"], *extras] for name in names}
    declared |= {name for name, bringer in BROUGHT_BY.items() if bringer in declared}
    paths, owners = (ROOT / "streamdata").rglob("*.py"), packages_distributions()
    imported = {name.partition(".")[0] for path in paths for name in imported_names(path)}
    foreign = imported - sys.stdlib_module_names - {"streamdata"}
    foreign.remove("torchdata")  # Its loader is followed only where the user has installed it.
    assert {"torch", "cv2"} <= foreign
    assert not {name for name in foreign if not declared & set(map(plain, owners.get(name, [])))}


def commands(command=main, *words):
    yield words
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), *words, name)


HELP = """
import json, sys, streamdata
from click.testing import CliRunner
from streamdata.cli import main
texts = [CliRunner().invoke(main, [*words, "--help"]).output for words in json.load(sys.stdin)]
for_help = list(sys.modules)
streamdata.open, streamdata.Writer, streamdata.Config
print(json.dumps([texts, for_help, list(sys.modules)]))
"""


def test_help_has_examples_and_loads_nothing_heavy():
    every = list(commands())
    texts, for_help, for_packs = json.loads(
        run(sys.executable, "-c", HELP, input=json.dumps(every))
    )
    assert ("pack", "ava") in every
    for words, text in zip(every, texts, strict=True):
        assert " ".join(["streamdata", *words]) in text.partition("Example")[2], words
    assert not {"numpy", "pyarrow", "pydantic", "fsspec", "torch"} & set(for_help)
    assert not {"torch", "cv2", "torchcodec", "av"} & set(for_packs)
