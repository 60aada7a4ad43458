import uuid

import pytest

from streamdata.storage import Store
from tools.services.proxy import Proxy


@pytest.fixture
def proxy(minio):
    with Proxy(minio.endpoint) as proxy:
        yield proxy


@pytest.fixture
def proxied(minio, proxy, s3_url):
    """Makes stores that reach one S3 folder through the proxy."""

    def make(options=None, **settings):
        return Store(s3_url, minio.options(proxy.endpoint) | (options or {}), **settings)

    return make


@pytest.fixture(params=["disk", "s3", "memory"])
def store(request, tmp_path, s3_url, minio):
    """An empty store of each kind, with characters in its root that URLs and globs reserve."""
    roots = {"disk": tmp_path, "s3": s3_url, "memory": f"memory://{uuid.uuid4().hex}"}
    options = minio.options() if request.param == "s3" else None
    return Store(f"{roots[request.param]}/a b[1]*%20#?é::x", options)
