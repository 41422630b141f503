"""A bucket through boto3. It sends by libcurl, so that proxies, authorities and errors are as elsewhere."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.awsrequest import AWSPreparedRequest, AWSRequest, AWSResponse
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import create_loader
from botocore.parsers import ResponseParserError

from trainlane.configs.errors import WorkError
from trainlane.core.http.client import Payload
from trainlane.core.http.response import Response, expected_shape
from trainlane.core.http.retries import retry
from trainlane.core.http.urls import split_url
from trainlane.core.s3.address import Address
from trainlane.core.s3.client import ATTEMPTS, BucketClient

PARTS_AT_ONCE = 8
ACTIONS = {"GetObject": "GetObject", "ListObjectsV2": "ListObjects", "DeleteObject": "DeleteObject"}
"""The right that an operation needs. The others belong to an upload."""
NO_PROFILE = {"profile": (None, None, None, None), "config_file": (None, None, os.devnull, None)}
"""The address and the keyring hold what applies of the AWS profile. The rest could break a request to OSS."""
_MODELS = create_loader()  # shared, since reading S3's model takes a tenth of a second


class Sdk:
    """Reads, lists, uploads and deletes, from any thread."""

    def __init__(self, bucket: BucketClient) -> None:
        self._bucket = bucket
        self._clients: dict[Address, Any] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes:
        """Raise SourceChanged if there is no such object."""
        return bytes(self._call(lambda s3, name: s3.get_object(Bucket=name, Key=key))["Body"].read())

    def delete(self, key: str) -> None:
        self._call(lambda s3, name: s3.delete_object(Bucket=name, Key=key))

    def keys(self, prefix: str, delimiter: str) -> Iterator[str]:
        """Yield the keys that start with `prefix`; with a delimiter, the folders too."""
        query = {"Prefix": prefix, "MaxKeys": 1000} | ({"Delimiter": delimiter} if delimiter else {})
        token = None
        while True:
            page = self._call(lambda s3, name: s3.list_objects_v2(Bucket=name, **query))
            with expected_shape(f"the listing from {self._bucket.address.host}"):
                yield from (item["Key"] for item in page.get("Contents", ()))
                yield from (item["Prefix"] for item in page.get("CommonPrefixes", ()))
                if not page["IsTruncated"]:
                    return
            encoded = page.get("EncodingType") == "url"
            token = self._bucket.next_token(page.get("NextContinuationToken", ""), token, encoded)
            query["ContinuationToken"] = token

    def upload(self, key: str, source: bytes | str, content_type: str) -> None:
        """Upload data, or the file at a path as far as it reaches now. A large one goes in parts."""
        # The queue is short, since Python finishes it before it exits. Amazon's CRT would drop the endpoint.
        config = TransferConfig(max_concurrency=PARTS_AT_ONCE, preferred_transfer_client="classic")
        config.max_request_queue_size = PARTS_AT_ONCE
        options = {"ExtraArgs": {"ContentType": content_type}, "Config": config}
        if isinstance(source, str):
            self._call(lambda s3, name: s3.upload_file(source, name, key, **options))
        else:
            self._call(lambda s3, name: s3.upload_fileobj(io.BytesIO(source), name, key, **options))

    def _call(self, operation: Callable[[Any, str], Any]) -> Any:
        """Call it with the client and the bucket's name, and again if the region or the keys were wrong."""

        def attempt() -> Any:
            address = self._bucket.address
            try:
                with self._lock:
                    if address not in self._clients:
                        self._clients[address] = _client_for(self._bucket, address)
                return operation(self._clients[address], address.bucket)
            except (Boto3Error, ClientError):  # their text would quote the server's
                raise WorkError(f"{address.host} answered with HTTP 200, but failed; try again") from None
            except (BotoCoreError, ResponseParserError) as error:
                raise WorkError(f"boto3 cannot use {address.host}: {error}") from None

        return retry(attempt, attempts=ATTEMPTS)


class _Content(io.BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.read()


def _client_for(bucket: BucketClient, address: Address) -> Any:
    """Return a client for one address. A refusal is raised by `bucket.check`."""

    def before_signing(request: AWSRequest, **_: object) -> None:
        url = urlsplit(request.url)  # with the bucket in its path, since boto3 knows no `domain`
        path = url.path.removeprefix(f"/{address.bucket}")
        if address.addressing != "path" and url.hostname == address.host:
            request.url = f"{address.origin}{path or '/'}{url.query and '?'}{url.query}"
        signing = request.context.setdefault("signing", {})
        signing["region"] = address.region  # MinIO allows names that boto3 refuses
        if keys := bucket.keyring.current():  # asked each time, since an upload may outlast its keys
            signing["request_credentials"] = Credentials(keys.key_id, keys.secret, keys.token or None)

    def send(request: AWSPreparedRequest, event_name: str, **_: object) -> AWSResponse:
        keys, content = bucket.keyring.current(), _Content()
        headers = {name: os.fsdecode(value) for name, value in request.headers.items() if name != "Expect"}

        def attempt() -> Response:
            request.reset_stream()
            content.seek(content.truncate(0))
            body = request.body if hasattr(request.body, "read") else io.BytesIO(request.body or b"")
            size = headers.get("Content-Length")
            payload = Payload(body.read, int(size)) if size else None
            url = split_url(request.url)
            return bucket.http.send(request.method, *url, headers, lambda _: content.write, payload)

        response = retry(attempt, attempts=ATTEMPTS)
        action = ACTIONS.get(event_name.rpartition(".")[2], "PutObject")
        bucket.check(address, keys, request.method, action, response)
        content.seek(0)
        return AWSResponse(request.url, response.status, response.headers, content)

    session = botocore.session.Session(NO_PROFILE)
    session.register_component("data_loader", _MODELS)
    session.set_credentials("", "")  # so that it seeks none
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)  # unused, slow
    session.register("before-send.s3", send)
    session.register("before-sign.s3", before_signing)
    config = Config(
        signature_version="s3v4" if bucket.keyring.current() else botocore.UNSIGNED,
        s3={"addressing_style": "path", "payload_signing_enabled": True},  # the server checks the SHA-256
        # OSS refuses the aws-chunked encoding that comes with boto3's default checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        use_dualstack_endpoint=False,
        use_fips_endpoint=False,
        retries={"mode": "standard", "total_max_attempts": 3},  # for a late failure that comes with HTTP 200
    )
    return boto3.Session(botocore_session=session).client(
        "s3", "us-east-1", endpoint_url=address.endpoint, config=config
    )
