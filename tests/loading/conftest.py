import pytest

from tests.loading.packs import write_faces, write_mixed
from tools.services.minio import BUCKET


@pytest.fixture(scope="session")
def faces(tmp_path_factory):
    return write_faces(tmp_path_factory.mktemp("faces") / "pack")


@pytest.fixture(scope="session")
def faces_on_s3(minio):
    return write_faces(f"s3://{BUCKET}/loading-faces", shard_size="900kB")


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    return write_mixed(tmp_path_factory.mktemp("mixed") / "pack")


@pytest.fixture(scope="session")
def everything_on_s3(minio):
    return write_mixed(f"s3://{BUCKET}/loading-mixed", shard_size="2MB")
