"""ModelScope. Its API reports several failures as success, so every answer is doubted."""

from __future__ import annotations

import builtins
import itertools
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.checksums import Checksum
from trainlane.core.http.client import HttpClient
from trainlane.core.http.response import Response, expected_shape
from trainlane.core.http.retries import SourceChanged, retry
from trainlane.core.http.urls import with_scheme
from trainlane.core.s3.credentials import secret_from_environment
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import Receiver, SourceFile, Span
from trainlane.steps.staging.sources.http import Links, body_of
from trainlane.steps.staging.sources.hub import Hub

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section

SILENT_CUT = 3000  # a model's listing has no paging, and stops here without saying so
PAGE_SIZE = 200
Item = dict[str, Any]


class _NotFoundError(WorkError):
    """The repository is missing, or the folder that was asked for."""


class ModelScope(Hub):
    token_variable = "MODELSCOPE_API_TOKEN"
    hosts = ("modelscope.cn", "www.modelscope.cn", "modelscope.ai", "www.modelscope.ai")

    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        self.revision = self._named = self._at = self.revision or "master"
        configured = os.environ.get("MODELSCOPE_ENDPOINT") or os.environ.get("MODELSCOPE_DOMAIN")
        self._endpoint = with_scheme(configured or self.hosts[0])
        self._api = f"{self._endpoint}/api/v1/{self._type}/{self._repository}/repo"
        token = self._if_for_endpoint(secret_from_environment(self.token_variable))
        self._login = {"Authorization": f"Bearer {token}", "Cookie": f"m_session_id={token}"} if token else {}
        self._has_listed = False
        self._client = HttpClient(log=site.log)
        self._links = Links(self._client, self._login, self._refusal)

    def resolve(self) -> str | None:
        """Return the head commit.

        The API gives eight digits; the rest is in a file that it changed, if any.
        """
        with expected_shape(f"the listing from {self._endpoint}"):
            top = self._page(self._named, Recursive="True")["Data"]
            if top.get("Files") is None:
                raise WorkError(self._unknown_revision())
            head = top.get("LatestCommitter") or {}
            if not (short := head.get("ShortId")):
                return None
            known = [head.get("Id"), self._named, *(item.get("Revision") for item in top["Files"])]
            return str(max((c for c in known if c and c.startswith(short)), key=len, default=short))

    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        walk = self._dataset_items if self._type == "datasets" else self._model_items
        with expected_shape(f"the listing from {self._endpoint}"):
            # Downloads are known to take a commit, but listings are not: so by name, unless it has moved.
            items = walk(self._named)
            if commit and (items is None or self.resolve() != commit):
                items = walk(commit)
                if items is None:
                    raise SourceChanged(f"{self._named} has moved on from the commit {commit}")
            if items is None:
                raise WorkError(self._unknown_revision())
            self._at = commit or self._named
            return [_entry(item) for item in items if item["Type"] == "blob"]

    def read(self, entry: SourceFile, span: Span | None, receiver: Receiver) -> None:
        query = urlencode({"Revision": self._at, "FilePath": entry.path}, quote_via=quote)
        url = f"{self._api}?{query}"
        self._links.get(url, span, lambda response: receiver(body_of(response, entry, entry.checksum)))

    def _model_items(self, revision: str, **root: str) -> builtins.list[Item] | None:
        items: builtins.list[Item] | None = self._page(revision, Recursive="True", **root)["Data"]["Files"]
        if items is None or len(items) < SILENT_CUT:
            return items
        items = [*self._page(revision, Recursive="False", **root)["Data"]["Files"]]
        if len(items) >= SILENT_CUT:
            raise WorkError(
                f"ModelScope cannot list the folder {root.get('Root', '/')!r}, which has {SILENT_CUT} "
                "entries or more; stage the repository through its git+https:// address"
            )
        for folder in [item["Path"] for item in items if item["Type"] == "tree"]:
            if (below := self._model_items(revision, Root=folder)) is None:
                raise WorkError(f"ModelScope did not list the folder {folder!r}; try again")
            items += below
        return items

    def _dataset_items(self, revision: str) -> builtins.list[Item] | None:
        """List only the folders that `include` names, since a dataset may have millions of entries."""
        roots = {
            re.split(r"[*?[]", glob.removeprefix("./"))[0].rpartition("/")[0] for glob in self.spec.include
        }
        if roots and "" not in roots:
            with suppress(_NotFoundError):  # no such folder; the whole listing shows what there is
                parts = [self._dataset_folder(revision, Root=root) for root in sorted(roots)]
                if all(parts):
                    return [*{item["Path"]: item for part in parts for item in part or ()}.values()]
        return self._dataset_folder(revision)

    def _dataset_folder(self, revision: str, **root: str) -> builtins.list[Item] | None:
        items: dict[str, Item] = {}
        total = 0
        for number in itertools.count(1):
            page = self._page(revision, Recursive="True", PageNumber=str(number), **root)
            found, before = page["Data"].get("Files"), len(items)
            if found is None and number == 1:
                return None
            total = page.get("TotalCount") or page["Data"].get("TotalCount") or total
            items |= {item["Path"]: item for item in found or ()}
            if len(items) == before or len(items) == total:
                break
        if len(items) < total:
            raise WorkError(f"ModelScope listed only {len(items)} of {total} entries; try again")
        return [*items.values()]

    def _page(self, revision: str, **options: str) -> Item:
        route = "files"
        if self._type == "datasets":
            route, options = "tree", {"PageNumber": "1", "PageSize": str(PAGE_SIZE), **options}
        url = f"{self._api}/{route}?{urlencode({'Revision': revision, **options}, quote_via=quote)}"

        def attempt() -> Item:
            response = self._client.get(url, {}, self._login)
            if response.status != 200:
                raise self._refusal(response)
            answer: Item = response.json()
            if answer.get("Success") is False or answer.get("Code", 200) != 200:
                raise TransientError(
                    f"ModelScope did not list it (code {answer.get('Code')}); try again", attempts=4
                )
            self._has_listed = True
            return answer

        return retry(attempt)

    def _refusal(self, response: Response) -> WorkError:
        if response.status == 403 and self._has_listed and "FilePath=" not in response.url:
            return TransientError("ModelScope refused to go on with the listing (HTTP 403); try again later")
        if response.status == 403:  # sometimes spurious
            return TransientError(
                f"access is refused; set {self.token_variable} to one that may read it{self._token_advice}",
                attempts=5,
            )
        if response.status == 404 and "FilePath=" in response.url:
            return WorkError("ModelScope lists it but does not serve it (HTTP 404); try again, or exclude it")
        if response.status in (401, 404):
            return _NotFoundError(self._not_found())
        return WorkError(f"{response.origin} answered HTTP {response.status}; check MODELSCOPE_ENDPOINT")


def _entry(item: Item) -> SourceFile:
    checksum = Checksum("sha256", item["Sha256"].lower()) if item.get("Sha256") else None
    return SourceFile(
        str(item["Path"]), int(item["Size"]), checksum.value if checksum else item["Revision"], checksum
    )
