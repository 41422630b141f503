"""oss:// and s3:// addresses served from a folder, with a switch for an outage."""

import pytest

from trainlane.configs.errors import WorkError
from trainlane.core.storage.paths import UPLOAD_MANIFEST
from trainlane.core.storage.store import FolderStore


class FolderBuckets:
    def __init__(self, root, monkeypatch):
        self.root, self.away = root, False
        monkeypatch.setattr("trainlane.core.s3.address.locate", lambda url, _buckets: url)
        monkeypatch.setattr("trainlane.core.storage.bucket_store.BucketStore", self._open)

    def files(self):
        return [name for name in FolderStore(self.root).list("") if not name.endswith(UPLOAD_MANIFEST)]

    def _open(self, url, waiting):
        if self.away:
            raise WorkError(f"{url}: cannot connect")
        return FolderStore(self.root / url.partition("://")[2])


@pytest.fixture
def buckets(tmp_path, monkeypatch):
    return FolderBuckets(tmp_path / "buckets", monkeypatch)
