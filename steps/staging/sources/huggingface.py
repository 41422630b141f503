"""Hugging Face, or a mirror of it."""

from __future__ import annotations

import builtins
import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from trainlane.configs.credentials import remember
from trainlane.configs.errors import TransientError, WorkError
from trainlane.configs.text import decode_file
from trainlane.configs.user_dirs import user_path
from trainlane.core.checksums import Checksum
from trainlane.core.http.client import READ_TIMEOUT_S, HttpClient
from trainlane.core.http.response import Response, expected_shape
from trainlane.core.http.retries import retry
from trainlane.core.http.urls import with_scheme
from trainlane.core.s3.credentials import secret_from_environment
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import Receiver, SourceFile, Span
from trainlane.steps.staging.sources.http import Links, body_of
from trainlane.steps.staging.sources.hub import Hub

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section


class _NotFoundError(WorkError):
    """HTTP 404, with no word on whether the repository or the revision is missing."""


class HuggingFace(Hub):
    token_variable, hosts = "HF_TOKEN", ("huggingface.co", "hf.co")

    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        self.revision = self.revision or "main"
        self._endpoint = with_scheme(os.environ.get("HF_ENDPOINT") or self.hosts[0])
        self._api = f"{self._endpoint}/api/{self._type}/{self._repository}"
        token = self._if_for_endpoint(_token())
        self._login = {"Authorization": f"Bearer {token}"} if token else {}
        self._had_token = bool(token)
        self._client = HttpClient(_timeout_s(), site.log)
        self._links = Links(self._client, self._login, self._refusal)
        self._commit: str | None = None

    def resolve(self) -> str:
        answer, _ = self._ask(f"{self._api}/revision/{quote(str(self.revision), safe='')}")
        with expected_shape(f"the answer of {self._endpoint}"):
            return str(re.findall(r"^[0-9a-f]{7,64}$", answer["sha"])[0])

    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        self._commit = commit
        try:
            return self._tree(str(commit))
        except _NotFoundError:
            # Some caching mirrors list only branches, which will do while the branch is on that commit.
            files = self._tree(str(self.revision))
            if self.resolve() == commit:
                return files
            raise

    def _tree(self, revision: str) -> builtins.list[SourceFile]:
        tree = f"{self._api}/tree/{quote(revision, safe='')}"
        entries, queries = [], ["recursive=true"]
        while True:
            page, headers = self._ask(f"{tree}?{queries[-1]}")
            with expected_shape(f"the listing from {self._endpoint}"):
                entries += [_entry(item) for item in page if item["type"] == "file"]
            following = re.search(r'<([^>]+)>;\s*rel="?next', headers.get("link", ""))
            if not following:
                return entries
            # Only the cursor is taken from the link: mirrors leave it pointing at huggingface.co.
            if (query := urlsplit(following[1]).query) in queries:
                raise WorkError(f"the listing from {self._endpoint} goes round in a circle")
            queries.append(query)

    def read(self, entry: SourceFile, span: Span | None, receiver: Receiver) -> None:
        home = f"{self._endpoint}/datasets" if self._type == "datasets" else self._endpoint
        url = f"{home}/{self._repository}/resolve/{self._commit}/{quote(entry.path)}"
        self._links.get(url, span, lambda response: receiver(body_of(response, entry, entry.checksum)))

    def _ask(self, url: str) -> tuple[Any, dict[str, str]]:
        def attempt() -> tuple[Any, dict[str, str]]:
            response = self._client.get(url, {}, self._login)
            if response.status != 200:
                raise self._refusal(response)
            return response.json(), response.headers

        return retry(attempt)

    def _refusal(self, response: Response) -> WorkError:
        """The Hub answers 401 to an expired token even where it needs none, so go on without it."""
        if response.status != 401 or not self._had_token:
            return self._explain(response)
        if self._login.pop("Authorization", None):
            self.site.log(f"{self._endpoint} refused the token, so {self.label} is tried without it")
        self._token_advice = ". The token is wrong or has expired: renew HF_TOKEN, or run `hf auth login`"
        return TransientError(str(self._explain(response)), attempts=2)

    def _explain(self, response: Response) -> WorkError:
        code = response.headers.get("x-error-code")
        if code == "GatedRepo":
            return WorkError(
                f"the repository is gated: accept its terms on its page at {self._endpoint}, "
                f"and set HF_TOKEN to a token of that account{self._token_advice}"
            )
        if code == "RevisionNotFound":
            return WorkError(self._unknown_revision())
        if code == "RepoNotFound" or response.status == 401:
            return WorkError(self._not_found())
        return (_NotFoundError if response.status == 404 else WorkError)(
            f"{response.origin} answered HTTP {response.status}{f' ({code})' if code else ''}; "
            f"check the name, the revision, HF_TOKEN and HF_ENDPOINT{self._token_advice}"
        )


def _entry(item: dict[str, Any]) -> SourceFile:
    lfs = item.get("lfs")
    checksum = Checksum("sha256", lfs["oid"]) if lfs else Checksum("git-blob", item["oid"])
    return SourceFile(str(item["path"]), int((lfs or item)["size"]), checksum.value, checksum)


def _timeout_s() -> int:
    given = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
    return int(given) if re.fullmatch(r"[1-9][0-9]{0,5}", given) else READ_TIMEOUT_S


def _token() -> str:
    """Return the token from the variables, or from where `hf auth login` leaves it."""
    if token := secret_from_environment("HF_TOKEN") or secret_from_environment("HUGGING_FACE_HUB_TOKEN"):
        return token
    home = os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    try:
        saved = user_path(os.environ.get("HF_TOKEN_PATH") or f"{home}/token").read_bytes()
    except OSError:
        return ""
    token = re.sub(r"[^!-~]", "", decode_file(saved))  # anything else would break the header
    remember(token)
    return token
