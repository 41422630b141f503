"""Requests to one bucket that libcurl signs and sends by itself, where boto3 would set the pace.

These are downloads, the listing that precedes them, and uploads of many small files. docs/performance.md has
what each costs through boto3.
"""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlencode
from xml.etree import ElementTree

import pycurl

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.http.client import NO_HEADERS, HttpClient, Options, Payload
from trainlane.core.http.response import Response, Sink, expected_shape
from trainlane.core.http.retries import SourceChanged, retry
from trainlane.core.s3.address import REGION, Address
from trainlane.core.s3.credentials import Keyring, Keys
from trainlane.core.s3.errors import EXPIRED_KEYS, WRONG_REGION, explain_refusal

ATTEMPTS = 5
"""For the store, which a run can do without."""
DOT_SEGMENT = re.compile(r"/\.\.?(?:/|$)")


class Denied(WorkError):
    """The keys lack the right to do it, as opposed to wrong keys or a wrong endpoint."""


class Listed(NamedTuple):
    key: str
    size: int
    etag: str
    is_link: bool
    """A symbolic link of OSS, whose size and ETag are not those of what a GET serves."""


class BucketClient:
    """Sends requests, from any thread. Each call but `list` is one attempt: wrap it in `retry`."""

    def __init__(self, address: Address, follow_region: bool = False) -> None:
        """With `follow_region`, an S3 bucket that names another region is asked there."""
        self.address, self._follow_region = address, follow_region and not address.is_oss
        self.keyring, self.http = Keyring(address), HttpClient()

    def ping(self, timeout_s: float) -> None:
        """Raise TransientError unless the endpoint answers in time. A refusal is an answer."""
        limit = {pycurl.TIMEOUT_MS: int(timeout_s * 1000)}
        self.http.send("HEAD", self.address.origin, self.address.target(""), {}, options=limit)

    def read(self, method: str, key: str, headers: dict[str, str], sink: Sink | None = None) -> Response:
        """GET or HEAD an object. One that is absent, or fails an `If-Match`, raises SourceChanged."""
        return self._call("GetObject", method, self.address.target(key), headers, sink)

    def content(self, key: str) -> bytearray:
        """GET a small object, for a caller who can verify it without the response's headers."""
        return self._call("GetObject", "GET", self.address.target(key), {}, options=NO_HEADERS).content

    def write(self, key: str, data: bytes, sha256: str, content_type: str) -> None:
        headers = {"x-amz-content-sha256": sha256, "Content-Type": content_type}
        self._call("PutObject", "PUT", self.address.target(key), headers, data=data)

    def list(self, prefix: str) -> Iterator[Listed]:
        """Yield the objects whose keys start with `prefix`."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, "max-keys": "1000"}
        while True:
            page = retry(lambda: self._list_page(query))
            space = page.tag.removesuffix("ListBucketResult")
            key_tag, size_tag, etag_tag, type_tag = (space + name for name in ("Key", "Size", "ETag", "Type"))
            encoded = page.findtext(f"{space}EncodingType") == "url"
            decode: Callable[[str], str] = unquote_plus if encoded else str
            with expected_shape(f"the listing from {self.address.host}"):
                for item in page.iter(f"{space}Contents"):
                    key, size = decode(item.findtext(key_tag, "")), int(item.findtext(size_tag, ""))
                    etag = item.findtext(etag_tag, "").strip('"')
                    yield Listed(key, size, etag, item.findtext(type_tag) == "Symlink")
            if page.findtext(f"{space}IsTruncated") != "true":
                return
            token = page.findtext(f"{space}NextContinuationToken", "")
            query["continuation-token"] = self.next_token(token, query.get("continuation-token"), encoded)

    def next_token(self, token: str, previous: str | None, encoded: bool) -> str:
        """Return the token with which a truncated listing goes on."""
        if encoded and self.address.is_oss:  # OSS encodes the token as it does keys; S3 never does
            token = unquote(token)
        if not token or token == previous:
            raise WorkError(f"{self.address.host} cut the listing short, with no way to go on")
        return token

    def check(
        self, address: Address, keys: Keys | None, method: str, action: str, response: Response
    ) -> None:
        """Raise unless the request was carried out; TransientError if the next has better keys or region."""
        if response.status in (200, 204, 206):
            if method == "PUT" and "etag" not in response.headers:
                raise WorkError(
                    f"{response.origin} did not answer as a bucket does; check the endpoint and proxy"
                )
            return
        document = _parse_xml(response.content)
        error = {} if document is None else {field.tag: field.text or "" for field in document}
        code = error.setdefault("Code", f"HTTP {response.status}")
        if region := response.headers.get("x-amz-bucket-region"):
            error.setdefault("Region", region)
        if action == "GetObject" and response.status in (404, 412, 416) and code != "NoSuchBucket":
            raise SourceChanged("it was changed or removed after it was listed")
        advice = explain_refusal(address, keys, action, error)
        if self._follow_region and code in WRONG_REGION and REGION.fullmatch(error.get("Region", "")):
            self.address = address.in_region(error["Region"])
            raise TransientError(advice, attempts=2)
        if code == "RequestTimeout" or (keys and code in EXPIRED_KEYS and self.keyring.renew(keys)):
            raise TransientError(advice, attempts=4)
        raise (Denied if code == "AccessDenied" and "Endpoint" not in error else WorkError)(advice)

    def _list_page(self, query: Mapping[str, str]) -> ElementTree.Element:
        target = f"{self.address.target('')}?{urlencode(query, quote_via=quote)}"
        page = _parse_xml(self._call("ListObjects", "GET", target, {}).content)
        if page is None or not page.tag.endswith("ListBucketResult"):
            raise TransientError(
                f"{self.address.origin} did not answer with a listing; check the endpoint", attempts=3
            )
        return page

    def _call(
        self,
        action: str,
        method: str,
        target: str,
        headers: dict[str, str],
        sink: Sink | None = None,
        data: bytes | None = None,
        options: Options | None = None,
    ) -> Response:
        address, keys = self.address, self.keyring.current()
        settings = dict(options or {})
        if keys and DOT_SEGMENT.search(target):
            headers = _signed_by_botocore(method, address, target, headers, data, keys)
        elif keys:
            headers = headers | ({"x-amz-security-token": keys.token} if keys.token else {})
            settings |= {
                pycurl.AWS_SIGV4: f"aws:amz:{address.region}:s3",
                pycurl.USERNAME: keys.key_id,
                pycurl.PASSWORD: keys.secret,
                pycurl.PATH_AS_IS: False,
            }
        payload = None if data is None else Payload(io.BytesIO(data).read, len(data))
        response = self.http.send(method, address.origin, target, headers, sink, payload, settings)
        self.check(address, keys, method, action, response)
        return response


def _signed_by_botocore(
    method: str, address: Address, target: str, headers: dict[str, str], data: bytes | None, keys: Keys
) -> dict[str, str]:
    """Return the headers for a key such as `./a`, which libcurl would sign and send as `a`."""
    from botocore import auth, awsrequest, credentials

    request = awsrequest.AWSRequest(method, address.origin + target, headers, data)
    login = credentials.Credentials(keys.key_id, keys.secret, keys.token)
    auth.S3SigV4Auth(login, "s3", address.region).add_auth(request)
    return dict(request.headers)


def _parse_xml(document: bytearray) -> ElementTree.Element | None:
    try:
        return ElementTree.fromstring(document.lstrip())
    except ElementTree.ParseError:
        return None
