"""From the ways people write a place in OSS or S3 to its endpoint, region and addressing style."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from trainlane.configs.errors import InputError
from trainlane.configs.user_dirs import user_path
from trainlane.core.http.client import split_url, with_scheme, without_secrets
from trainlane.core.s3.ossutil import ossutil_settings

if TYPE_CHECKING:
    from trainlane.configs.schema.cluster import Bucket

OSS_HOST = re.compile(r"(?P<bucket>[a-z0-9-]+)\.(?P<endpoint>(?:s3\.)?oss-[a-z0-9-]+\.aliyuncs\.com)")
OSS_ENDPOINT = re.compile(r"(?:s3\.)?oss(?:-(?P<region>[a-z0-9-]+?)(?:-internal)?)?\..+")
AWS_ENDPOINT = re.compile(r".*?(?:[.-](?P<region>[a-z]{2}(?:-[a-z]+)+-\d))?\.amazonaws\.com(?:\.cn)?")


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    key: str
    """An object's key or a prefix, as written."""
    endpoint: str
    region: str
    anonymous: bool

    @property
    def host(self) -> str:
        return urlsplit(self.endpoint).hostname or ""

    @property
    def is_oss(self) -> bool:
        return self.scheme == "oss" or bool(OSS_ENDPOINT.fullmatch(self.host))

    @property
    def is_aws(self) -> bool:
        return bool(AWS_ENDPOINT.fullmatch(self.host))

    @property
    def virtual_hosted(self) -> bool:
        """Whether the bucket is named in the host, and not in the path.

        OSS accepts nothing else. MinIO and its like have no DNS name per bucket.
        """
        return bool(OSS_ENDPOINT.fullmatch(self.host)) or (self.is_aws and "." not in self.bucket)

    @cached_property
    def origin(self) -> str:
        """Where the bucket's requests go."""
        return self.endpoint.replace("://", f"://{self.bucket}.") if self.virtual_hosted else self.endpoint

    def in_region(self, region: str) -> "Address":
        endpoint = with_scheme(_aws_endpoint(region)) if self.is_aws else self.endpoint
        return replace(self, endpoint=endpoint, region=region)

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.bucket}/{key}"


def is_oss_link(url: str) -> bool:
    """Return whether it is `https://BUCKET.oss-REGION.aliyuncs.com/prefix/`, and no signed link."""
    return "?" not in url and bool(OSS_HOST.fullmatch(url.partition("://")[2].partition("/")[0]))


def split_location(location: str) -> tuple[str, str, str, str | None]:
    """Return the scheme, bucket, key, and the endpoint if one is named. `?` and `#` are part of a key."""
    scheme, _, rest = location.partition("://")
    bucket, _, key = rest.partition("/")
    endpoint = None
    if named := OSS_HOST.fullmatch(bucket):
        bucket, endpoint = named["bucket"], named["endpoint"]
    if scheme in ("http", "https"):
        scheme, key, endpoint = "oss", unquote(key), f"{scheme}://{endpoint}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", bucket):
        raise InputError(f"{without_secrets(location)} names no bucket; write {scheme}://BUCKET/PREFIX/")
    return scheme, bucket, key, endpoint


def locate(location: str, buckets: "Mapping[str, Bucket]") -> Address:
    """Return a location's endpoint and region.

    The cluster's `buckets` outrank the location's own host, which outranks variables and tools' files.
    """
    scheme, bucket, key, endpoint = split_location(location)
    known = buckets.get(bucket)
    endpoint, region = (known and known.endpoint) or endpoint, known.region if known else None
    endpoint, region = (_oss_defaults if scheme == "oss" else _s3_defaults)(bucket, endpoint, region)
    origin, path = split_url(with_scheme(endpoint))
    if path != "/":
        raise InputError(f"the endpoint of the bucket {bucket} must be a host with no path, such as {origin}")
    host = urlsplit(origin).hostname or ""
    if (named := OSS_HOST.fullmatch(host)) and named["bucket"] == bucket:
        origin, host = origin.replace(f"{bucket}.", "", 1), named["endpoint"]
    regional = OSS_ENDPOINT.fullmatch(host) or AWS_ENDPOINT.fullmatch(host)
    region = (regional and regional["region"]) or region or "us-east-1"
    return Address(scheme, bucket, key, origin, region, bool(known and known.anonymous))


def _oss_defaults(bucket: str, endpoint: str | None, region: str | None) -> tuple[str, str | None]:
    general = _variable("OSS_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    if region and general and "aliyuncs.com" in general and region not in general:
        general = None  # this bucket is known to be in another region
    endpoint = endpoint or general
    region = region or _variable("OSS_REGION")
    if not endpoint and not region:
        settings = ossutil_settings(bucket)
        endpoint = settings.get("endpoint")
        region = settings.get("region") or _variable("ALIBABA_CLOUD_REGION_ID")
    if not endpoint and not region:
        raise InputError(
            f"the region of the OSS bucket {bucket} is not known; set OSS_ENDPOINT (such as "
            f"oss-cn-wulanchabu.aliyuncs.com), or buckets.{bucket}.endpoint in the cluster file, "
            f"or write oss://{bucket}.oss-REGION.aliyuncs.com/..."
        )
    region = region and region.removeprefix("oss-")
    return endpoint or f"oss-{region}.aliyuncs.com", region or _variable("AWS_REGION", "AWS_DEFAULT_REGION")


def _s3_defaults(bucket: str, endpoint: str | None, region: str | None) -> tuple[str, str | None]:
    endpoint = endpoint or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = region or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    if not endpoint or not region:
        profile = _aws_profile()
        endpoint, region = endpoint or profile.get("endpoint_url"), region or profile.get("region")
    region = region or "us-east-1"
    return endpoint or _aws_endpoint(region), region


def _aws_endpoint(region: str) -> str:
    return f"s3.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def _aws_profile() -> dict[str, str]:
    if not os.access(user_path(_variable("AWS_CONFIG_FILE") or "~/.aws/config"), os.R_OK):
        return {}
    import botocore.exceptions
    import botocore.session

    try:
        return dict(botocore.session.Session().get_scoped_config())
    except botocore.exceptions.BotoCoreError as error:
        raise InputError(f"cannot read the AWS configuration: {error}") from None


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
