"""Signed requests to one bucket, for staging and for the store."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlencode
from xml.etree import ElementTree

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.http.client import HttpClient, Response, expected_shape
from trainlane.core.http.pool import Payload
from trainlane.core.http.retries import SourceChanged, retry
from trainlane.core.s3.address import Address
from trainlane.core.s3.credentials import Keyring
from trainlane.core.s3.errors import EXPIRED_KEYS, WRONG_REGION, explain_refusal
from trainlane.core.s3.sigv4 import signed

REGION = re.compile(r"[a-z0-9-]+")


class Denied(WorkError):
    """The keys lack the right to do it, as opposed to wrong keys or a wrong endpoint."""


class Listed(NamedTuple):
    key: str
    size: int
    etag: str


class BucketClient:
    """Sends requests, from any thread. Each call but `list` is one attempt: wrap it in `retry`."""

    def __init__(self, address: Address, follow_region: bool = False) -> None:
        """With `follow_region`, an S3 bucket that names another region is asked there, as boto3 does."""
        self.address, self._follow_region = address, follow_region and not address.is_oss
        self._keyring = Keyring(address)
        self._client = HttpClient()
        self._root = "" if address.virtual_hosted else f"/{address.bucket}"

    def ping(self, timeout_s: float) -> None:
        """Raise TransientError unless the endpoint answers in time. A refusal is an answer."""
        HttpClient(timeout_s).send("HEAD", self.address.origin, self._root or "/", {}).close()

    def read(self, method: str, key: str, headers: dict[str, str]) -> Response:
        """GET or HEAD an object. One that is absent, or fails an `if-match`, raises SourceChanged."""
        return self._call("GetObject", method, f"{self._root}/{quote(key)}", headers)

    def write(
        self,
        method: str,
        key: str,
        query: Mapping[str, str],
        headers: dict[str, str],
        body: Payload | None = None,
    ) -> Response:
        """Send one request of an upload. With a body, `headers` has its length and `x-amz-content-sha256`."""
        return self._call("PutObject", method, f"{self._root}/{quote(key)}{_query(query)}", headers, body)

    def list(self, prefix: str, delimiter: str = "", attempts: int | None = None) -> Iterator[Listed]:
        """Yield the objects whose keys start with `prefix`; with a delimiter, the folders too."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix, "max-keys": "1000"}
        if delimiter:
            query["delimiter"] = delimiter
        while True:
            page = retry(lambda: self._list_page(query), attempts=attempts)
            space = page.tag.removesuffix("ListBucketResult")
            key_tag, size_tag, etag_tag = (space + name for name in ("Key", "Size", "ETag"))
            encoded = page.findtext(f"{space}EncodingType") == "url"
            decode: Callable[[str], str] = unquote_plus if encoded else str
            with expected_shape(f"the listing from {self.address.host}"):
                for item in page.iter(f"{space}Contents"):
                    key, etag = decode(item.findtext(key_tag, "")), item.findtext(etag_tag, "")
                    yield Listed(key, int(item.findtext(size_tag, "")), etag.strip('"'))
            for item in page.iter(f"{space}CommonPrefixes"):
                yield Listed(decode(item.findtext(f"{space}Prefix", "")), 0, "")
            if page.findtext(f"{space}IsTruncated") != "true":
                return
            token = page.findtext(f"{space}NextContinuationToken", "")
            if encoded and self.address.is_oss:  # OSS encodes the token as it does keys; S3 never does
                token = unquote(token)
            if not token or token == query.get("continuation-token"):
                raise WorkError(f"{self.address.host} cut the listing short, with no way to go on")
            query["continuation-token"] = token

    def _list_page(self, query: Mapping[str, str]) -> ElementTree.Element:
        page = parse_xml(self._call("ListObjects", "GET", (self._root or "/") + _query(query), {}).content())
        if page is None or not page.tag.endswith("ListBucketResult"):
            raise TransientError(
                f"{self.address.origin} did not answer with a listing; check the endpoint", attempts=3
            )
        return page

    def _call(
        self, action: str, method: str, target: str, headers: dict[str, str], body: Payload | None = None
    ) -> Response:
        address = self.address
        if keys := self._keyring.current():
            headers = signed(
                method, address.origin.partition("://")[2], target, headers, address.region, keys
            )
        response = self._client.send(method, address.origin, target, headers, body)
        if response.status in (200, 204, 206):
            return response
        document = parse_xml(response.content())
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
        if code == "RequestTimeout" or (keys and code in EXPIRED_KEYS and self._keyring.renew(keys)):
            raise TransientError(advice, attempts=4)
        raise (Denied if code == "AccessDenied" and "Endpoint" not in error else WorkError)(advice)


def parse_xml(document: bytes) -> ElementTree.Element | None:
    try:
        return ElementTree.fromstring(document.lstrip())  # a slow answer is kept alive with blanks
    except ElementTree.ParseError:
        return None


def _query(options: Mapping[str, str]) -> str:
    """Return a query in the order and spelling that a signature needs."""
    return f"?{urlencode(sorted(options.items()), quote_via=quote)}" if options else ""
