"""A dry run refuses what the real one would, and each advice names an option that exists."""

import ast
import re
from pathlib import Path

import click
import numpy as np
import pytest

import streamdata
from streamdata.cli import COMMANDS, main
from tests.clips.files import noise, sound, write_files
from tests.sources.commands import packed, refusal, run, skipped

PACKAGE = Path(streamdata.__file__).parent
# The modules of sources/corpora/ whose names begin so serve that kind alone.
KINDS = {"clips": "clips", "ava": "ava", "lerobot": "lerobot", "meld": "meld", "events": "events"}
KINDS |= {"features": "features", "track_manifest": "manifest"}
OF_OTHER_PROGRAMS = {"--sparse", "--repo-type", "--silent"}  # tar, hf and flac


def options(command):
    own = {
        name
        for parameter in command.params
        for name in (*parameter.opts, *parameter.secondary_opts)
    }
    return own.union(["--help"], *map(options, getattr(command, "commands", {}).values()))


def texts(path):
    """All but the docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    notes = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in notes]


def test_each_option_that_a_message_names_exists():
    commands = {name: main.get_command(click.Context(main), name) for name in COMMANDS}
    everything = options(main).union(*map(options, commands.values()))
    named, wrong = set(), []
    for path in PACKAGE.rglob("*.py"):
        place = path.relative_to(PACKAGE).as_posix().removeprefix("sources/corpora/")
        kind = next((kind for start, kind in KINDS.items() if place.startswith(start)), None)
        for text in texts(path):
            known = options(commands["pack"].commands[kind]) if kind else everything
            if other := re.search(r"`streamdata (\w+)", text):
                known = known | options(commands[other[1]])
            found = set(re.findall(r"(?<![^\s`(])--[a-z]+(?:-[a-z]+)*(?![\w-])", text))
            wrong += [(place, option) for option in found - known - OF_OTHER_PROGRAMS]
            named |= found
    assert not wrong, wrong
    assert {"--skip-bad", "--column", "--media"} <= named


def assert_foreseen(kind, source, out, count, *options):
    result = run(kind, source, out, *options, "--dry-run")
    assert result.exit_code == 1 and not out.exists()
    pack = packed(kind, source, out, *options, "--skip-bad")
    reasons = skipped(out)
    assert len(reasons) == count and all(reason in result.output for reason in reasons)
    assert f"Would pack {len(pack)} sample" in result.output


def test_bad_clips_are_foreseen_in_the_same_words(tmp_path):
    lines = ["a.wav,0,1,", "a.wav,0.5,1.3,", "a.wav,0.5,9,", "a.wav,5,,", "a.wav,0,0.5,3"]
    lines += ["a.wav,0,0.6,0", "page.wav,,,", "gone.wav,,,", "b.wav,,,"]
    files = {"a.wav": sound(noise(0, 1)), "b.wav": sound(noise(1)), "page.wav": "<html>"}
    files |= {"b.srt": "1\n00:00:02,000 --> soon\nhello\n"}
    root = write_files(tmp_path, files | {"t.csv": "\n".join(["path,start,end,channel", *lines])})
    assert_foreseen("clips", root / "t.csv", tmp_path / "pack", 6)


def test_a_column_of_two_types_is_foreseen(tmp_path):
    files = {"a.json": '{"n": 1}', "b.json": '{"n": "x"}'}
    root = write_files(tmp_path / "in", files | {f"{n}.wav": sound(noise(0)) for n in "ab"})
    assert_foreseen("clips", root, tmp_path / "pack", 1)


def test_bad_tracks_are_foreseen(tmp_path):
    for name, frames in {"a": 2, "b": 3}.items():
        np.save(tmp_path / f"{name}.npy", np.zeros((frames, 8, 8), "uint8"))
    lines = ["a,a.npy,a.wav,25,01,", "b,b.npy,a.wav,25,01,", "c,a.npy,page.wav,25,01,"]
    lines += ["d,a.npy,a.wav,25,01,7", "e,page.wav,a.wav,25,01,"]
    head = "sample_id,visual_path,audio_path,source_fps,labels,start_sec"
    files = {"a.wav": sound(noise(0)), "page.wav": "<html>", "t.csv": "\n".join([head, *lines])}
    assert_foreseen("manifest", write_files(tmp_path, files) / "t.csv", tmp_path / "pack", 4)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("", "There is already a pack"),
        ("--append", "'a' is already in the pack"),
        ("--append --sample-rate 16000", "The schemas must be equal"),
        ("--append --layout tar", "has the layout memmap"),
        ("--append --overwrite", "either overwrite or append"),
        ("--overwrite --shard-size big", "shard_size"),
    ],
)
def test_what_the_packs_place_refuses_is_foreseen(tmp_path, options, problem):
    arguments = "clips", write_files(tmp_path / "in", {"a.wav": sound(noise(0))}), tmp_path / "pack"
    packed(*arguments)
    before = {path: path.read_bytes() for path in arguments[2].rglob("*.*")}
    assert problem in refusal(*arguments, *options.split(), "--dry-run")
    assert run(*arguments, "--overwrite", "--dry-run").exit_code == 0
    assert before == {path: path.read_bytes() for path in arguments[2].rglob("*.*")}
    assert problem in refusal(*arguments, *options.split())
