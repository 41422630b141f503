"""Opens the store at a location. Buckets' modules are imported on first use, for a fast start."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from trainlane.configs.errors import InputError
from trainlane.configs.user_dirs import user_path
from trainlane.core.storage.store import FolderStore, Store

if TYPE_CHECKING:
    from trainlane.configs.schema.cluster import Bucket


def open_store(
    location: str, buckets: Mapping[str, Bucket] | None = None, waiting: Callable[[str], None] | None = None
) -> Store:
    """Return the store at an oss:// or s3:// prefix, or in a folder.

    With `waiting`, which gets a message meanwhile, a bucket that is silent is tried for a minute.
    """
    if "://" not in location:
        return FolderStore(user_path(location).absolute())
    from trainlane.core.http.urls import without_secrets
    from trainlane.core.s3.address import is_oss_link, locate
    from trainlane.core.storage.bucket_store import BucketStore

    if not location.startswith(("oss://", "s3://")) and not is_oss_link(location):
        raise InputError(f"the store {without_secrets(location)} must be oss://..., s3://... or a folder")
    return BucketStore(locate(location, buckets or {}), waiting)
