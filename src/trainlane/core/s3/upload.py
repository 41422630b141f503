"""Writes objects to a bucket. The server checks each request's body against its SHA-256."""

import hashlib
import io
import mimetypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from typing import BinaryIO

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.http.retries import retry
from trainlane.core.s3.client import BucketClient, parse_xml
from trainlane.core.threads import for_each

ATTEMPTS = 5
BLOCK_BYTES = 256 << 10
PART_BYTES = 8 << 20
MAX_PARTS = 10_000
PARTS_AT_ONCE = 8
LARGE_FILES_AT_ONCE = 4


@dataclass(frozen=True)
class _Span:
    """A stretch of a file, which is read in blocks and anew for each attempt."""

    open: Callable[[], BinaryIO]
    start: int
    size: int

    def __iter__(self) -> Iterator[bytes]:
        left = self.size
        try:
            with self.open() as file:
                file.seek(self.start)
                while left and (block := file.read(min(left, BLOCK_BYTES))):
                    left -= len(block)
                    yield block
        except OSError as error:  # or it would be taken for the network's
            raise WorkError(f"cannot read it: {error.strerror}") from None
        if left:
            raise WorkError("it became shorter during the upload")


class Uploader:
    """Uploads objects, from any thread: small ones whole, and large ones in parts."""

    def __init__(self, bucket: BucketClient) -> None:
        self._bucket = bucket
        self._large_files = threading.Semaphore(LARGE_FILES_AT_ONCE)
        mimetypes.guess_type("")  # loads its tables, which is not safe in threads

    def put(self, key: str, data: bytes) -> None:
        self._upload(key, _Span(lambda: io.BytesIO(data), 0, len(data)))

    def put_file(self, key: str, path: str) -> None:
        """Upload the file as far as it reaches now. It may grow meanwhile, as a log does."""
        self._upload(key, _Span(lambda: io.FileIO(path), 0, os.stat(path).st_size))  # noqa: PTH116

    def _upload(self, key: str, whole: _Span) -> None:
        if whole.size <= PART_BYTES:
            self._send(key, {}, _content_type(key), whole)
        else:
            with self._large_files:
                self._upload_in_parts(key, whole)

    def _upload_in_parts(self, key: str, whole: _Span) -> None:
        started = self._post(key, {"uploads": ""}, _content_type(key), b"", "UploadId")
        upload = {"uploadId": started}
        part_bytes = max(PART_BYTES, -(-whole.size // MAX_PARTS))
        starts = range(0, whole.size, part_bytes)
        parts = [""] * len(starts)

        def send_part(index: int) -> None:
            span = _Span(whole.open, starts[index], min(part_bytes, whole.size - starts[index]))
            etag = self._send(key, {"partNumber": str(index + 1), **upload}, {}, span)
            parts[index] = (
                f"<Part><PartNumber>{index + 1}</PartNumber><ETag>{escape(etag, False)}</ETag></Part>"
            )

        try:
            for_each(range(len(starts)), send_part, PARTS_AT_ONCE)
            document = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>"
            self._post(key, upload, {}, document.encode(), "Key")
        except WorkError:
            with suppress(WorkError):  # the parts that arrived would be billed until someone removes them
                self._bucket.write("DELETE", key, upload, {}).close()
            raise

    def _send(self, key: str, query: dict[str, str], headers: dict[str, str], span: _Span) -> str:
        """PUT an object or a part, and return its ETag."""
        body = b"".join(span) if span.size <= BLOCK_BYTES else span
        headers = headers | _describe(body, span.size)

        def attempt() -> str:
            response = self._bucket.write("PUT", key, query, headers, body)
            response.close()
            if "etag" not in response.headers:
                raise WorkError(
                    f"{response.origin} did not answer as a bucket does; check the endpoint and proxy"
                )
            return response.headers["etag"]

        return retry(attempt, attempts=ATTEMPTS)

    def _post(self, key: str, query: dict[str, str], headers: dict[str, str], body: bytes, field: str) -> str:
        """Start or complete an upload in parts, and return a field of the answer."""
        headers = headers | _describe(body, len(body))

        def attempt() -> str:
            answer = parse_xml(self._bucket.write("POST", key, query, headers, body).content())
            if answer is None or answer.tag == "Error":  # S3 reports a late failure with HTTP 200
                raise TransientError(f"{self._bucket.address.host} failed at an upload in parts")
            return answer.findtext(f"{{*}}{field}", "")

        return retry(attempt, attempts=ATTEMPTS)


def _describe(body: bytes | _Span, size: int) -> dict[str, str]:
    hasher = hashlib.sha256()
    for block in [body] if isinstance(body, bytes) else body:
        hasher.update(block)
    return {"content-length": str(size), "x-amz-content-sha256": hasher.hexdigest()}


def _content_type(key: str) -> dict[str, str]:
    """Return the header that makes a report open in a browser."""
    content_type, encoding = mimetypes.guess_type(key)
    return {"content-type": content_type} if content_type and not encoding else {}
