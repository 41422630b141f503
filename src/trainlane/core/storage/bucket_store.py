"""The store in OSS or S3."""

from __future__ import annotations

import builtins
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trainlane.configs.errors import TrainlaneError, TransientError, WorkError
from trainlane.core.http.retries import SourceChanged, retry
from trainlane.core.s3.address import Address
from trainlane.core.s3.client import BucketClient
from trainlane.core.s3.upload import ATTEMPTS, Uploader
from trainlane.core.storage.store import clean_key, files_below
from trainlane.core.threads import for_each

FILES_AT_ONCE = 64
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
        self._uploader = Uploader(self._bucket)
        self._has_answered = False

    def put(self, key: str, data: bytes) -> None:
        with self._using(key):
            self._uploader.put(self._key(key), data)

    def put_file(self, key: str, path: Path | str) -> None:
        with self._using(key):
            self._uploader.put_file(self._key(key), str(path))

    def put_folder(self, key: str, folder: Path) -> None:
        names = files_below(folder)
        with self._using(key):
            names.sort(key=hash)  # mixed across folders, which servers lock one at a time
        for_each(names, lambda name: self.put_file(f"{key}/{name}", f"{folder}/{name}"), FILES_AT_ONCE)

    def get(self, key: str) -> bytes | None:
        def attempt() -> bytes:
            return self._bucket.read("GET", self._key(key), {}).content(limit=None)

        with self._using(key):
            try:
                return retry(attempt, attempts=ATTEMPTS)
            except SourceChanged:
                return None

    def list(self, prefix: str) -> builtins.list[str]:
        names = (name for name in self._names(prefix) if name and not name.endswith("/"))
        return sorted(f"{clean_key(prefix)}/{name}".removeprefix("/") for name in names)

    def children(self, prefix: str) -> builtins.list[str]:
        return sorted({name.rstrip("/") for name in self._names(prefix, "/")} - {""})

    def url(self, key: str) -> str:
        return self._address.url(self._key(key))

    def _key(self, key: str) -> str:
        return "/".join(filter(None, (self._address.key.strip("/"), clean_key(key))))

    def _names(self, prefix: str, delimiter: str = "") -> builtins.list[str]:
        folder = f"{self._key(prefix)}/".removeprefix("/")
        with self._using(prefix):
            return [item.key[len(folder) :] for item in self._bucket.list(folder, delimiter, ATTEMPTS)]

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
