import gc
import multiprocessing
import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, Phase, settings

from tools.lerobot_corpus import end_real_time
from tools.services.minio import BUCKET, Minio

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # Shrinking a failure can take minutes.
)
settings.load_profile("quick")

# Forked workers start far sooner, and Python 3.14 no longer forks. Other ways are asked for.
multiprocessing.set_start_method("fork", force=True)

# A shell's background jobs ignore Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Else each collection walks through all that the trainers have imported.


def pytest_runtest_teardown():
    end_real_time()


@pytest.fixture(scope="session", autouse=True)
def minio(tmp_path_factory):
    """Always on, so that no test or child process can reach any other S3 endpoint."""
    with Minio(tmp_path_factory.mktemp("minio")) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment().items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def s3_url():
    """An empty prefix in the test bucket."""
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(params=["disk", "s3"])
def url(request, tmp_path, s3_url):
    """An unused location, on disk and then on S3."""
    return str(tmp_path / "pack") if request.param == "disk" else s3_url
