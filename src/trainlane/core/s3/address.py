"""From the ways people write a place in OSS or S3 to its endpoint, region and addressing style."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from trainlane.configs.errors import InputError
from trainlane.configs.user_dirs import user_path
from trainlane.core.http.urls import split_url, with_scheme, without_secrets
from trainlane.core.s3.ossutil import ossutil_settings

if TYPE_CHECKING:
    from trainlane.configs.schema.cluster import Bucket

REGION = re.compile(r"[\w.-]+", re.ASCII)
OSS_HOST = re.compile(
    r"(?P<bucket>[a-z0-9-]+)\.(?P<endpoint>(?:(?:s3\.)?oss-[a-z0-9-]+|[a-z]{2}-[a-z0-9-]+\.oss)\.aliyuncs\.com)"
)
OSS_ENDPOINTS = (
    re.compile(r"(?:s3\.)?oss(?:-(?P<region>[a-z0-9-]+?)(?:-internal)?)?\..+"),
    re.compile(r"(?P<region>[a-z]{2}-[a-z0-9-]+)\.oss\.aliyuncs\.com"),  # dual-stack
)
VIRTUAL_ONLY = (
    *OSS_ENDPOINTS,
    re.compile(r"obs\.(?:(?P<region>[a-z0-9-]+)\.)?myhuaweicloud\.(?:com|eu)"),
    re.compile(r"cos(?:-internal)?\.(?:accelerate|(?P<region>[a-z0-9-]+))\.(?:myqcloud\.com|tencentcos\.cn)"),
)
"""The endpoints of Alibaba's OSS, Huawei's OBS and Tencent's COS, which refuse a bucket in the path."""
AWS_ENDPOINT = re.compile(r".*?(?:[.-](?P<region>[a-z]{2}(?:-[a-z]+)+-\d))?\.amazonaws\.com(?:\.cn)?")
PROVIDER_HOST = re.compile(r"\.(?:aliyuncs|myhuaweicloud|myqcloud|tencentcos|amazonaws)\.[a-z.]+$")
STEP_VARIABLE = "TRAINLANE_STEP_WORKFLOW"
"""Set in the pod of each step, and nowhere else."""


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    key: str
    """An object's key or a prefix, as written."""
    endpoint: str
    region: str
    anonymous: bool
    addressing: str
    """`virtual`, `path` or `domain`, as in the cluster file."""

    @property
    def host(self) -> str:
        return urlsplit(self.endpoint).hostname or ""

    @property
    def is_oss(self) -> bool:
        return self.scheme == "oss" or bool(_match(self.host, *OSS_ENDPOINTS))

    @property
    def is_aws(self) -> bool:
        return bool(AWS_ENDPOINT.fullmatch(self.host))

    @cached_property
    def origin(self) -> str:
        """Where the bucket's requests go."""
        is_virtual = self.addressing == "virtual"
        return self.endpoint.replace("://", f"://{self.bucket}.") if is_virtual else self.endpoint

    def target(self, key: str) -> str:
        """Return the path of an object's requests; of the bucket's own, if `key` is empty."""
        path = f"/{quote(key)}" if key else ""
        return f"/{self.bucket}{path}" if self.addressing == "path" else path or "/"

    def in_region(self, region: str) -> "Address":
        endpoint = _ask_boto3(region)[0] if self.is_aws else self.endpoint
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
    if known and known.laptop_endpoint and STEP_VARIABLE not in os.environ:
        region = _region_of(endpoint) or region  # a domain of one's own names none
        endpoint = known.laptop_endpoint
    endpoint, region = (_oss_defaults if scheme == "oss" else _s3_defaults)(bucket, endpoint, region)
    origin, path = split_url(with_scheme(endpoint))
    if path != "/":
        raise InputError(f"the endpoint of the bucket {bucket} must be a host with no path, such as {origin}")
    host = urlsplit(origin).hostname or ""
    if _is_bucket_host(host, bucket):
        origin, host = origin.replace(f"{bucket}.", "", 1), host.removeprefix(f"{bucket}.")
    addressing = _addressing(host, bucket, known.addressing if known else None)
    region = (addressing == "domain" and region) or _region_of(host) or region or "us-east-1"
    if not REGION.fullmatch(region):
        raise InputError(f"the region {region!r} of the bucket {bucket} is not a name such as cn-wulanchabu")
    return Address(scheme, bucket, key, origin, region, bool(known and known.anonymous), addressing)


def _is_bucket_host(host: str, bucket: str) -> bool:
    """Return whether it is a provider's endpoint with the bucket before it, as consoles show it."""
    first, _, rest = host.partition(".")
    return first == bucket and bool(PROVIDER_HOST.search(host) and _match(rest, *VIRTUAL_ONLY))


def _addressing(host: str, bucket: str, given: str | None) -> str:
    """Return the style for this host. `domain` is for the one of two endpoints that is not the provider's."""
    if given and not (given == "domain" and PROVIDER_HOST.search(host)):
        return given
    is_amazon = AWS_ENDPOINT.fullmatch(host) and "." not in bucket  # its certificate covers no dot
    return "virtual" if is_amazon or _match(host, *VIRTUAL_ONLY) else "path"


def _region_of(endpoint: str | None) -> str | None:
    found = endpoint and _match(urlsplit(with_scheme(endpoint)).hostname or "", *VIRTUAL_ONLY, AWS_ENDPOINT)
    return found["region"] if found else None


def _match(host: str, *patterns: re.Pattern[str]) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(host) for pattern in patterns)), None)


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
    has_profiles = os.access(user_path(_variable("AWS_CONFIG_FILE") or "~/.aws/config"), os.R_OK)
    if endpoint and (region or not has_profiles):
        return endpoint, region
    return _ask_boto3(region, endpoint and with_scheme(endpoint))


def _ask_boto3(region: str | None, endpoint: str | None = None) -> tuple[str, str]:
    """Return the endpoint and region that the AWS profile gives, or else Amazon's own."""
    import boto3
    import botocore.config
    import botocore.exceptions

    unsigned = botocore.config.Config(signature_version=botocore.UNSIGNED)  # so that it seeks no keys
    try:
        session = boto3.Session(region_name=region)
        found = session.client(
            "s3", session.region_name or "us-east-1", endpoint_url=endpoint, config=unsigned
        )
    except (botocore.exceptions.BotoCoreError, ValueError) as error:
        raise InputError(f"cannot use the AWS configuration: {without_secrets(str(error))}") from None
    return found.meta.endpoint_url, found.meta.region_name


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
