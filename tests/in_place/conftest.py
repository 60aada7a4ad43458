import pytest

from tests.in_place import matrix
from tests.sources.commands import packed


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("matrix") / "media").mkdir()
    return matrix.make(folder)


@pytest.fixture(scope="session")
def copied(media):
    return packed("clips", media, media.with_name("copied"), "--codec", "audio=copy")


@pytest.fixture(scope="session")
def in_place(media):
    return packed("clips", media, media.with_name("in-place"), "--in-place")


@pytest.fixture
def some(media, tmp_path):
    """Gives a new folder with copies of the named files."""

    def folder_of(*names):
        (folder := tmp_path / "some").mkdir()
        for name in names:
            (folder / name).write_bytes((media / name).read_bytes())
        return folder

    return folder_of
