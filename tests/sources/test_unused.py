"""Each kind of corpus ends its job with what it read, and the files that it passed over."""

import pytest

from tests.sources import corpora
from tests.sources.commands import run

KINDS = {
    "ava": (corpora.make_ava_jpegs, ""),
    "manifest": (corpora.make_manifest, "tracks.csv"),
    "meld": (lambda root: corpora.make_meld(root, 3), ""),
    "features": (corpora.make_features, "manifest.csv"),
    "events": (corpora.make_events, ""),
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_other_files_are_counted(tmp_path, kind):
    make, source = KINDS[kind]
    make(tmp_path)
    for name in ("b.pdf", "a.PDF", "notes.md"):
        (tmp_path / name).touch()
    account = "Files not used:\n  2 .pdf, such as 'a.PDF'\n  1 .md: 'notes.md'\n"
    for options in (["--dry-run"], []):
        assert run(kind, tmp_path / source, tmp_path / "pack", *options).stdout.endswith(account)


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("ava", "label_id, instance_id: not used"),
        ("manifest", "sample_id: the id"),
        ("meld", "Utterance: the text"),
        ("features", "label: meta, as sentiment"),
        ("features", "audio_features, audio_times_s, audio_valid: the field audio"),
        ("events", "lt_seed: meta, as seed"),
    ],
)
def test_what_was_made_of_each_column_is_told(tmp_path, kind, line):
    make, source = KINDS[kind]
    make(tmp_path)
    for options in (["--dry-run"], []):
        assert f"  {line}\n" in run(kind, tmp_path / source, tmp_path / "pack", *options).stdout
