"""The private names of other libraries that storage calls, for want of public ones."""

import threading

import fsspec.spec
import pytest
import s3fs
from aiobotocore.client import AioBaseClient


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (threading, "_register_atexit"),  # reading/downloads.py
        (s3fs.S3FileSystem, "_call_s3"),  # s3_reads.py
        (AioBaseClient, "_get_credentials"),  # signing.py
        (fsspec.spec.AbstractFileSystem, "_get_kwargs_from_urls"),  # clients.py
        (fsspec.spec.AbstractFileSystem, "_strip_protocol"),  # clients.py
        (fsspec.spec.AbstractFileSystem, "_parent"),  # filesystem.py
        (fsspec.spec.AbstractBufferedFile, "_fetch_range"),  # filesystem.py
    ],
)
def test_the_library_still_has(owner, name):
    assert callable(getattr(owner, name, None)), f"{owner.__name__} has dropped {name}."
