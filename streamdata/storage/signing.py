"""Presigned S3 URLs, made with the endpoint, region and credentials that s3fs settled on."""

import os
import time
from typing import Any
from urllib.parse import quote, urlsplit

from streamdata.storage.connections import Origin, origin_of

_URL_SECONDS = 3600
_SIGNER_SECONDS = 300  # botocore renews credentials while they have at least twice this left.
_KEPT_URLS = 8192
_NEEDS_HEADERS = ("SSECustomer", "RequestPayer", "ExpectedBucketOwner")


class Signer:
    """Signs without the client, so a forked worker can read at once with its parent's.

    `origin` is None where only s3fs can make the request.
    """

    def __init__(self, origin: Origin | None, prefix: str, region: str, credentials: Any) -> None:
        self.origin = origin
        self.region = region
        self.credentials = credentials
        self.expiry = time.time() + _SIGNER_SECONDS
        self._prefix = prefix
        self._targets: dict[tuple[str, str], str] = {}

    def target(self, origin: Origin, method: str, key: str) -> str:
        """The path and query of a request for `key`."""
        target = self._targets.get((method, key))
        if target is None:
            target = self._prefix + quote(key, safe="/~")
            if self.credentials is not None:
                from botocore.auth import S3SigV4QueryAuth
                from botocore.awsrequest import AWSRequest

                base = f"{'https' if origin.secure else 'http'}://{origin.authority}"
                request = AWSRequest(method, base + target)
                S3SigV4QueryAuth(self.credentials, "s3", self.region, _URL_SECONDS).add_auth(
                    request
                )
                target = request.url.removeprefix(base)
            if len(self._targets) >= _KEPT_URLS:
                self.forget()
            self._targets[method, key] = target
        return target

    def forget(self) -> None:
        self._targets.clear()


def is_directory_bucket(bucket: str) -> bool:
    """Whether this names a bucket of S3 Express, or an access point of one."""
    return bucket.endswith(("--x-s3", "--xa-s3"))


async def credentials_of(fs: Any) -> Any:
    """The keys that `fs` signs with now, renewed if they are due. None if it is anonymous."""
    source = (await fs.set_session())._get_credentials()
    return None if fs.anon or source is None else await source.get_frozen_credentials()


async def make_signer(fs: Any, bucket: str) -> Signer:
    from botocore.httpsession import get_cert_path
    from botocore.utils import get_environ_proxies

    client = await fs.set_session()
    config, endpoint = client.meta.config, client.meta.endpoint_url
    probe = urlsplit(
        await client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "k"})
    )
    region = client.meta.region_name.replace("aws-global", "us-east-1")
    if urlsplit(endpoint).netloc == f"s3.{region}.amazonaws.com":
        # botocore presigns for the global endpoint, which the newer regions don't answer on.
        host = probe.netloc.replace("s3.amazonaws.com", f"s3.{region}.amazonaws.com")
        probe = probe._replace(netloc=host)

    verify = fs.client_kwargs.get("verify")
    if verify is None:
        verify = fs.session.get_config_variable("ca_bundle")
    if verify is None:
        verify = os.environ.get("REQUESTS_CA_BUNDLE", True)
    proxies = get_environ_proxies(endpoint) if config.proxies is None else config.proxies
    special = (
        proxies.get(probe.scheme)
        or config.client_cert
        or fs.req_kw
        or any(option.startswith(_NEEDS_HEADERS) for option in fs.s3_additional_kwargs)
        or fs.config_kwargs.get("signature_version", "s3v4") != "s3v4"
        or bucket.startswith("arn:")
        or is_directory_bucket(bucket)  # They sign with session keys of their own.
    )
    bundle = os.fspath(get_cert_path(verify)) if verify else False
    origin = None if special else origin_of(probe, bundle)
    return Signer(origin, probe.path.removesuffix("k"), region, await credentials_of(fs))
