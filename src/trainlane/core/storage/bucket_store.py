"""The store in OSS or S3."""

from __future__ import annotations

import builtins
import functools
import hashlib
import mimetypes
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from trainlane.configs.errors import TrainlaneError, TransientError, WorkError
from trainlane.core.http.retries import SourceChanged, retry
from trainlane.core.s3.address import Address
from trainlane.core.s3.client import ATTEMPTS, BucketClient
from trainlane.core.storage.store import Sent, clean_key
from trainlane.core.threads import for_each

if TYPE_CHECKING:
    from trainlane.core.s3.sdk import Sdk

SMALL_BYTES = 1 << 20
SMALL_FILES_AT_ONCE = 64
LARGE_FILES_AT_ONCE = 4
FIRST_ANSWER_S = 8.0
SILENT_ATTEMPTS = 7
_ADVICE = "check the endpoint and the network"


class BucketStore:
    def __init__(self, address: Address, waiting: Callable[[str], None] | None = None) -> None:
        """An endpoint that stays silent is given up after FIRST_ANSWER_S.

        With `waiting`, which gets a message for each silence, it is tried for a minute.
        """
        self._address, self._waiting = address, waiting
        self._bucket = BucketClient(address, follow_region=True)
        self._has_answered = False
        mimetypes.guess_type("")  # loads its tables, which is not safe in threads

    def put(self, key: str, data: bytes) -> None:
        with self._using(key):
            self._sdk.upload(self._key(key), data, _content_type(key))

    def put_file(self, key: str, path: Path) -> None:
        with self._using(key):
            self._sdk.upload(self._key(key), str(path), _content_type(key))

    def put_files(self, files: Mapping[str, Path]) -> dict[str, Sent]:
        large, sent = [], {}

        def put_if_small(key: str) -> None:
            with self._using(key), files[key].open("rb", 0) as file:
                if os.fstat(file.fileno()).st_size > SMALL_BYTES:
                    large.append(key)
                    return
                data, target = file.readall(), self._key(key)
                sent[key] = Sent(len(data), digest := hashlib.sha256(data).hexdigest())
                retry(lambda: self._bucket.write(target, data, digest, _content_type(key)), attempts=ATTEMPTS)

        def put_large(key: str) -> None:
            steps: list[Callable[[], None]] = [
                lambda: self.put_file(key, files[key]),
                lambda: sent.update({key: Sent.of(files[key])}),
            ]
            for_each(steps, lambda step: step(), len(steps))  # together, so that the NAS is read once

        # Mixed across folders, which servers lock one at a time.
        for_each(sorted(files, key=hash), put_if_small, SMALL_FILES_AT_ONCE)
        for_each(large, put_large, LARGE_FILES_AT_ONCE)
        return sent

    def delete(self, keys: Sequence[str]) -> None:
        """One by one: OSS refuses boto3's request for many, which lacks Content-MD5."""

        def delete(key: str) -> None:
            with self._using(key):
                self._sdk.delete(self._key(key))

        for_each(keys, delete, SMALL_FILES_AT_ONCE)

    def get(self, key: str) -> bytes | None:
        with self._using(key):
            try:
                return self._sdk.get(self._key(key))
            except SourceChanged:
                return None

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:

            def download() -> None:
                copy.seek(copy.truncate(0))
                self._bucket.read("GET", self._key(key), {}, lambda _: copy.write)

            with self._using(key), suppress(SourceChanged):
                retry(download, attempts=ATTEMPTS)
                copy.seek(0)
            yield copy

    def list(self, prefix: str) -> builtins.list[str]:
        names = (name for name in self._names(prefix) if name and not name.endswith("/"))
        return sorted(f"{clean_key(prefix)}/{name}".removeprefix("/") for name in names)

    def children(self, prefix: str) -> builtins.list[str]:
        return sorted({name.rstrip("/") for name in self._names(prefix, "/")} - {""})

    def url(self, key: str) -> str:
        return self._address.url(self._key(key))

    @functools.cached_property
    def _sdk(self) -> Sdk:
        from trainlane.core.s3.sdk import Sdk  # boto3 takes 0.3 s to start

        return Sdk(self._bucket)

    def _key(self, key: str) -> str:
        return "/".join(filter(None, (self._address.key.strip("/"), clean_key(key))))

    def _names(self, prefix: str, delimiter: str = "") -> builtins.list[str]:
        folder = f"{self._key(prefix)}/".removeprefix("/")
        with self._using(prefix):
            return [key[len(folder) :] for key in self._sdk.keys(folder, delimiter)]

    @contextmanager
    def _using(self, key: str) -> Iterator[None]:
        """Wait for the endpoint's first answer, and name the key in any failure."""
        url = self.url(key)
        try:
            if not self._has_answered:
                self._await_answer()
            yield
        except UnicodeError:
            raise WorkError(f"{url!r} is not valid UTF-8, as a key must be; rename it") from None
        except (TrainlaneError, OSError) as error:
            raise WorkError(f"{url}: {error}") from None

    def _await_answer(self) -> None:
        """Send a request that takes no work, so that its timeout can be far shorter than a transfer's."""

        def attempt() -> None:
            started = time.monotonic()
            try:
                self._bucket.ping(FIRST_ANSWER_S)
            except TransientError as error:
                if time.monotonic() - started < FIRST_ANSWER_S / 10:
                    raise TransientError(f"{error}; {_ADVICE}", attempts=ATTEMPTS) from None
                problem = f"no answer in {time.monotonic() - started:.0f} s ({error}); {_ADVICE}"
                if not self._waiting:
                    raise WorkError(problem) from None
                self._waiting(f"{self.url('')}: {problem}")
                raise TransientError(problem, attempts=SILENT_ATTEMPTS) from None

        retry(attempt)
        self._has_answered = True


def _content_type(key: str) -> str:
    """Return the type that makes a report open in a browser."""
    content_type, encoding = mimetypes.guess_type(key)
    return content_type if content_type and not encoding else "application/octet-stream"
