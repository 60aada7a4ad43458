"""The docs' examples run, their links lead somewhere, and they name all that is public."""

import multiprocessing
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import pytest
import s3fs
import yaml
from click.testing import CliRunner

import streamdata as sd
from streamdata import stages
from streamdata.cli import COMMANDS, main
from streamdata.config.documents import presets
from tests import docs_data

ROOT = Path(__file__).parents[1]
README, INDEX = ROOT / "README.md", ROOT / "docs/index.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
# Commands that install, start servers or take minutes, and what covers each instead.
COVERED_ELSEWHERE = {
    "pip install": "test_package.py",
    "export AWS_": "the fixture minio",
    "minio server": "the fixture minio",
    "torchrun": "test_frameworks.py",
    "tools/bench": "test_bench.py",
    "tools/demo": "test_the_demo_learns_on_s3",
    "tools/docs": "test_the_site_builds",
    "tools/lowest": "itself, since it runs these tests",
    "tools/newest": "itself, since it runs the README's example",
    "tools/test": "this run",
}


def blocks(page):
    """The language and text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def examples(page):
    return [code for language, code in blocks(page) if language == "python"]


def run_command(line, monkeypatch):
    """In this process, and with no workers, since starting Python would take most of the time."""
    if line.startswith(tuple(COVERED_ELSEWHERE)):
        return
    line = re.sub(r"--(workers \d+|ray auto)", "--workers 0", line)
    split = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True)
    program, *words = split.split("\0")[:-1]
    if program == "streamdata":
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"
    elif program == "python":
        monkeypatch.setattr(sys, "argv", words)
        runpy.run_path(str(ROOT / words[0]), run_name="__main__")
    else:
        assert program == "mkdir", f"No test runs: {line}"
        subprocess.run([program, *words], check=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    docs_data.write_all(folder := tmp_path_factory.mktemp("files"))
    return folder


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Stands for the user's program. Workers are spawned, as on macOS, and so import its file."""
    module, before = types.ModuleType("__main__"), multiprocessing.get_start_method()
    module.__file__ = str(tmp_path / "script.py")
    monkeypatch.setitem(sys.modules, "__main__", module)
    multiprocessing.set_start_method("spawn", force=True)
    yield module
    multiprocessing.set_start_method(before, force=True)
    vars(module).clear()  # This ends its loaders' workers.


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, files, script, s3_url, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    if "pack clips s3://bucket/videos " in page.read_text():
        s3fs.S3FileSystem(skip_instance_cache=True).put("data/videos", f"{s3_url}/videos", True)
    for number, (language, code) in enumerate(blocks(page), 1):
        code = code.replace("s3://bucket", s3_url)
        if language == "python":
            with open(script.__file__, "a") as file:
                file.write(code)
            exec(compile(code, f"{page.name}, block {number}", "exec"), vars(script))
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_command(line, monkeypatch)
        elif language == "yaml":
            sd.Config(**yaml.safe_load(code))
        else:
            assert language in ("text", "csv"), f"Nothing runs block {number}, of {language!r}."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_in_plain_markdown(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_index_and_the_site_list_every_page():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    names = {page.name for page in PAGES[1:]}
    assert set(re.findall(r"[\w-]+\.md", str(navigation))) == names
    assert set(re.findall(r"[\w-]+\.md", INDEX.read_text())) == names - {INDEX.name}


def test_all_that_is_public_is_documented():
    api, config = ((ROOT / "docs" / name).read_text() for name in ("api.md", "config.md"))
    assert [name for name in sd.__all__ if f"sd.{name}" not in api] == []
    assert [name for name in COMMANDS if f"`{name}" not in api] == []
    assert [key for key in [*sd.Config.model_fields, *presets()] if f"`{key}`" not in config] == []


@pytest.mark.slow
def test_the_site_builds(tmp_path):
    def build():
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    (tmp_path / "streamdata").symlink_to(ROOT / "streamdata")
    built = build()
    assert built.returncode == 0 and "griffe" not in built.stderr, built.stdout + built.stderr
    for page, names in [("api-reference", sd.__all__), ("stage-reference", stages.__all__)]:
        html = (tmp_path / f"out/site/{page}.html").read_text()
        assert set(names) <= set(re.findall(r'<h\d id="streamdata[\w.]*\.(\w+)"', html))

    with open(tmp_path / "docs/index.md", "a") as page:
        page.write("\n[Lost](config.md#no-such-heading)\n")
    assert build().returncode != 0


@pytest.mark.slow
def test_the_demo_learns_on_s3(s3_url):
    demo = subprocess.run([ROOT / "tools/demo", s3_url], capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    assert float(re.search(r"held-out tracks: ([\d.]+)", demo.stdout)[1]) > 0.9
    pack = sd.open(s3_url)
    assert len(pack) == 60 and pack.schema["faces"].codec.startswith("h264")
